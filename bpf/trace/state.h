/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the programs of a trace share: their events, the connections that they follow, and their own timing. */
#pragma once

#include "segments.h"

#define AF_INET6 10
#define SOCK_STREAM 1
#define SOCK_DONE (1 << 1) /* the peer's FIN has come */
#define MSG_PEEK 2
#define NAGLE_OFF_OR_CORKED 3
#define MOST_ANCESTORS 32
#define MILLISECOND 1000000

/* Package event has these two lists, with what each entry means. */
enum point { USER_SEND, DEV_OUT, DEV_IN, SOCKET_IN, USER_RECV, CLOSED, CONNECTING, ESTABLISHED, SHUT, COPY, POINTS };
enum sign {
	UNACKNOWLEDGED = 1 << 0,
	NAGLE = 1 << 1,
	NO_BACKLOG = 1 << 2,
	WINDOW_FULL = 1 << 3,
	BUFFER_FULL = 1 << 4,
	AFTER_DELAYED_ACK = 1 << 5,
	REPORTED_LATE = 1 << 6,
	OTHER_NAMESPACE = 1 << 7,
	FROM_THIS_KERNEL = 1 << 8,
	AT_EDGE = 1 << 9,
};

struct event {
	__u64 at;
	__u32 connection;
	__u32 sent, received; /* offsets in the two streams */
	__u32 lost; /* events that found the ring full before this one */
	union {
		__u32 thread; /* at a call */
		__u32 length; /* at DEV_OUT */
		__u32 acknowledged; /* at SOCKET_IN */
	};
	union {
		__u16 sleeps; /* at a call */
		__u16 device;
	};
	__u8 point, signs;
};

/* SOCKET_IN's event. It says how long before it the first and the last of its segments came in, or 0. */
struct queueing {
	struct event event;
	__u32 first, last;
	__u32 hops;
	__u32 signs; /* of which it has more than an event has room for */
};

struct address {
	__u32 words[4]; /* IPv4 is mapped into IPv6 */
};

/* ESTABLISHED's event. The origins are the sequence numbers of each stream's first byte. */
struct opening {
	struct event event;
	struct address local, peer;
	__u32 namespace;
	__u16 local_port, peer_port;
	__u32 send_origin, receive_origin;
	__u64 sent, received;
	__u32 connected; /* this end sent the SYN */
	__u32 unused;
};

/* These put the types into the object's BTF, from which the Go types are made. */
const struct queueing *unused_queueing __attribute__((unused));
const struct opening *unused_opening __attribute__((unused));

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 32 << 20);
} events SEC(".maps");

/* A call of a program. */
struct call {
	__u64 at;
	__u32 thread;
	__u16 sleeps; /* how often the thread has gone to sleep */
};

struct connection {
	__u32 id;
	__u32 send_origin, receive_origin;
	/* These sequence numbers say how far arrivals and reads are reported, and what this end has acknowledged. */
	__u32 arrived, read, acknowledged;
	__u32 send_end; /* once it is shut */
	__u32 events;
	bool established, shut;
	struct call copy; /* the latest to take bytes from the socket */
	__u64 arrived_at, delayed_ack_at;
};

/* By the socket's address, which is all that a kprobe or a packet has. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 16);
	__type(key, __u64);
	__type(value, struct connection);
} connections SEC(".maps");

/* Counts the connections by a hash of their addresses. It spares most other sockets the search of the map. */
#define FILTER_BITS 14
__u32 filter[1 << FILTER_BITS];

/* Marks the sockets of the command. A listener's mark is cloned into the sockets that it accepts. */
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC | BPF_F_CLONE);
	__type(key, int);
	__type(value, __u8);
} chosen SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 256);
	__type(key, struct address);
	__type(value, __u8);
} peers SEC(".maps");

/* What the programs took in the runs that were timed, by point. */
struct timing {
	__u64 runs, ns;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, POINTS);
	__type(key, __u32);
	__type(value, struct timing);
} timings SEC(".maps");

/* A connection is followed if it meets every one of these that is set. */
const volatile __u16 only_port;
const volatile __u32 only_namespace;
const volatile bool only_descendants, only_peers;
/* Whether a hook shows the return of a call that reads, and where a kprobe finds a function's first argument. */
const volatile bool sees_returns;
const volatile __u32 first_argument;
const volatile __u32 own_namespace; /* the tracer's */

