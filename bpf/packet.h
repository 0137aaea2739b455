/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads a packet's headers in a tc program. Nothing here writes to the packet.
 * Buffers start as zeros, or the verifier would refuse a loader without CAP_PERFMON. */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define ETH_P_PROBE 0x88B5
#define UDP_HLEN 8

#define ROCE_PORT 4791
#define ROCE_ACK 0x11
#define ROCE_DATAGRAM 0x64
#define ROCE_DETH_LEN 8
#define ROCE_24_BITS 0xffffff

/* A UDP header and RoCEv2's base transport header. */
struct roce {
	__be16 source, destination, length, checksum;
	__u8 opcode, flags;
	__be16 partition;
	__be32 qpn, psn; /* each in the low 24 bits */
};

/* Go on to the next program: TC_ACT_UNSPEC on clsact, TCX_NEXT on tcx. Any
 * other value would keep the packet from the programs behind this one. */
#define NEXT_PROGRAM TC_ACT_UNSPEC

struct network {
	__u32 transport; /* offset of the transport header */
	__u32 end;       /* offset past the IP packet, so before any padding */
	__be32 source, destination; /* of IPv6, the last word */
	__u8 protocol;
};

/* Links without an Ethernet header have none (tun) or one whose length depends
 * on the direction (IPoIB). They do not pad, so the IP length gives it away.
 * Ethernet is read by offset, which also reaches beyond the linear part. */
static __always_inline bool load_ip(struct __sk_buff *skb, bool ethernet, void *to, __u32 size)
{
	if (ethernet)
		return !bpf_skb_load_bytes(skb, ETH_HLEN, to, size);
	return !bpf_skb_load_bytes_relative(skb, 0, to, size, BPF_HDR_START_NET);
}

static __always_inline bool parse_network(struct __sk_buff *skb, bool ethernet, struct network *net)
{
	__u32 header, total, start;

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		struct iphdr ip = {};

		if (!load_ip(skb, ethernet, &ip, sizeof ip) || ip.frag_off & bpf_htons(0x3fff))
			return false;
		header = ip.ihl * 4;
		total = bpf_ntohs(ip.tot_len);
		net->protocol = ip.protocol;
		net->source = ip.saddr;
		net->destination = ip.daddr;
	} else if (skb->protocol == bpf_htons(ETH_P_IPV6)) {
		struct ipv6hdr ip = {};

		if (!load_ip(skb, ethernet, &ip, sizeof ip))
			return false;
		header = sizeof ip;
		total = sizeof ip + bpf_ntohs(ip.payload_len);
		net->protocol = ip.nexthdr;
		net->source = ip.saddr.in6_u.u6_addr32[3];
		net->destination = ip.daddr.in6_u.u6_addr32[3];
	} else {
		return false;
	}
	start = ethernet ? ETH_HLEN : skb->len - total;
	net->transport = start + header;
	net->end = start + total;
	return true;
}

static __always_inline bool parse_roce(struct __sk_buff *skb, __u32 udp, struct roce *roce)
{
	return !bpf_skb_load_bytes(skb, udp, roce, sizeof *roce) && roce->destination == bpf_htons(ROCE_PORT);
}
