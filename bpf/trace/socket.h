/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Bytes coming onto a socket, with the times at which their segments came in. */
#pragma once

#include "life.h"

/* The segments of 64 KiB, as a tunnel's adapter sees them before they are merged. */
#define MOST_SEGMENTS 64

static __always_inline __u32 time_since(__u64 then, __u64 now)
{
	return then && then < now && now - then < 1ull << 32 ? now - then : 0;
}

/* The receiver's side of two reasons for which the sender may have to wait. */
static __always_inline __u8 signs_of_arrival(struct connection *c, struct tcp_sock *tcp, __u32 end, __u64 now)
{
	__u64 round_trip = tcp->rtt_min.s[0].v * 1000ull;
	__u8 signs = 0;

	/* Half of it has come since the last ACK, so the sender cannot keep the path busy. */
	if (before(tcp->rcv_wup + tcp->rcv_wnd, end + tcp->advmss) || !before(end, tcp->rcv_wup + tcp->rcv_wnd / 2))
		signs |= WINDOW_FULL;
	/* Nagle's algorithm holds back only what is less than a segment. */
	if (c->delayed_ack_at > c->arrived_at && now - c->delayed_ack_at < 2 * round_trip + MILLISECOND &&
	    end - c->arrived < tcp->advmss)
		signs |= AFTER_DELAYED_ACK;
	return signs;
}

struct queued {
	__u32 end, acknowledged; /* sequence numbers */
	__u64 at;
	bool unseen; /* no hook saw it happen, so the arrival of the last segment stands for its time */
};

/* Reports that more bytes are on a socket. */
static __always_inline void report_arrival(struct connection *c, struct sock *sk, struct tcp_sock *tcp,
					   struct queued queued)
{
	struct segment *segment = find_segment(c->arrived), first = {};
	__u32 next = c->arrived, end = queued.end, acknowledged = queued.acknowledged;
	__u64 now = queued.at, last = 0;

	if (segment)
		first = *segment;
	/* The one that came last is not the one with the last byte, if it filled a hole. */
	for (int i = 0; i < MOST_SEGMENTS && segment; i++) {
		last = segment->at > last ? segment->at : last;
		next += segment->length;
		segment = before(next, end) ? find_segment(next) : NULL;
	}
	if (first.at)
		acknowledged = first.acknowledged;
	else
		all_matter = true;
	if (queued.unseen && last)
		now = last + 1;

	struct queueing *queueing = reserve(sizeof *queueing, SOCKET_IN, c->id, now);

	if (queueing) {
		queueing->event.sent = written(c, tcp->write_seq);
		queueing->event.received = end - c->receive_origin;
		queueing->event.acknowledged = acknowledged - c->send_origin;
		queueing->event.device = first.device;
		queueing->signs = signs_of_arrival(c, tcp, end, now);
		queueing->signs |= (first.local ? FROM_THIS_KERNEL : 0) | (first.at_edge ? AT_EDGE : 0);
		if (first.at && first.namespace != namespace_of(sk))
			queueing->signs |= OTHER_NAMESPACE;
		queueing->first = time_since(first.at, now);
		queueing->last = time_since(last, now);
		queueing->hops = first.hops;
		submit(queueing);
	}
	c->arrived = end;
	c->arrived_at = now;
}

/* Every way of reading passes this, before it sends any ACK. */
SEC("tp_btf/tcp_rcv_space_adjust") int on_copy(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct connection *c = established(sk);

	if (!c)
		return 0;

	struct call call = this_call();
	struct tcp_sock *tcp = tcp_of(sk);

	if (!tcp || tcp->copied_seq == c->read)
		return 0;
	if (before(c->arrived, tcp->copied_seq) && before(c->arrived, stream_end(sk, tcp)))
		report_arrival(c, sk, tcp, (struct queued){ stream_end(sk, tcp), tcp->snd_una, call.at, .unseen = true });
	c->copy = call;
	if (!sees_returns)
		report_read(c, call, tcp->write_seq, tcp->copied_seq, 0);
	return finish(c, sees_returns ? COPY : USER_RECV, call.at);
}

SEC("tp_btf/sk_data_ready") int on_ready(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct connection *c = receiving(sk);

	if (!c)
		return 0;

	__u64 now = bpf_ktime_get_ns();
	struct tcp_sock *tcp = tcp_of(sk);

	if (!tcp || !before(c->arrived, stream_end(sk, tcp)))
		return 0;
	report_arrival(c, sk, tcp, (struct queued){ stream_end(sk, tcp), tcp->snd_una, now });
	return finish(c, SOCKET_IN, now);
}

/* This serves where there is no sk_data_ready. It comes before TCP's own work, and for every segment.
 * Only one that continues the stream counts. */
SEC("tp_btf/tcp_probe") int on_segment(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	struct sk_buff *skb = (void *)args[1];
	struct connection *c = receiving(sk);

	if (!c)
		return 0;

	__u64 now = bpf_ktime_get_ns();
	struct tcp_sock *tcp = tcp_of(sk);
	struct tcp_start header = {};

	if (!tcp || bpf_probe_read_kernel(&header, sizeof header, skb->data))
		return 0;

	__u32 start = bpf_ntohl(header.sequence), end = start + skb->len - header_length(&header);

	if (before(tcp->rcv_nxt, start) || !before(tcp->rcv_nxt, end) || !before(c->arrived, end))
		return 0;
	report_arrival(c, sk, tcp, (struct queued){ end, bpf_ntohl(header.acknowledged), now });
	return finish(c, SOCKET_IN, now);
}
