// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Records what keeps the measuring threads and their packets from moving, for --explain. */
#include "kernel.h"
#include "packet.h"

#include <bpf/bpf_core_read.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum kind {
	KIND_TASK, KIND_THROTTLED, KIND_STOPPED, KIND_WAKE_UP, KIND_INTERRUPT, KIND_TIMER, KIND_SOFTIRQ,
	KIND_PAGE_FAULT, KIND_STEAL, KIND_RETRANSMISSION, KIND_DROP,
};

enum flag {
	FLAG_WOKEN = 1,      /* the wait began with a wake-up */
	FLAG_RECEIVING = 2,  /* the interrupt came while the CPU was receiving packets */
	FLAG_ENDED_LATE = 4, /* the thread was back some time before the wait's end */
	FLAG_NUMBERED = 8,   /* the dropped packet's sequence number could be read */
};

#define MAX_PAIRS 64
#define NO_PAIR 0xff
#define NAME_LEN 32

struct event {
	__u64 start, end;
	__u64 value; /* stolen time, a softirq's number, or a drop's reason */
	__u32 sequence;
	__u16 cpu;
	__u8 kind, pair, flags;
	__u8 name[NAME_LEN];
};

/* These put the types into the object's BTF, from which the Go ones are made. */
const enum kind *unused_kind __attribute__((unused));
const enum flag *unused_flag __attribute__((unused));
const struct event *unused_event __attribute__((unused));

struct settings {
	__u64 since; /* when the last hook went on: an older start was left over from earlier rounds */
	__u32 netns;
};

enum state { RUNNING, ASLEEP, STOPPED, THROTTLED, PREEMPTED, WOKEN };

/* A measuring thread. While it waits for its CPU, "name" is the task that has had that longest. */
struct thread {
	__u64 since, slice, longest;
	__u32 state, cpu, idle, pair;
	__u8 name[COMM_LEN];
	__u64 own_cache_lines[9];
};

struct cpu {
	__u64 interrupt_start, softirq_start;
	__u64 interrupt_end; /* or that of a softirq that followed it */
	__u64 tick, stolen;  /* at the latest timer interrupt */
	__u32 home;          /* 1 + the pair whose thread was last seen here */
	__u32 receiving;
};

#define MAP(name, kind, entries, key_type, value_type) \
	struct { \
		__uint(type, kind); \
		__uint(max_entries, entries); \
		__type(key, key_type); \
		__type(value, value_type); \
	} name SEC(".maps")

MAP(config, BPF_MAP_TYPE_ARRAY, 1, __u32, struct settings);
MAP(overflow, BPF_MAP_TYPE_ARRAY, 1, __u32, __u64);
MAP(cpus, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct cpu);
MAP(threads, BPF_MAP_TYPE_HASH, MAX_PAIRS, __u32, struct thread); /* by the kernel's thread id */
MAP(thread_ids, BPF_MAP_TYPE_ARRAY, MAX_PAIRS, __u32, __u32);     /* by pair */
/* The pair of a token, of two ports (the lower one first), or of a server's address and port. */
MAP(flows, BPF_MAP_TYPE_HASH, 4 * MAX_PAIRS, __u64, __u32);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 8 << 20);
} ring SEC(".maps");

static __always_inline void *only(void *map)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

/* Nobody waits on the ring: it is read between batches, so that no reader's wake-up disturbs one. */
static __always_inline void emit(struct event *event)
{
	struct settings *settings = only(&config);
	__u64 *lost;

	if (!settings || (event->start < settings->since && event->kind != KIND_DROP))
		return;
	event->cpu = bpf_get_smp_processor_id();
	if (bpf_ringbuf_output(&ring, event, sizeof *event, BPF_RB_NO_WAKEUP) && (lost = only(&overflow)))
		__sync_fetch_and_add(lost, 1);
}

static __always_inline struct thread *thread_of(__u32 id)
{
	return bpf_map_lookup_elem(&threads, &id);
}

/* home_thread returns the measuring thread that runs on this CPU or last did. */
static __always_inline struct thread *home_thread(struct cpu *cpu)
{
	__u32 pair = cpu->home - 1, *id = bpf_map_lookup_elem(&thread_ids, &pair);
	struct thread *thread = id ? thread_of(*id) : NULL;

	return thread && thread->cpu == bpf_get_smp_processor_id() ? thread : NULL;
}

