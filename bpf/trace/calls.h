/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The calls of a program that send and read. */
#pragma once

#include "state.h"

static __always_inline struct call this_call(void)
{
	__u64 now = bpf_ktime_get_ns();
	struct task_struct *task = (void *)bpf_get_current_task_btf();

	return (struct call){ now, task->pid, task->nvcsw };
}

static __always_inline void report_call(struct connection *c, enum point point, struct call call, __u32 write_seq,
					__u8 signs)
{
	struct event *event = reserve(sizeof *event, point, c->id, call.at);

	if (!event)
		return;
	event->sent = written(c, write_seq);
	event->received = c->read - c->receive_origin;
	event->thread = call.thread;
	event->sleeps = call.sleeps;
	event->signs = signs;
	submit(event);
}

static __always_inline void report_read(struct connection *c, struct call call, __u32 write_seq, __u32 copied_seq,
					__u8 signs)
{
	__u32 read = read_up_to(c, copied_seq);

	if (!before(c->read, read))
		return;
	c->read = read;
	report_call(c, USER_RECV, call, write_seq, signs);
}

/* No hook shows the return of splice and its like. Such a read is known by its copy, once the next call comes. */
static __always_inline void report_copy(struct connection *c, __u32 write_seq, __u32 copied_seq)
{
	if (c->copy.at)
		report_read(c, c->copy, write_seq, copied_seq, REPORTED_LATE);
}

static __always_inline int report_send(struct connection *c, struct call call, __u32 write_seq, __u32 copied_seq,
				       bool unacknowledged)
{
	report_copy(c, write_seq, copied_seq);
	report_call(c, USER_SEND, call, write_seq, unacknowledged ? UNACKNOWLEDGED : 0);
	return finish(c, USER_SEND, call.at);
}

static __always_inline int at_send(struct sock *sk)
{
	struct connection *c = established(sk);

	if (!c)
		return 0;

	struct call call = this_call();
	struct tcp_sock *tcp = tcp_of(sk);

	return tcp ? report_send(c, call, tcp->write_seq, tcp->copied_seq, tcp->snd_una != tcp->snd_nxt) : 0;
}

/* Plain sends, sendfile, splice and kernel TLS all end in tcp_sendmsg_locked, or before Linux 6.5 in do_tcp_sendpages.
 * The loader takes the first of these programs that the kernel has a hook for. */
SEC("tp_btf/tcp_sendmsg_locked") int on_send(__u64 *args) { return at_send((void *)args[0]); }
SEC("fentry/tcp_sendmsg_locked") int on_sendmsg(__u64 *args) { return at_send((void *)args[0]); }
SEC("fentry/do_tcp_sendpages") int on_sendpages(__u64 *args) { return at_send((void *)args[0]); }

SEC("kprobe") int probe_send(void *registers)
{
	struct tcp_sock *tcp = NULL;

	bpf_probe_read_kernel(&tcp, sizeof tcp, registers + first_argument);

	struct connection *c = established(tcp);

	if (!c)
		return 0;

	struct call call = this_call();
	bool unacknowledged = BPF_CORE_READ(tcp, snd_una) != BPF_CORE_READ(tcp, snd_nxt);

	return report_send(c, call, BPF_CORE_READ(tcp, write_seq), BPF_CORE_READ(tcp, copied_seq), unacknowledged);
}

SEC("tp_btf/sock_recv_length") int on_recv(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct connection *c = (int)args[1] <= 0 || args[2] & MSG_PEEK ? NULL : established(sk);

	if (!c)
		return 0;

	struct call call = this_call();
	struct tcp_sock *tcp = tcp_of(sk);

	if (tcp)
		report_read(c, call, tcp->write_seq, tcp->copied_seq, 0);
	return finish(c, USER_RECV, call.at);
}
