//go:build !static

#include "textflag.h"
#include "go_asm.h"

GLOBL ·trampoline(SB), NOPTR|RODATA, $8
DATA ·trampoline(SB)/8, $unpack<>(SB)

// void unpack(struct prepared *), in the AAPCS64 convention.
TEXT unpack<>(SB), NOSPLIT|NOFRAME, $0
	STP.W (R0, R30), -16(RSP)
	MOVD  prepared_function(R0), R9
	MOVD  prepared_third(R0), R2
	MOVD  prepared_second(R0), R1
	MOVD  prepared_first(R0), R0
	CALL  (R9)
	LDP.P 16(RSP), (R1, R30)
	MOVD  R0, prepared_result(R1)
	RET