/* A thread runs this itself, since in a PID namespace it does not know the kernel's id for it. */
SEC("raw_tp") int rawlat_enrol(__u64 *args)
{
	__u32 pair = args[0], id = bpf_get_current_pid_tgid();
	struct thread thread = { .pair = pair, .cpu = bpf_get_smp_processor_id() };

	return bpf_map_update_elem(&threads, &id, &thread, BPF_ANY) ||
	       bpf_map_update_elem(&thread_ids, &pair, &id, BPF_ANY);
}

/* The scheduler */

static __always_inline void end_wait(struct thread *thread, __u64 now, __u8 flags)
{
	struct event event = { .start = thread->since, .end = now, .pair = thread->pair };
	__u32 state = thread->state;

	thread->state = RUNNING;
	if (state == STOPPED) {
		event.kind = KIND_STOPPED;
	} else if (state == THROTTLED) {
		event.kind = KIND_THROTTLED;
	} else if (state == WOKEN && thread->idle) {
		event.kind = KIND_WAKE_UP;
	} else if (state >= PREEMPTED && !thread->idle) {
		event.kind = KIND_TASK;
		__builtin_memcpy(event.name, thread->name, COMM_LEN);
	} else {
		return;
	}
	event.flags = flags | (state == WOKEN ? FLAG_WOKEN : 0);
	emit(&event);
}

static __always_inline void begin_wait(struct thread *thread, enum state state, __u64 now)
{
	thread->since = thread->slice = now;
	thread->longest = 0;
	thread->state = state;
}

static __always_inline void name_after(struct thread *thread, struct task_struct *task)
{
	thread->idle = !task->pid;
	if (task->pid)
		bpf_core_read(thread->name, COMM_LEN, &task->comm);
}

/* end_slice notes that a task has had a thread's CPU until now. */
static __always_inline void end_slice(struct thread *thread, struct task_struct *task, __u64 now)
{
	if (now - thread->slice > thread->longest) {
		thread->longest = now - thread->slice;
		name_after(thread, task);
	}
	thread->slice = now;
}

/* running returns the measuring thread that is running here, if any. Some switches to one
 * never reach the program, so a wait may end here, too late; the analysis cuts it short. */
static __always_inline struct thread *running(struct cpu *cpu)
{
	struct thread *thread = thread_of(bpf_get_current_pid_tgid());

	if (!thread)
		return NULL;
	if (thread->state != RUNNING)
		end_wait(thread, bpf_ktime_get_ns(), FLAG_ENDED_LATE);
	thread->cpu = bpf_get_smp_processor_id();
	cpu->home = thread->pair + 1;
	return thread;
}

/* Newer kernels throttle each task on its way back to user space, and older ones a whole group at once. */
static __always_inline bool is_throttled(struct task_struct *task)
{
	if (bpf_core_field_exists(task->throttled))
		return task->throttled;
	if (bpf_core_field_exists(task->se.cfs_rq) && bpf_core_field_exists(((struct cfs_rq *)0)->throttle_count))
		return task->se.cfs_rq->throttle_count > 0;
	return false;
}

#define TASK_HALTED (0x4 | 0x8 | 0x8000) /* by a signal, a debugger or the freezer */

SEC("tp_btf/sched_switch") int rawlat_switch(__u64 *args)
{
	struct task_struct *prev = (void *)args[1], *next = (void *)args[2];
	struct cpu *cpu = only(&cpus);

	if (!cpu)
		return 0;

	struct thread *waiting = home_thread(cpu), *leaving = running(cpu);

	if (waiting && waiting->state >= PREEMPTED)
		end_slice(waiting, prev, bpf_ktime_get_ns());

	struct thread *coming = thread_of(next->pid);

	if (coming) {
		if (!coming->longest)
			name_after(coming, prev);
		end_wait(coming, bpf_ktime_get_ns(), 0);
		coming->cpu = bpf_get_smp_processor_id();
		if (!leaving)
			cpu->home = coming->pair + 1;
	}
	if (!leaving)
		return 0;

	__u64 now = bpf_ktime_get_ns();

	if (!(bool)args[0] && prev->__state)
		begin_wait(leaving, prev->__state & TASK_HALTED ? STOPPED : ASLEEP, now);
	else
		begin_wait(leaving, is_throttled(prev) ? THROTTLED : PREEMPTED, now);
	name_after(leaving, next);
	return 0;
}

