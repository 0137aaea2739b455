/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Chooses the sockets to follow, and reports when they connect, shut and go. */
#pragma once

#include "calls.h"

/* The tracer adopts orphans, so they stay its descendants. A child from before the start is its ssh. */
static __always_inline bool descends(void)
{
	struct task_struct *task = (void *)bpf_get_current_task_btf();

	if (!tracer) /* not begun yet, and every task descends from process 0 */
		return false;
	for (int i = 0; i < MOST_ANCESTORS && task->tgid; i++) {
		if (task->real_parent->tgid == tracer)
			return task->group_leader->start_time >= began;
		task = task->real_parent;
	}
	return false;
}

#define IPV6_ADDRESS(a) { { a.in6_u.u6_addr32[0], a.in6_u.u6_addr32[1], a.in6_u.u6_addr32[2], a.in6_u.u6_addr32[3] } }
#define IPV4_ADDRESS(a) { { 0, 0, bpf_htonl(0xffff), a } }

static __always_inline struct address local_address(struct sock_common *common)
{
	if (common->skc_family == AF_INET6)
		return (struct address)IPV6_ADDRESS(common->skc_v6_rcv_saddr);
	return (struct address)IPV4_ADDRESS(common->skc_rcv_saddr);
}

static __always_inline struct address peer_address(struct sock_common *common)
{
	if (common->skc_family == AF_INET6)
		return (struct address)IPV6_ADDRESS(common->skc_v6_daddr);
	return (struct address)IPV4_ADDRESS(common->skc_daddr);
}

static __always_inline bool has_port(struct sock *sk)
{
	return sk->__sk_common.skc_num == only_port || bpf_ntohs(sk->__sk_common.skc_dport) == only_port;
}

static __always_inline bool is_wanted(struct sock *sk)
{
	if (!running || (only_port && !has_port(sk)))
		return false;
	if (only_namespace && namespace_of(sk) != only_namespace)
		return false;

	struct address peer = peer_address(&sk->__sk_common);

	if (only_peers && !bpf_map_lookup_elem(&peers, &peer))
		return false;
	return !only_descendants || bpf_sk_storage_get(&chosen, sk, 0, 0);
}

/* A raw socket may have TCP's protocol too. Some kernels keep a socket's type in a bit field. */
static __always_inline struct tcp_sock *stream_of(struct sock *sk)
{
	struct tcp_sock *tcp = sk ? (void *)bpf_skc_to_tcp_sock(sk) : NULL;

	return tcp && BPF_CORE_READ_BITFIELD_PROBED(sk, sk_type) == SOCK_STREAM ? tcp : NULL;
}

static __always_inline void report(struct connection *c, enum point point)
{
	struct event *event = reserve(sizeof *event, point, c->id, bpf_ktime_get_ns());

	if (!event)
		return;
	event->sent = c->send_end - c->send_origin;
	event->received = c->read - c->receive_origin;
	submit(event);
}

static __always_inline struct connection *add_connection(struct sock *sk)
{
	__u64 address = (__u64)sk;
	struct connection fresh = { .id = __sync_fetch_and_add(&last_id, 1) + 1 };

	if (bpf_map_update_elem(&connections, &address, &fresh, BPF_NOEXIST)) {
		__sync_fetch_and_add(&unfollowed, 1);
		return NULL;
	}
	__sync_fetch_and_add(filter_of(sk), 1);
	return bpf_map_lookup_elem(&connections, &address);
}

static __always_inline void remove_connection(struct sock *sk)
{
	__u64 address = (__u64)sk;
	struct connection *c = connection_of(sk);

	if (!c)
		return;
	report(c, CLOSED);
	if (!bpf_map_delete_elem(&connections, &address))
		__sync_fetch_and_add(filter_of(sk), -1);
}

