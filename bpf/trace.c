// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reports how far the two streams of chosen TCP connections have come at each point of a host.
 * It reads IP and TCP headers and sockets' counters, and never a byte of payload.
 *
 * Every hook is a tracepoint or a function's entry. Unlike tc, those also see
 * the interfaces of containers, and ones that are made while the trace runs. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define AF_INET6 10
#define SOCK_STREAM 1
#define MSG_PEEK 2
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define MAX_ANCESTORS 32

/* The loader finds these fields in the running kernel's BTF. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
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
	int ifindex;
	possible_net_t nd_net;
};
struct sk_buff {
	struct net_device *dev;
	char cb[48];
	unsigned int len, data_len;
	__be16 protocol;
	__u16 network_header;
	unsigned char *head, *data;
};
struct in6_addr___words {
	union {
		__be32 u6_addr32[4];
	} in6_u;
};
struct sock_common {
	__be32 skc_daddr, skc_rcv_saddr;
	__be16 skc_dport;
	__u16 skc_num;
	unsigned short skc_family;
	volatile unsigned char skc_state;
	possible_net_t skc_net;
	struct in6_addr___words skc_v6_daddr, skc_v6_rcv_saddr;
};
struct sock {
	struct sock_common __sk_common;
	__u16 sk_type;
	__u32 sk_max_ack_backlog;
};
struct tcp_sock {
	__u32 rcv_nxt, copied_seq, snd_nxt, snd_una, write_seq;
	__u64 bytes_received, bytes_acked;
};
struct task_struct {
	int tgid;
	struct task_struct *real_parent, *group_leader;
	__u64 start_time;
};
#pragma clang attribute pop

/* As in package event, but for OPENED, which carries a struct opening. */
enum point { USER_SEND, DEV_OUT, DEV_IN, SOCKET_IN, USER_RECV, CLOSED, OPENED };

struct event {
	__u64 at;
	__u32 connection;
	__u32 sent, received; /* offsets in the two streams */
	__u32 length; /* of a segment; at a call, the thread's id */
	__u32 lost; /* events that found the ring full before this one */
	__u16 device;
	__u16 point;
};

struct address {
	__u32 words[4]; /* IPv4 is mapped into IPv6 */
};

struct flow {
	struct address local, peer;
	__u32 namespace;
	__u16 local_port, peer_port;
};

/* Offsets count from the origins, which are the sequence numbers of each stream's first byte. */
struct connection {
	__u32 id; /* 0 while a socket is only chosen */
	__u32 send_origin, receive_origin;
	__u32 connected; /* this end sent the SYN */
};

struct opening {
	struct event event;
	struct flow flow;
	struct connection connection;
	__u64 sent, received;
};

const struct opening *unused_opening __attribute__((unused));

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 32 << 20);
} events SEC(".maps");

struct socket_state {
	struct connection connection;
	struct flow flow; /* kept, because a closing socket gives up its port */
};

/* A listener's entry is cloned into the sockets that it accepts. */
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC | BPF_F_CLONE);
	__type(key, int);
	__type(value, struct socket_state);
} sockets SEC(".maps");

/* For packets, which have no socket on their way in. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 16);
	__type(key, struct flow);
	__type(value, struct connection);
} flows SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 256);
	__type(key, struct address);
	__type(value, __u8);
} peers SEC(".maps");

/* A connection is followed if it meets every one of these that is set. */
const volatile __u16 only_port;
const volatile __u32 only_namespace;
const volatile bool only_descendants, only_peers;

__u32 running, tracer, lost, unfollowed, last_id;
__u64 clock, began;

/* By the inode's remainder, the network namespaces that have had a followed connection. Packets elsewhere are not parsed. */
#define NAMESPACES 256
bool has_connections[NAMESPACES];

/* User space runs this once at the start and once at the end. Inside namespaces
 * it has no other way to learn the kernel's own clock and its own process id. */
SEC("raw_tp/clock") int read_clock(void *unused)
{
	clock = bpf_ktime_get_ns();
	if (!began)
		began = clock;
	tracer = bpf_get_current_pid_tgid() >> 32;
	return 0;
}