__u32 running, tracer, lost, unfollowed, last_id;
__u64 clock, began;

/* Arrivals are kept only in the network namespaces that matter, by their inodes' remainders. Once one has been
 * missed they are kept everywhere. */
#define NAMESPACES 256
bool matters[NAMESPACES], all_matter;

/* Timing every run would cost a third as much again. The period shares no factor with the events of a turn. */
#define TIMED_AT_FIRST 16
#define TIMED_ONE_IN 31
/* A run that takes longer has met an interrupt. */
#define LONGEST_RUN 5000

static __always_inline void time_run(enum point point, __u64 start)
{
	__u64 took = bpf_ktime_get_ns() - start; /* which holds one reading of the clock, as a run that is not timed does */
	__u32 key = point;
	struct timing *timing = bpf_map_lookup_elem(&timings, &key);

	if (timing && took <= LONGEST_RUN) {
		timing->runs++;
		timing->ns += took;
	}
}

/* Ends a program that read the clock as soon as it had found its connection. */
static __always_inline int finish(struct connection *c, enum point point, __u64 start)
{
	if (++c->events <= TIMED_AT_FIRST || c->events % TIMED_ONE_IN == 0)
		time_run(point, start);
	return 0;
}

/* The way of the packet that a CPU is carrying from one of this kernel's namespaces to another. */
struct journey {
	__u32 packet; /* that a socket of this kernel sent last */
	__u32 hops; /* the namespaces that have received it since */
	__u32 namespace; /* that received a packet last */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct journey);
} journeys SEC(".maps");

static __always_inline struct journey *this_journey(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&journeys, &only);
}

static __always_inline __u32 namespace_of(struct sock *sk)
{
	return sk->__sk_common.skc_net.net->ns.inum;
}

/* Returns room for an event that is filled in as far as all points have it, or NULL. */
static __always_inline void *reserve(__u32 size, enum point point, __u32 id, __u64 at)
{
	if (!running)
		return NULL;

	struct event *event = bpf_ringbuf_reserve(&events, size, 0);

	if (event)
		*event = (struct event){ .at = at, .connection = id, .lost = *(volatile __u32 *)&lost, .point = point };
	else
		__sync_fetch_and_add(&lost, 1);
	return event;
}

/* Waking the reader would cost more than all else here. It comes by on a timer. */
static __always_inline void submit(void *event)
{
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}

static __always_inline bool before(__u32 a, __u32 b)
{
	return (__s32)(a - b) < 0;
}

static __always_inline __u32 *filter_of(const void *sk)
{
	return &filter[scatter(low_half(sk)) >> (32 - FILTER_BITS)];
}

static __always_inline struct connection *connection_of(const void *sk)
{
	__u64 address = (__u64)sk;

	return *filter_of(sk) ? bpf_map_lookup_elem(&connections, &address) : NULL;
}

static __always_inline struct connection *established(const void *sk)
{
	struct connection *c = connection_of(sk);

	return c && c->established ? c : NULL;
}

/* For a socket that is known to be TCP's. A kernel that has the cast lets the helper take no packet's socket. */
static __always_inline struct tcp_sock *tcp_of(struct sock *sk)
{
	if (can_cast)
		return bpf_rdonly_cast(sk, bpf_core_type_id_kernel(struct tcp_sock));
	return (void *)bpf_skc_to_tcp_sock(sk);
}

/* A FIN takes a sequence number, but is no byte of its stream. These leave it out. */

static __always_inline __u32 written(const struct connection *c, __u32 write_seq)
{
	barrier_var(write_seq); /* or the compiler loads both through one pointer, which the verifier refuses */
	return (c->shut ? c->send_end : write_seq) - c->send_origin;
}

static __always_inline __u32 stream_end(struct sock *sk, struct tcp_sock *tcp)
{
	return tcp->rcv_nxt - !!(sk->__sk_common.skc_flags & SOCK_DONE);
}

static __always_inline __u32 read_up_to(const struct connection *c, __u32 copied_seq)
{
	barrier_var(copied_seq);
	return before(c->arrived, copied_seq) ? c->arrived : copied_seq;
}
