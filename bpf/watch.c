// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Counts the payload bytes of a cgroup's sockets by interface and peer. It drops nothing.

#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define PASS 1
#define TCP 6
#define UDP 17
#define TCP_SYN 0x02

struct flow {
	__u8 local[16]; // IPv4 is mapped into IPv6
	__u8 peer[16];
	__u32 ifindex;
	__u16 local_port;
	__u16 peer_port;
	__u32 protocol;
};

// A socket's two directions are often served by two CPUs. The gaps give each a
// cache line of its own, whatever the alignment.
#define GAP 56

struct volume {
	__u8 before[GAP];
	__u64 sent;
	__u8 between[GAP];
	__u64 received;
	__u8 after[GAP];
};

// Connections fill "flows" first. The rest are summed in "peers" without their
// ports, and what fits neither is summed in "uncounted".
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, struct flow);
	__type(value, struct volume);
} flows SEC(".maps"), peers SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct volume);
} uncounted SEC(".maps");

// The cookie of the network namespace in which interface indexes mean what the reader thinks.
const volatile __u64 own_namespace;

struct direction {
	__u8 before[GAP];
	__u32 end; // the highest TCP sequence number so far
	__u32 begun;
};

struct progress {
	__u64 elsewhere; // in another network namespace
	struct direction directions[2];
	__u8 after[GAP];
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC | BPF_F_CLONE);
	__type(key, int);
	__type(value, struct progress);
} sockets SEC(".maps");

struct transport {
	__be16 source, destination;
	__be32 sequence, acknowledged; // these and the rest are TCP's alone
	__u8 offset, flags;
};

// fresh returns how many of a segment's bytes are not a retransmission.
static __always_inline __u32 fresh(struct direction *seen, struct transport *tcp, __u32 length)
{
	__u32 end = bpf_ntohl(tcp->sequence) + length + !!(tcp->flags & TCP_SYN);
	if (seen->begun && !(tcp->flags & TCP_SYN)) {
		// Bytes that a later segment has overtaken count now, and not when they come.
		__s32 advance = end - seen->end;
		if (advance <= 0)
			return 0;
		length = advance;
	}
	seen->begun = 1;
	seen->end = end;
	return length;
}

static __always_inline struct volume *entry(void *map, struct flow *flow)
{
	struct volume *volume = bpf_map_lookup_elem(map, flow);
	if (volume)
		return volume;
	struct volume zero = {};
	bpf_map_update_elem(map, flow, &zero, BPF_NOEXIST);
	return bpf_map_lookup_elem(map, flow);
}

// Headers are nearly always in the linear part, where reading them needs no helper call.
#define load(skb, offset, to, size) ({ \
	__u8 *from = (__u8 *)(long)(skb)->data + ((offset) & 0x3fff); \
	long failed = 0; \
	if (from + (size) <= (__u8 *)(long)(skb)->data_end) \
		__builtin_memcpy(to, __builtin_assume_aligned(from, 2), size); \
	else \
		failed = bpf_skb_load_bytes(skb, offset, to, size); \
	failed; \
})

// addresses fills in the flow's addresses and protocol, and returns the length of the IP headers or 0.
static __always_inline __u32 addresses(struct __sk_buff *skb, struct flow *flow, int out)
{
	__u8 *source = out ? flow->local : flow->peer, *destination = out ? flow->peer : flow->local;
	__u8 ip[40] __attribute__((aligned(8)));
	if (load(skb, 0, ip, 20))
		return 0;
	if (ip[0] >> 4 == 4) {
		source[10] = source[11] = destination[10] = destination[11] = 0xff;
		__builtin_memcpy(source + 12, ip + 12, 4);
		__builtin_memcpy(destination + 12, ip + 16, 4);
		flow->protocol = ip[9];
		return (ip[0] & 0xf) * 4;
	}
	if (bpf_skb_load_bytes(skb, 0, ip, 40))
		return 0;
	__builtin_memcpy(source, ip + 8, 16);
	__builtin_memcpy(destination, ip + 24, 16);
	__u32 length = 40, next = ip[6];
	// Hop-by-hop options, which BIG TCP uses, then routing, fragment and destination headers.
	for (int i = 0; i < 4 && (next == 0 || next == 43 || next == 44 || next == 60); i++) {
		if (bpf_skb_load_bytes(skb, length, ip, 2))
			return 0;
		next = ip[0];
		length += (ip[1] + 1) * 8;
	}
	flow->protocol = next;
	return length;
}

static __always_inline int count(struct __sk_buff *skb, int out)
{
	struct flow flow = {.ifindex = out ? skb->ifindex : skb->ingress_ifindex};
	struct transport header = {};
	__u32 headers = addresses(skb, &flow, out);
	if (flow.protocol == TCP && !load(skb, headers, &header, 14))
		headers += (header.offset >> 4) * 4;
	else if (flow.protocol == UDP && !bpf_skb_load_bytes(skb, headers, &header, 4))
		headers += 8;
	if (skb->len <= headers)
		return PASS;
	__u32 length = skb->len - headers;

	struct bpf_sock *sk = skb->sk;
	if (sk)
		sk = bpf_sk_fullsock(sk);
	struct progress *seen = sk ? bpf_sk_storage_get(&sockets, sk, 0, BPF_SK_STORAGE_GET_F_CREATE) : 0;
	if (seen && seen->elsewhere)
		return PASS;
	// A listener gets the first segments of all its connections.
	if (seen && flow.protocol == TCP && sk->state != BPF_TCP_LISTEN)
		length = fresh(&seen->directions[out], &header, length);

	flow.local_port = bpf_ntohs(out ? header.source : header.destination);
	flow.peer_port = bpf_ntohs(out ? header.destination : header.source);
	struct volume *volume = entry(&flows, &flow);
	if (!volume) {
		flow.local_port = flow.peer_port = 0;
		volume = entry(&peers, &flow);
	}
	if (!volume) {
		__u32 only = 0;
		volume = bpf_map_lookup_elem(&uncounted, &only);
	}
	if (volume)
		__sync_fetch_and_add(out ? &volume->sent : &volume->received, length);
	return PASS;
}

// Packet hooks may ask for their namespace only on recent kernels.
SEC("cgroup/sock_create")
int mark_elsewhere(struct bpf_sock *sk)
{
	if (bpf_get_netns_cookie(sk) == own_namespace)
		return PASS;
	struct progress *seen = bpf_sk_storage_get(&sockets, sk, 0, BPF_SK_STORAGE_GET_F_CREATE);
	if (seen)
		seen->elsewhere = 1;
	return PASS;
}

SEC("cgroup_skb/egress")
int count_out(struct __sk_buff *skb)
{
	return count(skb, 1);
}

SEC("cgroup_skb/ingress")
int count_in(struct __sk_buff *skb)
{
	return count(skb, 0);
}
