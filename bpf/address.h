/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A tracepoint cannot read a packet as a tc program does, so the two know it by its skb's address. */
#pragma once

#include "kernel.h"
#include "packet.h"

/* The verifier allows no arithmetic on a pointer. It lets a loader with
 * CAP_PERFMON copy the low half, which is then a plain number. */
static __always_inline __u32 low_half(const void *pointer)
{
	__u64 half;

	asm volatile("r1 = %1; w1 = w1; %0 = r1" : "=r"(half) : "r"(pointer) : "r1");
	return half;
}

/* Knuth's multiplicative hash, whose high bits are the good ones. */
static __always_inline __u32 scatter(__u32 address)
{
	return address * 2654435761u;
}