SEC("tp_btf/sched_waking") int rawlat_waking(__u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct thread *thread = thread_of(task->pid);

	if (!thread || (thread->state != ASLEEP && thread->state != STOPPED))
		return 0;

	__u64 now = bpf_ktime_get_ns();

	if (thread->state == STOPPED)
		end_wait(thread, now, 0);
	begin_wait(thread, is_throttled(task) ? THROTTLED : WOKEN, now);
	return 0;
}

/* Interrupts */

/* held_up returns the pair whose thread is running here, or is waiting for this idle CPU to run it. */
static __always_inline __u32 held_up(struct cpu *cpu)
{
	struct thread *thread = running(cpu);

	if (thread)
		return thread->pair;
	if ((__u32)bpf_get_current_pid_tgid())
		return NO_PAIR;
	thread = home_thread(cpu);
	return thread && thread->state == WOKEN ? thread->pair : NO_PAIR;
}

/* Every wake-up from idle takes an IPI, so those are timed only where they interrupt something. */
static __always_inline int begin_interrupt(bool even_if_idle)
{
	struct cpu *cpu = only(&cpus);

	if (!cpu)
		return 0;
	if (cpu->receiving || running(cpu) || (even_if_idle && cpu->home))
		cpu->interrupt_start = bpf_ktime_get_ns();
	else
		cpu->interrupt_start = 0;
	return 0;
}

#define LEAST_STEAL 20000 /* ns */

/* The tick adds to a CPU's stolen time, so that is known only from one tick to the next. */
static __always_inline void note_steal(struct cpu *cpu, __u64 now)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct thread *thread = home_thread(cpu);

	if (!thread || !bpf_core_field_exists(task->se.cfs_rq) || !bpf_core_field_exists(((struct cfs_rq *)0)->rq) ||
	    !bpf_core_field_exists(((struct rq *)0)->prev_steal_time))
		return;

	__u64 stolen = BPF_CORE_READ(task, se.cfs_rq, rq, prev_steal_time);

	if (cpu->stolen && stolen > cpu->stolen + LEAST_STEAL) {
		struct event event = { cpu->tick, now, stolen - cpu->stolen, .kind = KIND_STEAL, .pair = thread->pair };

		emit(&event);
	}
	/* Not every timer interrupt is a tick, and the slowest tick comes every 10 ms. */
	if (stolen != cpu->stolen || now - cpu->tick > 10000000)
		cpu->tick = now;
	cpu->stolen = stolen;
}

static __always_inline int end_interrupt(enum kind kind, const char *name, bool may_be_tick)
{
	struct cpu *cpu = only(&cpus);

	if (!cpu || !cpu->interrupt_start)
		return 0;

	struct event event = { cpu->interrupt_start, bpf_ktime_get_ns(), .kind = kind, .pair = held_up(cpu) };

	cpu->interrupt_start = 0;
	cpu->interrupt_end = event.end;
	if (may_be_tick)
		note_steal(cpu, event.end);
	if (event.pair == NO_PAIR && !cpu->receiving)
		return 0;
	event.flags = cpu->receiving ? FLAG_RECEIVING : 0;
	if (name)
		bpf_probe_read_kernel_str(event.name, NAME_LEN, name);
	emit(&event);
	return 0;
}

/* On arm64 the timer is a handler like any other. */
SEC("tp_btf/irq_handler_entry") int rawlat_irq(__u64 *args) { return begin_interrupt(true); }
SEC("tp_btf/irq_handler_exit") int rawlat_irq_end(__u64 *args)
{
	return end_interrupt(KIND_INTERRUPT, ((struct irqaction *)args[1])->name, true);
}

SEC("tp_btf/local_timer_entry") int rawlat_timer(__u64 *args) { return begin_interrupt(true); }
SEC("tp_btf/local_timer_exit") int rawlat_timer_end(__u64 *args) { return end_interrupt(KIND_TIMER, NULL, true); }

