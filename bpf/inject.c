// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Holds packets up for a known time by spinning, or drops them. Only the lab
 * attaches it, and only to interfaces that it made. */
#include "packet.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

volatile __u64 fixed_ns;
volatile __u64 per_byte_ps;
volatile __u32 one_in; /* packets, chosen at random; 0 is all */
volatile bool drops;

static long is_over(__u32 turn, __u64 *end)
{
	return bpf_ktime_get_ns() >= *end;
}

/* On veth a bare acknowledgement is forwarded on its sender's CPU, so delaying
 * it would add a crossing that the exchange itself does not make. */
static __always_inline bool belongs_to_exchange(struct __sk_buff *skb)
{
	struct network net;
	struct tcphdr tcp;
	struct roce roce;

	if (skb->protocol == bpf_htons(ETH_P_PROBE))
		return true;
	if (!parse_network(skb, true, &net))
		return false;
	if (net.protocol == IPPROTO_UDP)
		return !parse_roce(skb, net.transport, &roce) || roce.opcode != ROCE_ACK;
	if (net.protocol != IPPROTO_TCP || bpf_skb_load_bytes(skb, net.transport, &tcp, sizeof tcp))
		return false;
	return tcp.syn || net.transport + tcp.doff * 4 < net.end;
}

SEC("tc") int rawlat_delay(struct __sk_buff *skb)
{
	__u32 odds = one_in;

	if (belongs_to_exchange(skb) && (!odds || bpf_get_prandom_u32() % odds == 0)) {
		if (drops)
			return TC_ACT_SHOT;

		__u64 end = bpf_ktime_get_ns() + fixed_ns + per_byte_ps * skb->len / 1000;

		bpf_loop(1 << 23, is_over, &end, 0);
	}
	return NEXT_PROGRAM;
}
