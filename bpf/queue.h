/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Follows a probe from tc egress through the qdiscs to the driver, for dev_out. */
#pragma once

#include "address.h"

#define QUEUE_BITS 12
#define WAYS 8
/* Set in an entry once the packet has passed a device that lies on another. */
#define PASSED_UPPER (1u << 31)
#define VLAN_HLEN 4
/* The most that the devices above an adapter are taken to add to a packet. */
#define MOST_HEADERS 256

/* One cache line. An entry is an skb's address above its slot, in one word, so that
 * CPUs need no lock: of two that race for a way, one loses its stamp. */
struct bucket {
	__u64 ways[WAYS];
};

/* The probes that are in a qdisc. An array is looked up inline, where a hash map takes a lock. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << QUEUE_BITS);
	__type(key, __u32);
	__type(value, struct bucket);
} queued SEC(".maps");

static __always_inline struct bucket *bucket_of(__u32 address)
{
	__u32 place = scatter(address) >> (32 - QUEUE_BITS);

	return bpf_map_lookup_elem(&queued, &place);
}

/* Address 0 finds a free way. */
static __always_inline __u64 *way_of(struct bucket *bucket, __u32 address)
{
#pragma unroll
	for (int i = 0; i < WAYS; i++)
		if (bucket->ways[i] >> 32 == address)
			return &bucket->ways[i];
	return NULL;
}

static __always_inline void enter_queue(__u32 address, __u32 slot)
{
	struct bucket *bucket = bucket_of(address);

	if (!bucket)
		return;

	__u64 *way = way_of(bucket, address) ?: way_of(bucket, 0) ?: &bucket->ways[slot % WAYS];

	*way = (__u64)address << 32 | slot;
}

static __always_inline __u64 *find_queued(__u32 address)
{
	struct bucket *bucket = bucket_of(address);

	return bucket ? way_of(bucket, address) : NULL;
}

/* A probe that a qdisc drops leaves its entry behind, and the address soon serves another
 * packet. Its socket and length tell that one from the probe. */
static __always_inline __u64 identity(const void *sk, __u32 length)
{
	return (__u64)low_half(sk) << 32 | length;
}

static __always_inline bool is_same_packet(__u64 then, __u64 now, bool passed_upper)
{
	__u32 grown = (__u32)now - (__u32)then;
	bool same_socket = now >> 32 == then >> 32;

	if (passed_upper && same_socket)
		return grown <= MOST_HEADERS;
	/* netem may take a packet from its socket. */
	return (same_socket || !(now >> 32)) && (grown == 0 || grown == VLAN_HLEN);
}
