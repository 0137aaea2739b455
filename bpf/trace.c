// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reports how far the two streams of chosen TCP connections have come at each point of a host.
 * It reads packets' headers and sockets' counters, and never a byte of a connection's payload.
 *
 * Every hook is a tracepoint or a function's entry. Unlike tc, those also see the interfaces of
 * containers, and ones that are made while the trace runs. No hook goes by a packet's addresses:
 * one that leaves still has its socket, and segments.h finds one that arrives. */
#include "receive.h"
#include "segments.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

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

/* Inside namespaces, user space has no other way to learn the kernel's own clock and its own process id. */
SEC("raw_tp/clock") int read_clock(void *unused)
{
	clock = bpf_ktime_get_ns();
	matters[own_namespace % NAMESPACES] = true;
	if (!began)
		began = clock;
	tracer = bpf_get_current_pid_tgid() >> 32;
	return 0;
}

/* Timing every run would cost a third as much again. The period shares no factor with the events of a turn. */
#define TIMED_AT_FIRST 16
#define TIMED_ONE_IN 31
/* A run that takes longer has met an interrupt. */
#define LONGEST_RUN 5000

static __always_inline void time_run(enum point point, __u64 start)
{
	__u32 key = point;

	bpf_ktime_get_ns(); /* stands for the halves of the first and the last reading that lie outside the two */

	__u64 took = bpf_ktime_get_ns() - start;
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

/* Calls. */

static __always_inline struct call this_call(void)
{
	__u64 now = bpf_ktime_get_ns();
	struct task_struct *task = (void *)bpf_get_current_task_btf();

	return (struct call){ now, task->pid, task->nvcsw };
}

static __always_inline void report_call(struct connection *c, enum point point, struct call call, __u32 write_seq, __u8 signs)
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

static __always_inline void report_read(struct connection *c, struct call call, __u32 write_seq, __u32 copied_seq, __u8 signs)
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

static __always_inline int report_send(struct connection *c, struct call call, __u32 write_seq, __u32 copied_seq, bool unacknowledged)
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

/* Arrivals. */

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

	if (before(tcp->rcv_wup + tcp->rcv_wnd, end + tcp->advmss))
		signs |= WINDOW_FULL;
	if (c->delayed_ack_at > c->arrived_at && now - c->delayed_ack_at < 2 * round_trip + MILLISECOND)
		signs |= AFTER_DELAYED_ACK;
	return signs;
}

struct queued {
	__u32 end, acknowledged; /* sequence numbers */
	__u64 at;
	bool unseen; /* no hook saw it happen, so the arrival of the last segment stands for its time */
};

/* Reports that more bytes are on a socket. */
static __always_inline void report_arrival(struct connection *c, struct sock *sk, struct tcp_sock *tcp, struct queued queued)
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

/* The life of a connection. */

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

/* Devices. */

/* A veth whose other end has DEVICE_FEEDS. */
enum own_device_flag { DEVICE_FED = 16 };
const enum own_device_flag *unused_own_device_flag __attribute__((unused));

static __always_inline struct arrival take_by_headers(struct sk_buff *skb)
{
	__u32 words[NAME_WORDS] = {};

	bpf_probe_read_kernel(words, name_length(skb->protocol), skb->data);
	return take_arrival(name_of(words));
}

/* GRO changes the headers of what it merges, so from here on the packet goes by its address. */
SEC("tp_btf/napi_gro_receive_entry") int on_fed(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];
	struct arrival *arrival = flags_of(skb->dev) & DEVICE_FED ? arrival_of(low_half(skb)) : NULL;

	if (arrival)
		*arrival = (struct arrival){ take_by_headers(skb).stamp, low_half(skb) };
	return 0;
}

/* Returns when a packet entered the host, if the programs of receive.h follow its device, or else 0. */
static __always_inline __u64 time_at_edge(struct sk_buff *skb, __u64 now)
{
	__u8 flags = flags_of(skb->dev);
	__u64 word = flags & (DEVICE_WATCHED | DEVICE_FED) ? take_arrival(low_half(skb)).stamp : 0;

	if (!word && flags & DEVICE_FED)
		word = take_by_headers(skb).stamp;
	if (!word)
		return 0;
	return now - ((now - (word >> (64 - STAMP_TIME_BITS))) & ((1ull << STAMP_TIME_BITS) - 1));
}

