//go:build !static

#include "textflag.h"
#include "go_asm.h"

// In the System V convention, C preserves BX and R12. The seventh argument
// goes on the stack, which stays aligned to 16 bytes.
TEXT ·callOn(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ top+0(FP), AX
	MOVQ c+8(FP), BX
	SUBQ $16, AX
	MOVQ (Prepared_Args+48)(BX), DI
	MOVQ DI, (AX)
	MOVQ SP, R12
	MOVQ AX, SP
	MOVQ Prepared_Function(BX), AX
	MOVQ (Prepared_Args+0)(BX), DI
	MOVQ (Prepared_Args+8)(BX), SI
	MOVQ (Prepared_Args+16)(BX), DX
	MOVQ (Prepared_Args+24)(BX), CX
	MOVQ (Prepared_Args+32)(BX), R8
	MOVQ (Prepared_Args+40)(BX), R9
	CALL AX
	MOVQ R12, SP
	MOVQ AX, Prepared_Result(BX)
	RET
