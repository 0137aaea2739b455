/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Keeps the time at which each TCP segment came in, until its socket asks for it.
 *
 * A packet has no socket on its way in, and NAT or a redirection may yet change its addresses, its ports
 * and its network namespace. Its sequence number stays, so the table goes by that alone. */
#pragma once

#include "../address.h"
#include "../tunnel.h"

#include <bpf/bpf_core_read.h>

#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10

/* How a TCP header begins. */
struct tcp_start {
	__be16 source, destination;
	__be32 sequence, acknowledged;
	__u8 offset, flags;
	__be16 window;
};

static __always_inline __u32 header_length(const struct tcp_start *tcp)
{
	return (tcp->offset >> 4) * 4;
}

struct segment {
	__u64 at;
	__u32 sequence, acknowledged, length;
	__u32 namespace, device;
	__u8 hops; /* how many other namespaces of this kernel forwarded it */
	bool at_edge; /* its time is from ../receive.h */
	bool local; /* it was sent on this kernel */
};

/* A segment needs its place only for the microseconds until it reaches its socket. The loader
 * gives a host with many CPUs more places. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << 12);
	__type(key, __u32);
	__type(value, struct segment);
} segments SEC(".maps");

const volatile __u32 segment_bits = 12;

static __always_inline struct segment *place_of_segment(__u32 sequence)
{
	__u32 place = scatter(sequence) >> (32 - segment_bits);

	return bpf_map_lookup_elem(&segments, &place);
}

/* Returns the segment that begins at a sequence number, or NULL. */
static __always_inline struct segment *find_segment(__u32 sequence)
{
	struct segment *segment = place_of_segment(sequence);

	return segment && segment->sequence == sequence && segment->length ? segment : NULL;
}

/* A packet's bytes from some header on. Only the linear part can be read. */
struct cursor {
	unsigned char *at;
	__s64 linear, length;
};

/* This gives a pointer a type, and costs nothing. The loader says whether the kernel has it. */
extern void *bpf_rdonly_cast(const void *object, __u32 type) __ksym __weak;
const volatile bool can_cast;

/* A load through a typed pointer is far quicker than the helper. Any of the kernel's types that has words will do. */
static __always_inline __u32 word_at(const void *address)
{
	const struct in6_addr___words *typed = bpf_rdonly_cast(address, bpf_core_type_id_kernel(struct in6_addr___words));

	return typed->in6_u.u6_addr32[0];
}

static __always_inline bool peek(struct cursor *c, void *to, __u32 size)
{
	if (c->linear < size)
		return false;
	if (!can_cast || size % sizeof(__u32))
		return !bpf_probe_read_kernel(to, size, c->at);
#pragma unroll
	for (int i = 0; i < size / sizeof(__u32); i++)
		((__u32 *)to)[i] = word_at(c->at + i * sizeof(__u32));
	return true;
}

static __always_inline void skip(struct cursor *c, __s64 size)
{
	c->at += size;
	c->linear -= size;
	c->length -= size;
}

/* The 16 bytes after an IP header. */
union transport {
	struct tcp_start tcp;
	struct {
		__u8 header[UDP_HLEN];
		struct tunnel tunnel;
	} udp;
};

/* Passes an IP header, and returns the protocol that follows, or 0. One read takes both headers where there are
 * no options between them. An IP length of 0 is BIG TCP's, and leaves the packet's own. */
static __always_inline __u8 skip_ip(struct cursor *c, __be16 protocol, union transport *next)
{
	if (protocol == bpf_htons(ETH_P_IP)) {
		struct {
			struct iphdr ip;
			union transport next;
		} v4 = {};

		if (!peek(c, &v4, sizeof v4) || v4.ip.frag_off & bpf_htons(0x3fff))
			return 0;
		if (v4.ip.tot_len)
			c->length = bpf_ntohs(v4.ip.tot_len);
		skip(c, v4.ip.ihl * 4);
		*next = v4.next;
		return v4.ip.ihl * 4 == sizeof v4.ip || peek(c, next, sizeof *next) ? v4.ip.protocol : 0;
	}

	struct {
		struct ipv6hdr ip;
		union {
			union transport next;
			__u8 options[2]; /* the next header, and the length */
		};
	} v6 = {};

	if (protocol != bpf_htons(ETH_P_IPV6) || !peek(c, &v6, sizeof v6))
		return 0;
	skip(c, sizeof v6.ip);
	if (v6.ip.payload_len)
		c->length = bpf_ntohs(v6.ip.payload_len);
	*next = v6.next;
	if (v6.ip.nexthdr != IPPROTO_HOPOPTS)
		return v6.ip.nexthdr;
	skip(c, (v6.options[1] + 1) * 8);
	return peek(c, next, sizeof *next) ? v6.options[0] : 0;
}

/* Passes a VLAN tag, if there is one, and returns the EtherType of what follows. */
static __always_inline __be16 skip_tag(struct cursor *c, __be16 protocol)
{
	__be16 tag[2] = {};

	if (protocol != bpf_htons(ETH_P_8021Q) || !peek(c, tag, sizeof tag))
		return protocol;
	skip(c, sizeof tag);
	return tag[1];
}

/* Passes a UDP header and the tunnel's headers behind it. Returns the EtherType of what is inside, or 0. */
static __always_inline __be16 skip_tunnel(struct cursor *c, struct tunnel tunnel)
{
	__be16 protocol = 0;
	__u32 length = tunnel_length(tunnel);

	if (!length)
		return 0;
	skip(c, UDP_HLEN + length);
	if (carries_ip(tunnel))
		return tunnel.protocol;
	skip(c, 2 * ETH_ALEN);
	if (!peek(c, &protocol, sizeof protocol))
		return 0;
	skip(c, sizeof protocol);
	return protocol;
}

/* Finds the TCP header of a packet that is coming in, and returns the length of its payload. */
static __always_inline __s64 parse_segment(struct sk_buff *skb, struct tcp_start *tcp)
{
	struct cursor c = { skb->data, skb->len - skb->data_len, skb->len };
	__be16 protocol = skb->protocol;
	union transport next = {};

	for (int tunnels = 0; tunnels <= MOST_TUNNELS; tunnels++) {
		switch (skip_ip(&c, skip_tag(&c, protocol), &next)) {
		case IPPROTO_TCP:
			*tcp = next.tcp;
			return tcp->flags & (TCP_SYN | TCP_RST) ? 0 : c.length - header_length(tcp);
		case IPPROTO_UDP:
			protocol = skip_tunnel(&c, next.udp.tunnel);
			break;
		default:
			return 0;
		}
	}
	return 0;
}

/* Keeps a segment's arrival. The stamp that counts is that of the first device in the last namespace: a bond,
 * bridge or tunnel above that device is the host's own stack, and a container's node is a box on the path. */
static __always_inline void keep_segment(struct segment arrived)
{
	struct segment *kept = place_of_segment(arrived.sequence);

	if (!kept)
		return;
	if (kept->sequence == arrived.sequence && kept->acknowledged == arrived.acknowledged &&
	    kept->namespace == arrived.namespace && kept->device != arrived.device)
		return;
	*kept = arrived;
}
