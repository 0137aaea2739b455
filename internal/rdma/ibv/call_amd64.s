//go:build !static

#include "textflag.h"
#include "go_asm.h"

GLOBL ·trampoline(SB), NOPTR|RODATA, $8
DATA ·trampoline(SB)/8, $unpack<>(SB)

// void unpack(struct prepared *), in the System V convention.
TEXT unpack<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ DI // which also aligns the stack
	MOVQ  prepared_function(DI), AX
	MOVQ  prepared_third(DI), DX
	MOVQ  prepared_second(DI), SI
	MOVQ  prepared_first(DI), DI
	CALL  AX
	POPQ  DI
	MOVQ  AX, prepared_result(DI)
	RET