SEC("tp_btf/netif_receive_skb") int on_receive(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];
	struct journey *journey = this_journey();
	__u32 namespace = skb->dev->nd_net.net->ns.inum;
	struct tcp_start tcp = {};

	if (!journey)
		return 0;

	bool local = journey->packet == low_half(skb);
	__u32 hops = local ? journey->hops++ : 0;

	journey->namespace = namespace;
	if (!matters[namespace % NAMESPACES] && !all_matter)
		return 0;

	__u64 now = bpf_ktime_get_ns(), at_edge = time_at_edge(skb, now);
	__s64 length = parse_segment(skb, &tcp);

	if (length <= 0)
		return 0;
	keep_segment((struct segment){
		.at = at_edge ?: now, .at_edge = at_edge,
		.sequence = bpf_ntohl(tcp.sequence), .acknowledged = bpf_ntohl(tcp.acknowledged), .length = length,
		.namespace = namespace, .device = skb->dev->ifindex, .hops = hops, .local = local,
	});
	if ((__u32)(now >> 6) % TIMED_ONE_IN == 0)
		time_run(DEV_IN, now);
	return 0;
}

/* How far a packet that waited in a queue may be behind its socket's counters. */
#define MOST_BEHIND (1 << 22)

/* Reads a socket's own TCP header at an offset of a packet, and returns the length of its payload. It returns -1
 * for whatever else lies there, such as a tunnel's header or ciphertext. */
static __always_inline __s64 own_header(struct sk_buff *skb, __u16 offset, struct tcp_sock *tcp, struct tcp_start *header)
{
	struct cursor c = { skb->data, skb->len - skb->data_len, skb->len };

	skip(&c, skb->head + offset - skb->data);
	if (!peek(&c, header, sizeof *header) || (header->flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK)
		return -1;
	if (tcp->write_seq - bpf_ntohl(header->sequence) > tcp->write_seq - tcp->snd_una + MOST_BEHIND ||
	    tcp->rcv_nxt - bpf_ntohl(header->acknowledged) > MOST_BEHIND)
		return -1;
	return c.length - header_length(header);
}

/* What may have held a segment back, and what may hold the next one. */
static __always_inline __u8 signs_of_departure(struct sock *sk, struct tcp_sock *tcp, __u32 start, __u32 length)
{
	/* TCP would rather wait than send into the last third of the window. */
	__u32 least_room = tcp->snd_wnd / 3 > tcp->mss_cache ? tcp->snd_wnd / 3 : tcp->mss_cache;
	__u32 smoothed = tcp->srtt_us >> 3, shortest = tcp->rtt_min.s[0].v;
	bool all_acknowledged = start == tcp->snd_una;
	__u8 signs = 0;

	if (all_acknowledged && length < tcp->mss_cache && !(BPF_CORE_READ_BITFIELD(tcp, nonagle) & NAGLE_OFF_OR_CORKED))
		signs |= NAGLE;
	if (all_acknowledged || smoothed <= shortest + shortest / 2)
		signs |= NO_BACKLOG;
	if (before(tcp->snd_una + tcp->snd_wnd, start + length + least_room))
		signs |= WINDOW_FULL;
	if (sk->sk_wmem_queued >= sk->sk_sndbuf)
		signs |= BUFFER_FULL;
	return signs;
}

/* Linux delays an ACK for 40 ms or more, and by its timer's coarseness for somewhat less. */
#define DELAYED_ACK (20 * MILLISECOND)

SEC("tp_btf/net_dev_start_xmit") int on_transmit(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];
	struct sock *sk = skb->sk;
	struct journey *journey = this_journey();

	/* A packet keeps its socket as it crosses to another namespace. */
	if (!sk || !journey || skb->dev->nd_net.net->ns.inum != namespace_of(sk))
		return 0;
	journey->packet = low_half(skb);
	journey->hops = 0;

	struct connection *c = established(sk);

	if (!c)
		return 0;

	__u64 now = bpf_ktime_get_ns();
	struct tcp_sock *tcp = tcp_of(sk);
	struct tcp_start header = {};

	if (!tcp)
		return 0;

	__s64 length = own_header(skb, skb->transport_header, tcp, &header);

	if (length < 0)
		length = own_header(skb, skb->inner_transport_header, tcp, &header);
	if (length < 0)
		return 0;

	__u32 start = bpf_ntohl(header.sequence), acknowledged = bpf_ntohl(header.acknowledged);

	if (!length && before(c->acknowledged, acknowledged) && now - c->arrived_at > DELAYED_ACK)
		c->delayed_ack_at = now;
	c->acknowledged = acknowledged;

	struct event *event = length ? reserve(sizeof *event, DEV_OUT, c->id, now) : NULL;

	if (!event)
		return 0;
	event->sent = start - c->send_origin;
	event->received = acknowledged - c->receive_origin;
	event->length = length;
	event->device = skb->dev->ifindex;
	event->signs = signs_of_departure(sk, tcp, start, length);
	submit(event);
	return finish(c, DEV_OUT, now);
}
