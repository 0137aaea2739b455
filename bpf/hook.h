/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Makes every program time itself, so that the analysis can take it out of the segment in which it ran.
 *
 * A program reads the clock before all else, which is the time of its stamp, and calls stamp() or
 * tally() after all else. Its own time thus always lies after its stamp. A tracepoint fires for the
 * whole machine, so its program may first make one cheap test of whether the event concerns it. */
#pragma once

/* A stamp is one word, so that a reader never sees half of one. From the top it holds the low bits
 * of the time, what the programs took in units of STAMP_COST_UNIT ns, and how many programs those were. */
enum stamp_layout { STAMP_TIME_BITS = 48, STAMP_COST_BITS = 12, STAMP_RUNS_BITS = 4, STAMP_COST_UNIT = 4 };

/* This puts the enum into the object's BTF, from which the Go constants are made. */
const enum stamp_layout *unused_stamp_layout __attribute__((unused));

/* The programs that have run since a stamp's time. Some serve a packet without stamping it. */
struct cost {
	__u32 ns, runs;
};

/* Adds the program that is running, which began at the given time, to a cost. */
static __always_inline void tally(struct cost *cost, __u64 began)
{
	cost->ns += bpf_ktime_get_ns() - began;
	cost->runs++;
}

static __always_inline __u64 at_most(__u64 value, int bits)
{
	return value >> bits ? (1 << bits) - 1 : value;
}

static __always_inline __u64 pack_stamp(__u64 time, struct cost cost)
{
	__u64 units = at_most((cost.ns + STAMP_COST_UNIT / 2) / STAMP_COST_UNIT, STAMP_COST_BITS);

	return time << (64 - STAMP_TIME_BITS) | units << STAMP_RUNS_BITS | at_most(cost.runs, STAMP_RUNS_BITS);
}

/* Returns the stamp of the program that is running, which began at the given time. */
static __always_inline __u64 stamp(__u64 began)
{
	struct cost cost = {};

	tally(&cost, began);
	return pack_stamp(began, cost);
}