#define VECTOR(tracepoint, program, label) \
	SEC("tp_btf/" tracepoint "_entry") int program(__u64 *args) { return begin_interrupt(false); } \
	SEC("tp_btf/" tracepoint "_exit") int program##_end(__u64 *args) \
	{ return end_interrupt(KIND_INTERRUPT, label, false); }

VECTOR("reschedule", rawlat_resched, "reschedule IPI")
VECTOR("call_function", rawlat_call, "function call IPI")
VECTOR("call_function_single", rawlat_call1, "function call IPI")
VECTOR("irq_work", rawlat_work, "IRQ work")

SEC("tp_btf/nmi_handler") int rawlat_nmi(__u64 *args)
{
	struct thread *thread = thread_of(bpf_get_current_pid_tgid());

	if (thread) {
		__u64 now = bpf_ktime_get_ns();
		struct event event = { now - args[1], now, .kind = KIND_INTERRUPT, .pair = thread->pair, .name = "NMI" };

		emit(&event);
	}
	return 0;
}

#define NET_TX 2
#define NET_RX 3
#define RAISED_WITHIN 20000 /* ns from an interrupt to the softirq that it raised */

SEC("tp_btf/softirq_entry") int rawlat_softirq(__u64 *args)
{
	struct cpu *cpu = only(&cpus);
	bool network = args[0] == NET_RX || args[0] == NET_TX;

	if (!cpu)
		return 0;
	cpu->receiving = args[0] == NET_RX;
	cpu->softirq_start = 0;
	/* A network softirq that no interrupt raised is a send's own work. This is on every probe's path. */
	if (!cpu->home || (network && !cpu->interrupt_end))
		return 0;

	__u64 now = bpf_ktime_get_ns();

	if (now - cpu->interrupt_end > RAISED_WITHIN)
		cpu->interrupt_end = 0;
	if (!network || cpu->interrupt_end)
		cpu->softirq_start = now;
	return 0;
}

SEC("tp_btf/softirq_exit") int rawlat_softirq_end(__u64 *args)
{
	struct cpu *cpu = only(&cpus);

	if (!cpu)
		return 0;
	cpu->receiving = false;
	if (!cpu->softirq_start)
		return 0;

	struct event event = {
		cpu->softirq_start, bpf_ktime_get_ns(), args[0], .kind = KIND_SOFTIRQ, .pair = held_up(cpu),
	};

	cpu->softirq_start = 0;
	/* One softirq may raise the next, but a chain of NET_RX would be the probes themselves. */
	cpu->interrupt_end = cpu->interrupt_end && args[0] != NET_RX ? event.end : 0;
	if (event.pair != NO_PAIR)
		emit(&event);
	return 0;
}

SEC("tp_btf/page_fault_user") int rawlat_fault(__u64 *args)
{
	struct thread *thread = thread_of(bpf_get_current_pid_tgid());

	if (thread) {
		__u64 now = bpf_ktime_get_ns();
		struct event event = { now, now, .kind = KIND_PAGE_FAULT, .pair = thread->pair };

		emit(&event);
	}
	return 0;
}

/* Packets */

static __always_inline __u32 *flow_of(__u64 key)
{
	return bpf_map_lookup_elem(&flows, &key);
}

static __always_inline __u32 *flow_of_ports(__u32 a, __u32 b)
{
	return flow_of(a < b ? a << 16 | b : b << 16 | a);
}

static __always_inline __u32 *flow_of_server(__be32 address, __be16 port)
{
	return flow_of((__u64)bpf_ntohl(address) << 32 | bpf_ntohs(port));
}

/* Hosts made of namespaces share these hooks, and each must report only its own packets. */
static __always_inline bool is_this_host(struct net *net)
{
	struct settings *settings = only(&config);

	return settings && BPF_CORE_READ(net, ns.inum) == settings->netns;
}

SEC("tp_btf/tcp_retransmit_skb") int rawlat_resend(__u64 *args)
{
	struct sock *sk = (void *)args[0];
	__be16 port = sk->__sk_common.skc_dport;
	__u32 *pair = flow_of_ports(sk->__sk_common.skc_num, bpf_ntohs(port));

	/* A handshake is known by its server alone. Other connections to that server, such as a load's, are not its own. */
	if (!pair && sk->__sk_common.skc_state != BPF_TCP_SYN_SENT)
		return 0;
	if (!pair)
		pair = flow_of_server(sk->__sk_common.skc_daddr, port);
	if (!pair) /* an IPv6 socket has a placeholder there */
		pair = flow_of_server(bpf_htonl(0x7f000006), port);
	if (pair && is_this_host(BPF_CORE_READ(sk, __sk_common.skc_net.net))) {
		__u64 now = bpf_ktime_get_ns();
		struct event event = { now, now, .kind = KIND_RETRANSMISSION, .pair = *pair };

		emit(&event);
	}
	return 0;
}