/* Starts to report on a socket, if it is wanted. The socket must be locked, or its counters may disagree. */
static __always_inline void establish(struct sock *sk, struct tcp_sock *tcp, bool connected)
{
	struct connection *c = is_wanted(sk) ? connection_of(sk) ?: add_connection(sk) : NULL;
	struct opening *opening = c ? reserve(sizeof *opening, ESTABLISHED, c->id, bpf_ktime_get_ns()) : NULL;

	if (!opening)
		return;

	/* Only the end that connected counts its SYN as an acknowledged byte. */
	__u64 acknowledged = tcp->bytes_acked - connected;

	c->send_origin = tcp->snd_una - acknowledged;
	c->receive_origin = tcp->rcv_nxt - tcp->bytes_received;
	c->arrived = c->acknowledged = tcp->rcv_nxt;
	c->read = tcp->bytes_received ? tcp->copied_seq : tcp->rcv_nxt;
	opening->local = local_address(&sk->__sk_common);
	opening->peer = peer_address(&sk->__sk_common);
	opening->namespace = namespace_of(sk);
	opening->local_port = sk->__sk_common.skc_num;
	opening->peer_port = bpf_ntohs(sk->__sk_common.skc_dport);
	opening->send_origin = c->send_origin;
	opening->receive_origin = c->receive_origin;
	opening->sent = acknowledged + (tcp->snd_nxt - tcp->snd_una);
	opening->received = tcp->bytes_received;
	opening->connected = connected;
	submit(opening);
	c->established = true;

	/* A packet may come straight from a node's interface, as the one that got the socket here will have. */
	struct journey *journey = this_journey();

	matters[namespace_of(sk) % NAMESPACES] = true;
	if (journey)
		matters[journey->namespace % NAMESPACES] = true;
}

/* A socket that can send no more may still be read, so it is followed until it is destroyed. */
static __always_inline void shut(struct sock *sk, struct tcp_sock *tcp)
{
	struct connection *c = connection_of(sk);

	if (!c || c->shut)
		return;
	if (c->established) {
		report_copy(c, tcp->write_seq, tcp->copied_seq);
		c->send_end = tcp->write_seq;
	}
	c->shut = true;
	report(c, SHUT);
}

SEC("tp_btf/inet_sock_set_state") int on_state(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct tcp_sock *tcp = stream_of(sk);
	struct connection *c;
	int from = args[1], to = args[2];

	if (!tcp)
		return 0;
	/* These two happen in the program's own call, so the current task owns the socket. */
	if ((to == BPF_TCP_LISTEN || to == BPF_TCP_SYN_SENT) && only_descendants && descends())
		bpf_sk_storage_get(&chosen, sk, 0, BPF_SK_STORAGE_GET_F_CREATE);
	switch (to) {
	case BPF_TCP_LISTEN: /* a request may come with the handshake's last ACK */
		if (is_wanted(sk))
			matters[namespace_of(sk) % NAMESPACES] = true;
		break;
	case BPF_TCP_SYN_SENT:
		remove_connection(sk); /* a socket may be connected again */
		c = only_descendants && is_wanted(sk) ? add_connection(sk) : NULL;
		if (c)
			report(c, CONNECTING);
		break;
	case BPF_TCP_ESTABLISHED:
		if (from != BPF_TCP_SYN_SENT)
			remove_connection(sk);
		establish(sk, tcp, from == BPF_TCP_SYN_SENT);
		break;
	case BPF_TCP_FIN_WAIT1:
	case BPF_TCP_LAST_ACK:
	case BPF_TCP_CLOSE:
		shut(sk, tcp);
	}
	return 0;
}

SEC("tp_btf/tcp_destroy_sock") int on_destroy(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct connection *c = established(sk);
	struct tcp_sock *tcp = c ? tcp_of(sk) : NULL;

	if (tcp)
		report_copy(c, tcp->write_seq, tcp->copied_seq);
	remove_connection(sk);
	return 0;
}

/* An accepted socket inherits its listener's backlog. After listen(0) only its port tells, being no ephemeral one. */
static __always_inline bool has_connected(struct sock *sk)
{
	__u16 port = sk->__sk_common.skc_num;

	return !sk->sk_max_ack_backlog && (port != only_port || port >= 32768);
}

/* Returns a socket's connection. One that is older than the trace is taken up now, as data comes in. */
static __always_inline struct connection *receiving(struct sock *sk)
{
	struct connection *c = established(sk);

	if (c || !only_port || !has_port(sk) || sk->__sk_common.skc_state != BPF_TCP_ESTABLISHED)
		return c;

	struct tcp_sock *tcp = stream_of(sk);

	if (tcp)
		establish(sk, tcp, has_connected(sk));
	return NULL;
}
