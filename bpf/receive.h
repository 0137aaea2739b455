/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Follows a packet from its interrupt through NAPI, XDP and GRO to tc ingress, for driver_in.
 *
 * The first packet of a poll is the one that the interrupt announced, and gets its time. Nothing
 * shows when a later one reached the ring, so it gets the time at which the driver handed it on. */
#pragma once

#include "address.h"
#include "hook.h"

#define NET_RX_SOFTIRQ 3

struct receiver {
	__u64 interrupt; /* when the handler that is running began */
	__u64 start;     /* for the next packet of this softirq, if it is the first of its poll */
	__u64 latest;    /* what the last packet got */
	struct cost cost; /* of these programs, since the earliest of those times that still counts */
	bool pending, running; /* the softirq */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct receiver);
} receivers SEC(".maps");

#define ARRIVAL_BITS 14
#define TIME_BITS 40
#define TIME_MASK ((1ull << TIME_BITS) - 1)

/* The packets between their driver and tc. It is not by CPU, because RPS moves them.
 * An entry is one word: some bits that name the packet, above the low bits of its time. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << ARRIVAL_BITS);
	__type(key, __u32);
	__type(value, __u64);
} arrivals SEC(".maps");

static __always_inline struct receiver *this_receiver(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&receivers, &only);
}

/* The page of the data is part of the name, so that a copy does not pass for an earlier packet at its address. */
static __always_inline __u32 name_of(const void *skb, __u32 frame)
{
	return scatter(low_half(skb) ^ frame >> 12);
}

static __always_inline __u64 *arrival_of(__u32 name)
{
	__u32 place = name >> (32 - ARRIVAL_BITS);

	return bpf_map_lookup_elem(&arrivals, &place);
}

/* Returns when a packet at tc ingress arrived, or 0. */
static __always_inline __u64 arrival_time(struct __sk_buff *skb, __u64 now)
{
	if (!skb->napi_id) /* it did not pass GRO, so any entry is another packet's */
		return 0;

	__u32 name = name_of(skb, low_half((void *)(long)skb->data));
	__u64 *arrival = arrival_of(name);
	__u64 entry = arrival ? *arrival : 0;

	if (entry && entry >> TIME_BITS == ((__u64)name << TIME_BITS) >> TIME_BITS) {
		*arrival = 0;
		return now - ((now - entry) & TIME_MASK);
	}

	/* Generic XDP has copied it. The packet that this CPU took last came no earlier. */
	struct receiver *receiver = this_receiver();

	return receiver ? receiver->latest : 0;
}

/* Returns driver_in for a packet at tc ingress, or 0. Its cost is that of this CPU's programs, so none after RPS. */
static __always_inline __u64 take_arrival(struct __sk_buff *skb, __u64 now)
{
	struct receiver *receiver = this_receiver();
	__u64 time = arrival_time(skb, now);

	return time && receiver ? pack_stamp(time, time == receiver->latest ? receiver->cost : (struct cost){}) : 0;
}

/* Counts the running program towards the next packet's driver_in. If that will be its own time, none before it counts. */
static __always_inline void tally_receive(struct receiver *receiver, __u64 began, bool starts)
{
	if (starts)
		receiver->cost = (struct cost){};
	tally(&receiver->cost, began);
}

static __always_inline int note_arrival(struct sk_buff *skb)
{
	__u64 began = bpf_ktime_get_ns();
	struct receiver *receiver = this_receiver();
	__u32 name = name_of(skb, low_half(skb->head) + skb->mac_header);
	__u64 *arrival = arrival_of(name);

	if (receiver && arrival) {
		receiver->latest = receiver->start ?: began;
		receiver->start = 0;
		*arrival = (__u64)name << TIME_BITS | (receiver->latest & TIME_MASK);
		tally_receive(receiver, began, receiver->latest == began);
	}
	return 0;
}

SEC("tp_btf/napi_gro_receive_entry") int rawlat_gro(__u64 *args) { return note_arrival((void *)args[0]); }
SEC("tp_btf/napi_gro_frags_entry") int rawlat_frags(__u64 *args) { return note_arrival((void *)args[0]); }

SEC("tp_btf/irq_handler_entry") int rawlat_irq(__u64 *args)
{
	__u64 began = bpf_ktime_get_ns();
	struct receiver *receiver = this_receiver();

	if (receiver) {
		receiver->interrupt = began;
		tally_receive(receiver, began, !receiver->start && !receiver->running);
	}
	return 0;
}

SEC("tp_btf/irq_handler_exit") int rawlat_irq_end(__u64 *args)
{
	struct receiver *receiver = this_receiver();

	if (receiver)
		receiver->interrupt = 0;
	return 0;
}

/* An interrupt counts only if its handler asks for a poll. A timer or a virtual link may ask too. */
SEC("tp_btf/softirq_raise") int rawlat_raise(__u64 *args)
{
	__u64 began = bpf_ktime_get_ns();
	struct receiver *receiver = (__u32)args[0] == NET_RX_SOFTIRQ ? this_receiver() : NULL;

	if (receiver) {
		receiver->start = receiver->interrupt ?: began;
		receiver->pending = true;
		tally_receive(receiver, began, !receiver->interrupt);
	}
	return 0;
}

/* This fires after a poll. If that handled packets, they may have caused the next poll, which then starts here. */
SEC("tp_btf/napi_poll") int rawlat_poll(__u64 *args)
{
	__u64 began = bpf_ktime_get_ns();
	struct receiver *receiver = (int)args[1] > 0 ? this_receiver() : NULL;

	if (receiver && receiver->running) {
		receiver->start = began;
		tally_receive(receiver, began, true);
	}
	return 0;
}

SEC("tp_btf/softirq_entry") int rawlat_rx(__u64 *args)
{
	__u64 began = bpf_ktime_get_ns();
	struct receiver *receiver = (__u32)args[0] == NET_RX_SOFTIRQ ? this_receiver() : NULL;

	if (receiver) {
		receiver->pending = false;
		receiver->running = true;
		tally_receive(receiver, began, false);
	}
	return 0;
}

/* A poll that was asked for meanwhile may run in the next softirq, and keeps its start. */
SEC("tp_btf/softirq_exit") int rawlat_rx_end(__u64 *args)
{
	struct receiver *receiver = (__u32)args[0] == NET_RX_SOFTIRQ ? this_receiver() : NULL;

	if (receiver) {
		receiver->running = false;
		receiver->latest = 0;
		if (!receiver->pending)
			receiver->start = 0;
	}
	return 0;
}