/* The tracer adopts orphans, so they stay its descendants. A child from before the start is its ssh. */
static __always_inline bool descends(void)
{
	struct task_struct *task = (void *)bpf_get_current_task_btf();

	if (!tracer) /* not begun yet, and every task descends from process 0 */
		return false;
	for (int i = 0; i < MAX_ANCESTORS && task->tgid; i++) {
		if (task->real_parent->tgid == tracer)
			return task->group_leader->start_time >= began;
		task = task->real_parent;
	}
	return false;
}

static __always_inline void emit(__u64 at, enum point point, __u32 id, __u32 sent, __u32 received, __u32 length, __u16 device)
{
	if (!running)
		return;

	struct event *event = bpf_ringbuf_reserve(&events, sizeof *event, 0);

	if (!event) {
		__sync_fetch_and_add(&lost, 1);
		return;
	}
	*event = (struct event){ at, id, sent, received, length, *(volatile __u32 *)&lost, device, point };
	/* Waking the reader would cost more than all else here. It comes by on a timer. */
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}

static __always_inline void map_ipv4(struct address *address, __be32 ipv4)
{
	*address = (struct address){ { 0, 0, bpf_htonl(0xffff), ipv4 } };
}

static __always_inline void flow_of(struct sock *sk, struct flow *flow)
{
	struct sock_common *common = &sk->__sk_common;

	if (common->skc_family == AF_INET6) {
#define WORDS(a) { { a.in6_u.u6_addr32[0], a.in6_u.u6_addr32[1], a.in6_u.u6_addr32[2], a.in6_u.u6_addr32[3] } }
		flow->local = (struct address)WORDS(common->skc_v6_rcv_saddr);
		flow->peer = (struct address)WORDS(common->skc_v6_daddr);
	} else {
		map_ipv4(&flow->local, common->skc_rcv_saddr);
		map_ipv4(&flow->peer, common->skc_daddr);
	}
	flow->namespace = common->skc_net.net->ns.inum;
	flow->local_port = common->skc_num;
	flow->peer_port = bpf_ntohs(common->skc_dport);
}

static __always_inline bool port_wanted(__u16 a, __u16 b)
{
	return !only_port || a == only_port || b == only_port;
}

static __always_inline struct tcp_sock *tcp_of(struct sock *sk)
{
	return sk && sk->sk_type == SOCK_STREAM ? (void *)bpf_skc_to_tcp_sock(sk) : 0;
}

/* follow starts to report on a socket, if it is wanted. The socket must be locked, or its counters may disagree. */
static __always_inline void follow(struct sock *sk, struct tcp_sock *tcp, bool connected)
{
	struct flow flow = {};

	if (!running || !port_wanted(sk->__sk_common.skc_num, bpf_ntohs(sk->__sk_common.skc_dport)))
		return;
	flow_of(sk, &flow);
	if ((only_namespace && flow.namespace != only_namespace) || (only_peers && !bpf_map_lookup_elem(&peers, &flow.peer)))
		return;

	struct socket_state *state = only_descendants ? bpf_sk_storage_get(&sockets, sk, 0, 0) :
		bpf_sk_storage_get(&sockets, sk, 0, BPF_SK_STORAGE_GET_F_CREATE);

	if (!state || state->connection.id)
		return;

	struct opening *opening = bpf_ringbuf_reserve(&events, sizeof *opening, 0);

	if (!opening) {
		__sync_fetch_and_add(&lost, 1);
		return;
	}
	/* Only the end that connected counts its SYN as an acknowledged byte. */
	__u64 acknowledged = tcp->bytes_acked - connected;
	struct connection connection = {
		__sync_fetch_and_add(&last_id, 1) + 1, tcp->snd_una - acknowledged, tcp->rcv_nxt - tcp->bytes_received, connected,
	};

	if (bpf_map_update_elem(&flows, &flow, &connection, BPF_ANY)) {
		__sync_fetch_and_add(&unfollowed, 1);
		bpf_ringbuf_discard(opening, BPF_RB_NO_WAKEUP);
		return;
	}
	has_connections[flow.namespace % NAMESPACES] = true;
	*opening = (struct opening){
		{ .at = bpf_ktime_get_ns(), .connection = connection.id, .lost = lost, .point = OPENED },
		flow, connection, acknowledged + (tcp->snd_nxt - tcp->snd_una), tcp->bytes_received,
	};
	bpf_ringbuf_submit(opening, BPF_RB_NO_WAKEUP);
	*state = (struct socket_state){ connection, flow };
}

