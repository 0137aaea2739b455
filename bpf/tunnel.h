/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds the packet inside VXLAN (RFC 7348), Geneve (RFC 8926), GRE (RFC 2890) or IP in IP.
 *
 * A tunnel is known by its header and not by its port, because 4789, 8472, 6081 and others are all
 * in use. A wrong guess is harmless: what lies inside must still hold a listed flow's token or address. */
#pragma once

#include "packet.h"

#define TUNNEL_HLEN 8
#define VXLAN_HAS_ID 0x08
#define VXLAN_HAS_POLICY 0x80 /* the group policy extension */
#define GENEVE_VERSION 0xc0
#define GENEVE_OPTION_WORDS 0x3f
/* A container network on virtual machines is a tunnel in a tunnel. */
#define MOST_TUNNELS 2

/* What follows a link header. */
struct payload {
	__u32 start;
	__be16 protocol;
};

static __always_inline bool is_ip(__be16 protocol)
{
	return protocol == bpf_htons(ETH_P_IP) || protocol == bpf_htons(ETH_P_IPV6);
}

/* The start of a tunnel's header. */
struct tunnel {
	__u8 first, second;
	__be16 protocol; /* not in VXLAN */
};

static __always_inline bool is_geneve(struct tunnel tunnel)
{
	return !(tunnel.first & GENEVE_VERSION) && (tunnel.protocol == bpf_htons(ETH_P_TEB) || is_ip(tunnel.protocol));
}

/* Returns the length of a tunnel's header, or 0 for what is none. */
static __always_inline __u32 tunnel_length(struct tunnel tunnel)
{
	if (is_geneve(tunnel))
		return TUNNEL_HLEN + (tunnel.first & GENEVE_OPTION_WORDS) * 4;
	return (tunnel.first & ~VXLAN_HAS_POLICY) == VXLAN_HAS_ID ? TUNNEL_HLEN : 0;
}

/* Says whether an IP header follows a tunnel's own, with no Ethernet header before it. */
static __always_inline bool carries_ip(struct tunnel tunnel)
{
	return is_geneve(tunnel) && is_ip(tunnel.protocol);
}

static __always_inline bool pass_ethernet(struct __sk_buff *skb, __u32 offset, struct payload *inner)
{
	__be16 types[3] = {}; /* the EtherType, and if that is 802.1Q's, a tag and the next EtherType */

	if (bpf_skb_load_bytes(skb, offset + 2 * ETH_ALEN, types, sizeof types))
		return false;
	if (types[0] == bpf_htons(ETH_P_8021Q))
		*inner = (struct payload){ offset + ETH_HLEN + 4, types[2] };
	else
		*inner = (struct payload){ offset + ETH_HLEN, types[0] };
	return is_ip(inner->protocol) || inner->protocol == bpf_htons(ETH_P_PROBE);
}

/* Passes the tunnel's header that starts a UDP payload, and the Ethernet header behind it. */
static __always_inline bool enter_tunnel(struct __sk_buff *skb, __u32 offset, struct tunnel tunnel,
					 struct payload *inner)
{
	__u32 length = tunnel_length(tunnel);

	if (!length)
		return false;
	offset += length;
	if (carries_ip(tunnel)) {
		*inner = (struct payload){ offset, tunnel.protocol };
		return true;
	}
	return pass_ethernet(skb, offset, inner);
}

static __always_inline bool is_ip_tunnel(__u8 protocol)
{
	return protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6 || protocol == IPPROTO_GRE;
}

/* enter_tunnel, for those that need no UDP. */
static __always_inline bool enter_ip_tunnel(struct __sk_buff *skb, struct network *net, struct payload *inner)
{
	struct tunnel gre = {};

	if (net->protocol != IPPROTO_GRE) {
		*inner = (struct payload){ net->transport, bpf_htons(net->protocol == IPPROTO_IPIP ? ETH_P_IP : ETH_P_IPV6) };
		return true;
	}
	if (bpf_skb_load_bytes(skb, net->transport, &gre, sizeof gre))
		return false;

	/* A checksum, a key and a sequence number each take a word, if their bit is set. */
	__u32 words = 1 + (gre.first >> 7) + (gre.first >> 5 & 1) + (gre.first >> 4 & 1);

	*inner = (struct payload){ net->transport + 4 * words, gre.protocol };
	return gre.protocol == bpf_htons(ETH_P_TEB) ? pass_ethernet(skb, inner->start, inner) : true;
}

/* parse_network, for an IP header that lies anywhere in the packet. It does not set "end". */
static __always_inline bool parse_payload(struct __sk_buff *skb, struct payload at, struct network *net)
{
	if (at.protocol == bpf_htons(ETH_P_IP)) {
		struct iphdr ip = {};

		if (bpf_skb_load_bytes(skb, at.start, &ip, sizeof ip) || ip.frag_off & bpf_htons(0x3fff))
			return false;
		net->transport = at.start + ip.ihl * 4;
		net->protocol = ip.protocol;
		net->source = ip.saddr;
		net->destination = ip.daddr;
		return true;
	}

	struct ipv6hdr ip = {};

	if (at.protocol != bpf_htons(ETH_P_IPV6) || bpf_skb_load_bytes(skb, at.start, &ip, sizeof ip))
		return false;
	net->transport = at.start + sizeof ip;
	net->protocol = ip.nexthdr;
	net->source = ip.saddr.in6_u.u6_addr32[3];
	net->destination = ip.daddr.in6_u.u6_addr32[3];
	return true;
}
