//go:build !static

#include "textflag.h"
#include "go_asm.h"

// In the AAPCS64 convention, C preserves R19 to R21.
TEXT ·callOn(SB), NOSPLIT|NOFRAME, $0-16
	MOVD top+0(FP), R9
	MOVD c+8(FP), R19
	MOVD RSP, R20
	MOVD R30, R21
	MOVD R9, RSP
	MOVD prepared_function(R19), R9
	MOVD prepared_first(R19), R0
	MOVD prepared_second(R19), R1
	MOVD prepared_third(R19), R2
	CALL (R9)
	MOVD R20, RSP
	MOVD R21, R30
	MOVD R0, prepared_result(R19)
	RET
