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
	MOVD Prepared_Function(R19), R9
	MOVD (Prepared_Args+0)(R19), R0
	MOVD (Prepared_Args+8)(R19), R1
	MOVD (Prepared_Args+16)(R19), R2
	MOVD (Prepared_Args+24)(R19), R3
	MOVD (Prepared_Args+32)(R19), R4
	MOVD (Prepared_Args+40)(R19), R5
	MOVD (Prepared_Args+48)(R19), R6
	CALL (R9)
	MOVD R20, RSP
	MOVD R21, R30
	MOVD R0, Prepared_Result(R19)
	RET
