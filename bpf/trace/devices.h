/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Segments at the interfaces. */
#pragma once

#include "../receive.h"
#include "state.h"

/* A veth whose other end has DEVICE_FEEDS. */
enum own_device_flag { DEVICE_FED = 16 };
const enum own_device_flag *unused_own_device_flag __attribute__((unused));

static __always_inline struct arrival take_by_headers(struct sk_buff *skb)
{
	__u32 words[NAME_WORDS] = {};

	bpf_probe_read_kernel(words, name_length(skb->protocol), skb->data);
	return take_arrival(name_of(words));
}

/* GRO changes the headers of what it merges, so from here on the packet goes by its address. */
SEC("tp_btf/napi_gro_receive_entry") int on_fed(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];
	struct arrival *arrival = flags_of(skb->dev) & DEVICE_FED ? arrival_of(low_half(skb)) : NULL;

	if (arrival)
		*arrival = (struct arrival){ take_by_headers(skb).stamp, low_half(skb) };
	return 0;
}

/* Returns when a packet entered the host, if the programs of receive.h follow its device, or else 0. */
static __always_inline __u64 time_at_edge(struct sk_buff *skb, __u64 now)
{
	__u8 flags = flags_of(skb->dev);
	__u64 word = flags & (DEVICE_WATCHED | DEVICE_FED) ? take_arrival(low_half(skb)).stamp : 0;

	if (!word && flags & DEVICE_FED)
		word = take_by_headers(skb).stamp;
	if (!word)
		return 0;
	return now - ((now - (word >> (64 - STAMP_TIME_BITS))) & ((1ull << STAMP_TIME_BITS) - 1));
}

SEC("tp_btf/netif_receive_skb") int on_receive(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];
	struct journey *journey = this_journey();
	__u32 namespace = skb->dev->nd_net.net->ns.inum;
	struct tcp_start tcp = {};

	if (!journey)
		return 0;

	bool local = journey->packet == low_half(skb);
	__u32 hops = local ? journey->hops++ : 0;

	journey->namespace = namespace;
	if (!matters[namespace % NAMESPACES] && !all_matter)
		return 0;

	__u64 now = bpf_ktime_get_ns(), at_edge = time_at_edge(skb, now);
	__s64 length = parse_segment(skb, &tcp);

	if (length <= 0)
		return 0;
	keep_segment((struct segment){
		.at = at_edge ?: now, .at_edge = at_edge,
		.sequence = bpf_ntohl(tcp.sequence), .acknowledged = bpf_ntohl(tcp.acknowledged), .length = length,
		.namespace = namespace, .device = skb->dev->ifindex, .hops = hops, .local = local,
	});
	if ((__u32)(now >> 6) % TIMED_ONE_IN == 0)
		time_run(DEV_IN, now);
	return 0;
}

/* How far a packet that waited in a queue may be behind its socket's counters. */
#define MOST_BEHIND (1 << 22)

/* Reads a socket's own TCP header at an offset of a packet, and returns the length of its payload. It returns -1
 * for whatever else lies there, such as a tunnel's header or ciphertext. */
static __always_inline __s64 own_header(struct sk_buff *skb, __u16 offset, struct tcp_sock *tcp,
					struct tcp_start *header)
{
	struct cursor c = { skb->data, skb->len - skb->data_len, skb->len };

	skip(&c, skb->head + offset - skb->data);
	if (!peek(&c, header, sizeof *header) || (header->flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK)
		return -1;
	if (tcp->write_seq - bpf_ntohl(header->sequence) > tcp->write_seq - tcp->snd_una + MOST_BEHIND ||
	    tcp->rcv_nxt - bpf_ntohl(header->acknowledged) > MOST_BEHIND)
		return -1;
	return c.length - header_length(header);
}

/* Round trips vary by this much with no queue on the path. */
#define HOSTS_JITTER_US 100

/* What may have held a segment back, and what may hold the next one. */
static __always_inline __u8 signs_of_departure(struct sock *sk, struct tcp_sock *tcp, __u32 start, __u32 length)
{
	__u32 in_flight = start + length - tcp->snd_una;
	__u32 smoothed = tcp->srtt_us >> 3, shortest = tcp->rtt_min.s[0].v;
	bool all_acknowledged = start == tcp->snd_una;
	__u8 signs = 0;

	if (all_acknowledged && length < tcp->mss_cache && !(BPF_CORE_READ_BITFIELD(tcp, nonagle) & NAGLE_OFF_OR_CORKED))
		signs |= NAGLE;
	if (all_acknowledged || smoothed <= shortest + shortest / 2 + HOSTS_JITTER_US)
		signs |= NO_BACKLOG;
	/* TCP may wait sooner than send into what is left. The smaller of its two windows is the one that holds it. */
	if (in_flight + tcp->mss_cache > tcp->snd_wnd ||
	    (in_flight >= tcp->snd_wnd / 2 && tcp->snd_wnd <= (__u64)tcp->snd_cwnd * tcp->mss_cache))
		signs |= WINDOW_FULL;
	if (sk->sk_wmem_queued >= sk->sk_sndbuf)
		signs |= BUFFER_FULL;
	return signs;
}

/* Linux delays an ACK for 40 ms or more, and by its timer's coarseness for somewhat less. */
#define DELAYED_ACK (20 * MILLISECOND)

SEC("tp_btf/net_dev_start_xmit") int on_transmit(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];
	struct sock *sk = skb->sk;
	struct journey *journey = this_journey();

	/* A packet keeps its socket as it crosses to another namespace. */
	if (!sk || !journey || skb->dev->nd_net.net->ns.inum != namespace_of(sk))
		return 0;
	journey->packet = low_half(skb);
	journey->hops = 0;

	struct connection *c = established(sk);

	if (!c)
		return 0;

	__u64 now = bpf_ktime_get_ns();
	struct tcp_sock *tcp = tcp_of(sk);
	struct tcp_start header = {};

	if (!tcp)
		return 0;
	note_sender(skb->dev);

	__s64 length = own_header(skb, skb->transport_header, tcp, &header);

	if (length < 0)
		length = own_header(skb, skb->inner_transport_header, tcp, &header);
	if (length < 0)
		return 0;

	__u32 start = bpf_ntohl(header.sequence), acknowledged = bpf_ntohl(header.acknowledged);

	if (!length && before(c->acknowledged, acknowledged) && now - c->arrived_at > DELAYED_ACK)
		c->delayed_ack_at = now;
	c->acknowledged = acknowledged;

	struct event *event = length ? reserve(sizeof *event, DEV_OUT, c->id, now) : NULL;

	if (!event)
		return 0;
	event->sent = start - c->send_origin;
	event->received = acknowledged - c->receive_origin;
	event->length = length;
	event->device = skb->dev->ifindex;
	event->signs = signs_of_departure(sk, tcp, start, length);
	submit(event);
	return finish(c, DEV_OUT, now);
}