SEC("tp_btf/inet_sock_set_state") int on_state(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct tcp_sock *tcp = tcp_of(sk);
	int from = args[1], to = args[2];

	if (!tcp)
		return 0;
	if (to == BPF_TCP_LISTEN || to == BPF_TCP_SYN_SENT) {
		/* These two happen in the program's own call, so the current task owns the socket. */
		if (only_descendants && descends())
			bpf_sk_storage_get(&sockets, sk, 0, BPF_SK_STORAGE_GET_F_CREATE);
	} else if (to == BPF_TCP_ESTABLISHED) {
		follow(sk, tcp, from == BPF_TCP_SYN_SENT);
	} else if (to == BPF_TCP_CLOSE) {
		struct socket_state *state = bpf_sk_storage_get(&sockets, sk, 0, 0);

		if (state && state->connection.id) {
			bpf_map_delete_elem(&flows, &state->flow);
			emit(bpf_ktime_get_ns(), CLOSED, state->connection.id, 0, 0, 0, 0);
			state->connection.id = 0;
		}
	}
	return 0;
}

/* at_socket reports an event of a socket, and says whether the socket is followed. */
static __always_inline bool at_socket(struct sock *sk, struct tcp_sock *tcp, enum point point, __u32 received)
{
	struct socket_state *state = bpf_sk_storage_get(&sockets, sk, 0, 0);

	if (!state || !state->connection.id)
		return false;

	struct connection *c = &state->connection;
	__u32 thread = point == SOCKET_IN ? 0 : bpf_get_current_pid_tgid();

	emit(bpf_ktime_get_ns(), point, c->id, tcp->write_seq - c->send_origin, received - c->receive_origin, thread, 0);
	return true;
}

static __always_inline int at_call(struct sock *sk, enum point point)
{
	struct tcp_sock *tcp = tcp_of(sk);

	if (tcp)
		at_socket(sk, tcp, point, tcp->copied_seq);
	return 0;
}

/* An accepted socket inherits its listener's backlog. After listen(0) only its port tells, being no ephemeral one. */
static __always_inline bool has_connected(struct sock *sk)
{
	__u16 port = sk->__sk_common.skc_num;

	return !sk->sk_max_ack_backlog && (port != only_port || port >= 32768);
}

/* A connection that is older than the trace is taken up when data next comes in. */
static __always_inline void at_arrival(struct sock *sk, struct tcp_sock *tcp, __u32 received)
{
	if (!at_socket(sk, tcp, SOCKET_IN, received) && only_port && sk->__sk_common.skc_state == BPF_TCP_ESTABLISHED)
		follow(sk, tcp, has_connected(sk));
}

/* Each point's first program is the better one. The loader takes the next where the kernel lacks a hook. */

SEC("tp_btf/tcp_sendmsg_locked") int on_send(__u64 *args) { return at_call((void *)args[0], USER_SEND); }
SEC("fentry/tcp_sendmsg") int on_sendmsg(__u64 *args) { return at_call((void *)args[0], USER_SEND); }
SEC("fentry/tcp_sendpage") int on_sendpage(__u64 *args) { return at_call((void *)args[0], USER_SEND); }

SEC("tp_btf/sock_recv_length") int on_recv(__u64 *args)
{
	return (int)args[1] <= 0 || args[2] & MSG_PEEK ? 0 : at_call((void *)args[0], USER_RECV);
}

SEC("tp_btf/tcp_rcv_space_adjust") int on_copy(__u64 *args) { return at_call((void *)args[0], USER_RECV); }

SEC("tp_btf/sk_data_ready") int on_ready(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct tcp_sock *tcp = tcp_of(sk);

	if (tcp)
		at_arrival(sk, tcp, tcp->rcv_nxt);
	return 0;
}

/* This comes before TCP's own work, and for every segment. Only one that continues the stream counts. */
SEC("tp_btf/tcp_probe") int on_segment(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct sk_buff *skb = (void *)args[1];
	struct tcp_sock *tcp = tcp_of(sk);
	struct {
		__u32 start, end;
	} segment = {}; /* how struct tcp_skb_cb begins */

	if (!tcp || bpf_probe_read_kernel(&segment, sizeof segment, skb->cb))
		return 0;
	if ((__s32)(segment.start - tcp->rcv_nxt) <= 0 && (__s32)(segment.end - tcp->rcv_nxt) > 0)
		at_arrival(sk, tcp, segment.end);
	return 0;
}

