//go:build !static

#include "textflag.h"
#include "go_asm.h"

// In the System V convention, C preserves BX and R12.
TEXT ·callOn(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ top+0(FP), AX
	MOVQ c+8(FP), BX
	MOVQ SP, R12
	MOVQ AX, SP
	MOVQ prepared_function(BX), AX
	MOVQ prepared_first(BX), DI
	MOVQ prepared_second(BX), SI
	MOVQ prepared_third(BX), DX
	CALL AX
	MOVQ R12, SP
	MOVQ AX, prepared_result(BX)
	RET
