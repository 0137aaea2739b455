/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The kernel's own structures, with only the fields that some program reads. The loader finds each field in the
 * running kernel's BTF, so their order here means nothing, and a field that a program does not read may be absent. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define COMM_LEN 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

/* Devices and packets */

struct ns_common {
	unsigned int inum;
};
struct net {
	struct ns_common ns;
};
typedef struct {
	struct net *net;
} possible_net_t;
struct net_device {
	char name[16];
	int ifindex;
	unsigned char lower_level; /* 1 if no device lies under this one */
	possible_net_t nd_net;
};
struct dst_entry {
	struct net_device *dev;
};
struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	unsigned long _skb_refdst;
	char cb[48];
	unsigned int len, data_len, tail;
	__be16 protocol;
	__u16 mac_header, network_header, transport_header, inner_transport_header;
	unsigned char *head, *data;
};

/* Sockets */

struct in6_addr___words {
	union {
		__be32 u6_addr32[4];
	} in6_u;
};
typedef struct {
	__s64 counter;
} atomic64_t;
struct sock_common {
	atomic64_t skc_cookie;
	__be32 skc_daddr, skc_rcv_saddr;
	__be16 skc_dport;
	__u16 skc_num;
	unsigned short skc_family;
	volatile unsigned char skc_state;
	unsigned long skc_flags;
	possible_net_t skc_net;
	struct in6_addr___words skc_v6_daddr, skc_v6_rcv_saddr;
};
struct sock {
	struct sock_common __sk_common;
	__u16 sk_type;
	__u32 sk_max_ack_backlog;
	int sk_sndbuf, sk_wmem_queued;
};
struct minmax_sample {
	__u32 v;
};
struct minmax {
	struct minmax_sample s[3];
};
struct tcp_sock {
	__u32 rcv_nxt, copied_seq, snd_nxt, snd_una, write_seq;
	__u64 bytes_received, bytes_acked;
	__u32 snd_wnd, snd_cwnd, rcv_wnd, rcv_wup, mss_cache, srtt_us;
	__u16 advmss;
	__u8 nonagle : 4;
	struct minmax rtt_min;
};

/* Tasks and interrupts */

struct rq {
	__u64 prev_steal_time;
};
struct cfs_rq {
	struct rq *rq;
	int throttle_count;
};
struct sched_entity {
	struct cfs_rq *cfs_rq;
};
struct task_struct {
	unsigned int __state, flags;
	int pid, tgid;
	bool throttled;
	struct sched_entity se;
	struct task_struct *real_parent, *group_leader;
	__u64 start_time;
	unsigned long nvcsw;
	char comm[COMM_LEN];
};
struct irqaction {
	const char *name;
};

#pragma clang attribute pop