/* The start of every message; see probe.PutHeader. */
struct header {
	__u64 token;
	__u32 sequence, kind;
};

static __always_inline __u32 *flow_of_header(struct sk_buff *skb, __u32 offset, struct event *event)
{
	struct header header = {};

	if (offset + sizeof header > skb->tail || bpf_probe_read_kernel(&header, sizeof header, skb->head + offset))
		return NULL;

	__u32 *pair = flow_of(header.token);

	if (pair) {
		event->sequence = header.sequence;
		event->flags = FLAG_NUMBERED;
	}
	return pair;
}

/* Only the linear part of a packet can be read here. Where that lacks the message, the ports must tell. */
static __always_inline __u32 *flow_of_packet(struct sk_buff *skb, struct event *event)
{
	__u32 at = skb->network_header, length, *pair;
	__be32 source, destination;
	__u8 protocol;
	struct tcphdr tcp = {};

	if (skb->protocol == bpf_htons(ETH_P_PROBE))
		return flow_of_header(skb, at, event);
	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		struct iphdr ip = {};

		if (bpf_probe_read_kernel(&ip, sizeof ip, skb->head + at) || ip.frag_off & bpf_htons(0x1fff))
			return NULL;
		at += ip.ihl * 4, length = bpf_ntohs(ip.tot_len) - ip.ihl * 4;
		protocol = ip.protocol, source = ip.saddr, destination = ip.daddr;
	} else if (skb->protocol == bpf_htons(ETH_P_IPV6)) {
		struct ipv6hdr ip = {};

		if (bpf_probe_read_kernel(&ip, sizeof ip, skb->head + at))
			return NULL;
		at += sizeof ip, length = bpf_ntohs(ip.payload_len);
		protocol = ip.nexthdr, source = ip.saddr.in6_u.u6_addr32[3], destination = ip.daddr.in6_u.u6_addr32[3];
	} else {
		return NULL;
	}
	if (protocol == IPPROTO_UDP && at + UDP_HLEN + sizeof(struct header) <= skb->tail)
		return flow_of_header(skb, at + UDP_HLEN, event);
	/* UDP has its ports where TCP has. */
	if ((protocol != IPPROTO_UDP && protocol != IPPROTO_TCP) || bpf_probe_read_kernel(&tcp, sizeof tcp, skb->head + at))
		return NULL;
	if (protocol == IPPROTO_TCP && tcp.syn)
		return (pair = flow_of_server(destination, tcp.dest)) ? pair : flow_of_server(source, tcp.source);
	if (protocol == IPPROTO_TCP && length <= tcp.doff * 4)
		return NULL;
	return flow_of_ports(bpf_ntohs(tcp.source), bpf_ntohs(tcp.dest));
}

SEC("tp_btf/kfree_skb") int rawlat_drop(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];
	struct event event = { .value = (__u32)args[2], .kind = KIND_DROP };
	__u32 *pair = flow_of_packet(skb, &event);

	if (!pair)
		return 0;

	/* Near a socket "dev" is empty, or holds something else. */
	struct net_device *device = BPF_CORE_READ(skb, dev);
	struct net *net = BPF_CORE_READ(device, nd_net.net);

	if (!BPF_CORE_READ(net, ns.inum)) {
		device = BPF_CORE_READ((struct dst_entry *)(skb->_skb_refdst & ~1UL), dev);
		net = device ? BPF_CORE_READ(device, nd_net.net) : BPF_CORE_READ(skb, sk, __sk_common.skc_net.net);
	}
	if (!is_this_host(net))
		return 0;
	if (device)
		bpf_core_read_str(event.name, sizeof device->name, &device->name);
	event.start = event.end = bpf_ktime_get_ns();
	event.pair = *pair;
	emit(&event);
	return 0;
}