/* A packet's bytes from some header on. Only the linear part can be read. */
struct cursor {
	unsigned char *at;
	__s64 linear, length;
};

static __always_inline bool peek(struct cursor *c, void *to, __u32 size)
{
	return c->linear >= size && !bpf_probe_read_kernel(to, size, c->at);
}

static __always_inline void skip(struct cursor *c, __s64 size)
{
	c->at += size;
	c->linear -= size;
	c->length -= size;
}

/* skip_ip moves to the TCP header, if there is one. A length of 0 is BIG TCP's, and leaves the packet's own. */
static __always_inline bool skip_ip(struct cursor *c, __be16 protocol, struct address *source, struct address *destination)
{
	if (protocol == bpf_htons(ETH_P_IP)) {
		struct iphdr ip = {};

		if (!peek(c, &ip, sizeof ip) || ip.protocol != IPPROTO_TCP || ip.frag_off & bpf_htons(0x3fff))
			return false;
		map_ipv4(source, ip.saddr);
		map_ipv4(destination, ip.daddr);
		if (ip.tot_len)
			c->length = bpf_ntohs(ip.tot_len);
		skip(c, ip.ihl * 4);
		return true;
	}

	struct ipv6hdr ip = {};
	__u8 options[2] = {}; /* the next header, and the length */

	if (protocol != bpf_htons(ETH_P_IPV6) || !peek(c, &ip, sizeof ip))
		return false;
	__builtin_memcpy(source, &ip.saddr, sizeof *source);
	__builtin_memcpy(destination, &ip.daddr, sizeof *destination);
	skip(c, sizeof ip);
	if (ip.payload_len)
		c->length = bpf_ntohs(ip.payload_len);
	if (ip.nexthdr != IPPROTO_HOPOPTS)
		return ip.nexthdr == IPPROTO_TCP;
	if (!peek(c, options, sizeof options))
		return false;
	skip(c, (options[1] + 1) * 8);
	return options[0] == IPPROTO_TCP;
}

/* The clock is read on the wire's side of the parsing, so the programs' own cost falls to the stack. */
static __always_inline int at_device(struct sk_buff *skb, bool out)
{
	struct flow flow = { .namespace = skb->dev->nd_net.net->ns.inum };

	if (!has_connections[flow.namespace % NAMESPACES])
		return 0;

	__u64 now = out ? 0 : bpf_ktime_get_ns();
	struct cursor c = { skb->data, skb->len - skb->data_len, skb->len };
	__be16 protocol = skb->protocol, tag[2] = {};
	struct {
		__be16 source, destination;
		__be32 sequence, acknowledged;
		__u8 offset, flags;
		__be16 window;
	} tcp = {};
	bool tagged = protocol == bpf_htons(ETH_P_8021Q);

	if (out)
		skip(&c, skb->head + skb->network_header - skb->data - (tagged ? sizeof tag : 0));
	if (tagged && peek(&c, tag, sizeof tag)) {
		protocol = tag[1];
		skip(&c, sizeof tag);
	}
	if (!skip_ip(&c, protocol, out ? &flow.local : &flow.peer, out ? &flow.peer : &flow.local) || !peek(&c, &tcp, sizeof tcp))
		return 0;
	skip(&c, (tcp.offset >> 4) * 4);
	flow.local_port = bpf_ntohs(out ? tcp.source : tcp.destination);
	flow.peer_port = bpf_ntohs(out ? tcp.destination : tcp.source);
	if (c.length <= 0 || tcp.flags & (TCP_SYN | TCP_RST) || !port_wanted(flow.local_port, flow.peer_port))
		return 0;

	struct connection *connection = bpf_map_lookup_elem(&flows, &flow);

	if (!connection)
		return 0;

	__u32 sent = bpf_ntohl(out ? tcp.sequence : tcp.acknowledged) - connection->send_origin;
	__u32 received = bpf_ntohl(out ? tcp.acknowledged : tcp.sequence) - connection->receive_origin;

	emit(out ? bpf_ktime_get_ns() : now, out ? DEV_OUT : DEV_IN, connection->id, sent, received, c.length, skb->dev->ifindex);
	return 0;
}

SEC("tp_btf/net_dev_start_xmit") int on_transmit(__u64 *args) { return at_device((void *)args[0], true); }
SEC("tp_btf/netif_receive_skb") int on_receive(__u64 *args) { return at_device((void *)args[0], false); }
