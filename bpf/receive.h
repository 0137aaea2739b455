/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Notes when a packet enters this host, for driver_in. A tracepoint cannot tell a probe from other packets, so
 * it leaves the time of each in a table, and the program at tc ingress takes it from there.
 *
 * A packet enters when its driver hands it to the stack, which is before GRO, steering, generic XDP, taps and tc.
 * An earlier time is taken only if other software has run in between; see waiting_since() and rawlat_feed(). */
#pragma once

#include "address.h"
#include "hook.h"

#define NET_RX_SOFTIRQ 3

enum device_flag {
	DEVICE_WATCHED = 1,
	DEVICE_POLLED = 2, /* it is an adapter, and the programs that follow its polls are on */
	DEVICE_XDP = 4,    /* it runs a program before it hands a packet on */
	DEVICE_FEEDS = 8,  /* it is the other end of a veth that has a ring; listed under namespace 0 */
};

/* These put the enums into the object's BTF, from which the Go constants are made. */
enum device_table { DEVICE_PLACES = 4096, DEVICE_STRIDE = 613 };
const enum device_flag *unused_device_flag __attribute__((unused));
const enum device_table *unused_device_table __attribute__((unused));

/* The flags of each device. Two may share a place, which only has some packets noted in vain. */
volatile __u8 devices[DEVICE_PLACES];

static __always_inline __u8 flags_at(__u32 namespace, __u32 index)
{
	return devices[(namespace * DEVICE_STRIDE + index) % DEVICE_PLACES];
}

static __always_inline __u8 flags_of(struct net_device *device)
{
	return flags_at(device->nd_net.net->ns.inum, device->ifindex);
}

struct arrival {
	__u64 stamp;
	__u32 name;    /* of the packet; 0 once it has been taken */
	__u32 earlier; /* the cost of the programs that served it before the stamp's time, as a stamp of time 0 */
};

#define ARRIVAL_BITS 14

/* The packets between their driver and tc. It is not by CPU, because RPS moves them. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << ARRIVAL_BITS);
	__type(key, __u32);
	__type(value, struct arrival);
} arrivals SEC(".maps");

static __always_inline struct arrival *arrival_of(__u32 name)
{
	__u32 place = scatter(name) >> (32 - ARRIVAL_BITS);

	return bpf_map_lookup_elem(&arrivals, &place);
}

/* Returns a packet's entry, whose stamp is 0 if it has none. */
static __always_inline struct arrival take_arrival(__u32 name)
{
	struct arrival *arrival = arrival_of(name);

	if (!arrival || !name || arrival->name != name)
		return (struct arrival){};
	arrival->name = 0;
	return *arrival;
}

enum polling { NOT_POLLING, IN_SOFTIRQ, IN_THREAD };

/* What one CPU is doing about receiving. */
struct receiver {
	__u64 raised;      /* when the next softirq was asked for */
	__u64 asked;       /* when the poll that is running was, until it has handed a packet on */
	__u64 interrupted; /* the latest interrupt during that poll, which may have asked for the next */
	__u64 previous;    /* when that poll began, or handed its last packet on */
	struct cost cost;  /* of these programs, for the next packet */
	struct arrival current; /* of the packet that is on its way through generic XDP */
	__u32 polling;
	__u32 fed;    /* the name of the packet that is being put into a veth's ring */
	__u32 sender; /* the thread that last sent one of our packets */
	bool passed;  /* another softirq has run since the next was asked for */
	bool behind;  /* other software ran between the asking and the poll that is running */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct receiver);
} receivers SEC(".maps");

static __always_inline struct receiver *this_receiver(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&receivers, &only);
}

/* Threads for interrupts and polls */

#define PF_KTHREAD 0x00200000
#define THREADS 1024

struct woken {
	__u64 at;
	__u32 id;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, THREADS);
	__type(key, __u32);
	__type(value, struct woken);
} woken SEC(".maps");

static __always_inline struct woken *woken_of(__u32 id)
{
	__u32 place = id % THREADS;

	return bpf_map_lookup_elem(&woken, &place);
}

/* Returns when the running thread was woken, if it serves a device and has not been asked since. */
static __always_inline __u64 take_woken(void)
{
	__u32 id = bpf_get_current_pid_tgid();
	struct woken *thread = woken_of(id);

	if (!thread || !id || thread->id != id)
		return 0;
	thread->id = 0;
	return thread->at;
}

/* The kernel calls those threads irq/N-NAME and napi/NAME-N. */
SEC("tp_btf/sched_waking") int rawlat_waking(__u64 *args)
{
	struct task_struct *task = (void *)args[0];

	if (!(task->flags & PF_KTHREAD))
		return 0;

	bool interrupts = task->comm[0] == 'i' && task->comm[3] == '/';
	bool polls = task->comm[0] == 'n' && task->comm[4] == '/';
	struct woken *thread = interrupts || polls ? woken_of(task->pid) : NULL;

	if (thread)
		*thread = (struct woken){ bpf_ktime_get_ns(), task->pid };
	return 0;
}

/* Polls */

/* The program that stamps dev_out calls this. */
static __always_inline void note_sender(struct net_device *device)
{
	struct receiver *receiver = flags_of(device) & DEVICE_POLLED ? this_receiver() : NULL;

	if (receiver)
		receiver->sender = bpf_get_current_pid_tgid();
}

SEC("tp_btf/softirq_raise") int rawlat_raise(__u64 *args)
{
	if ((__u32)args[0] != NET_RX_SOFTIRQ)
		return 0;

	__u64 began = bpf_ktime_get_ns();
	struct receiver *receiver = this_receiver();

	if (receiver) {
		receiver->raised = began;
		receiver->passed = false;
		receiver->cost = (struct cost){};
		tally(&receiver->cost, began);
	}
	return 0;
}

SEC("tp_btf/softirq_entry") int rawlat_rx(__u64 *args)
{
	if ((__u32)args[0] != NET_RX_SOFTIRQ)
		return 0;

	__u64 began = bpf_ktime_get_ns();
	struct receiver *receiver = this_receiver();
	__u32 thread = bpf_get_current_pid_tgid(); /* 0 on an idle CPU */

	if (receiver) {
		/* The thread is ksoftirqd, or one that may have had softirqs off. Our own has them off only to send. */
		receiver->behind = receiver->passed || (thread && thread != receiver->sender);
		receiver->polling = IN_SOFTIRQ;
		receiver->asked = receiver->raised;
		receiver->raised = receiver->interrupted = 0;
		receiver->previous = began;
		tally(&receiver->cost, began);
	}
	return 0;
}

SEC("tp_btf/softirq_exit") int rawlat_rx_end(__u64 *args)
{
	struct receiver *receiver = this_receiver();

	if (!receiver)
		return 0;
	receiver->passed = true;
	if ((__u32)args[0] == NET_RX_SOFTIRQ)
		receiver->polling = NOT_POLLING;
	return 0;
}

/* An interrupt or a timer that comes during the softirq adds its poll to that one's list, and raises none. */
static __always_inline int note_interrupt(void)
{
	struct receiver *receiver = this_receiver();

	if (receiver && receiver->polling == IN_SOFTIRQ)
		receiver->interrupted = bpf_ktime_get_ns();
	return 0;
}

SEC("tp_btf/irq_handler_entry") int rawlat_irq(__u64 *args) { return note_interrupt(); }
SEC("tp_btf/hrtimer_expire_entry") int rawlat_timer(__u64 *args) { return note_interrupt(); }

/* This fires after each poll, which is where the next of the same softirq begins. */
SEC("tp_btf/napi_poll") int rawlat_poll(__u64 *args)
{
	struct receiver *receiver = this_receiver();

	if (!receiver)
		return 0;
	if (receiver->polling != IN_SOFTIRQ) {
		receiver->polling = NOT_POLLING;
		take_woken(); /* a thread that found nothing may poll again without sleeping */
		return 0;
	}
	receiver->asked = receiver->interrupted ?: receiver->asked;
	receiver->interrupted = 0;
	receiver->behind = true;
	receiver->previous = bpf_ktime_get_ns();
	return 0;
}

/* Returns since when an adapter's packet has been with software other than its driver, or 0 if it has not.
 *
 * An interrupt may be for a finished send, or left over from the last poll, with the packet coming later. So its time
 * is taken only where it has to be: the poll waited for a thread, or behind other software for longer than it then
 * took, or XDP ran in it. */
static __always_inline __u64 waiting_since(struct receiver *receiver, bool xdp, __u64 now)
{
	__u64 woken_at = take_woken(), asked = receiver->asked, previous = receiver->previous;

	receiver->asked = 0;
	receiver->previous = now;
	if (woken_at) {
		receiver->polling = receiver->polling ?: IN_THREAD;
		return woken_at;
	}
	if (!receiver->polling)
		return 0;
	if (xdp)
		return asked ?: previous;
	return asked && receiver->behind && previous - asked > now - previous ? asked : 0;
}

static __always_inline int hand_on(struct sk_buff *skb)
{
	__u8 flags = flags_of(skb->dev);

	if (!(flags & DEVICE_WATCHED))
		return 0;

	__u64 began = bpf_ktime_get_ns(), since = 0;
	struct arrival *arrival = arrival_of(low_half(skb));
	struct receiver *receiver = flags & DEVICE_POLLED ? this_receiver() : NULL;
	struct cost earlier = {}, later = {};

	if (!arrival)
		return 0;
	if (receiver) {
		since = waiting_since(receiver, flags & DEVICE_XDP, began);
		if (since)
			later = receiver->cost;
		else
			earlier = receiver->cost;
		receiver->cost = (struct cost){};
	}
	/* Nothing shows when a busy poll began, so there XDP's time cannot be told from the network's. */
	arrival->name = since || !(flags & DEVICE_XDP) ? low_half(skb) : 0;
	arrival->earlier = pack_stamp(0, earlier);
	tally(&later, began);
	arrival->stamp = pack_stamp(since ?: began, later);
	return 0;
}

/* A driver hands a packet on in one of these ways. A veth without a ring and loopback use the first. */
SEC("tp_btf/netif_rx") int rawlat_backlog(__u64 *args) { return hand_on((void *)args[0]); }
SEC("tp_btf/napi_gro_receive_entry") int rawlat_gro(__u64 *args) { return hand_on((void *)args[0]); }
SEC("tp_btf/napi_gro_frags_entry") int rawlat_frags(__u64 *args) { return hand_on((void *)args[0]); }
SEC("tp_btf/netif_receive_skb_entry") int rawlat_direct(__u64 *args) { return hand_on((void *)args[0]); }
SEC("tp_btf/netif_receive_skb_list_entry") int rawlat_list(__u64 *args) { return hand_on((void *)args[0]); }

/* Generic XDP may move a packet to another skb. It runs between this tracepoint and tc, one packet at a time. */
SEC("tp_btf/netif_receive_skb") int rawlat_core(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];
	struct receiver *receiver = flags_of(skb->dev) & DEVICE_WATCHED ? this_receiver() : NULL;

	if (receiver)
		receiver->current = take_arrival(low_half(skb));
	return 0;
}

static __always_inline struct arrival take_current(void)
{
	struct receiver *receiver = this_receiver();
	struct arrival arrival = {};

	if (receiver) {
		arrival = receiver->current;
		receiver->current.stamp = 0;
	}
	return arrival;
}

/* A veth with a ring. Its other end is on this kernel, so the moment when a packet is put into the ring can be seen,
 * and with it any wait for a timer or a thread. XDP copies the packet, so it goes by its headers. */

#define NAME_WORDS 15

/* As far as the sequence number of a probe or of TCP. Both ends of the veth have that much in one piece. */
static __always_inline __u32 name_length(__be16 protocol)
{
	return protocol == bpf_htons(ETH_P_IP) ? 40 : protocol == bpf_htons(ETH_P_IPV6) ? 4 * NAME_WORDS : 16;
}

static __always_inline __u32 name_of(const __u32 words[NAME_WORDS])
{
	__u32 name = 0;

#pragma unroll
	for (int i = 0; i < NAME_WORDS; i++) {
		name = scatter(name ^ words[i]);
		name ^= name >> 15;
	}
	return name;
}

static __always_inline struct arrival take_fed(struct __sk_buff *skb)
{
	__u32 words[NAME_WORDS] = {};

	if (bpf_skb_load_bytes(skb, ETH_HLEN, words, name_length(skb->protocol)))
		return (struct arrival){};
	return take_arrival(name_of(words));
}

SEC("tp_btf/net_dev_start_xmit") int rawlat_feed(__u64 *args)
{
	struct sk_buff *skb = (void *)args[0];

	if (!(flags_at(0, ((struct net_device *)args[1])->ifindex) & DEVICE_FEEDS))
		return 0;

	__u64 began = bpf_ktime_get_ns();
	__u32 words[NAME_WORDS] = {};
	__be16 protocol = 0;

	bpf_probe_read_kernel(&protocol, sizeof protocol, skb->data + 2 * ETH_ALEN);
	bpf_probe_read_kernel(words, name_length(protocol), skb->data + ETH_HLEN);

	__u32 name = name_of(words);
	struct arrival *arrival = arrival_of(name);
	struct receiver *receiver = this_receiver();

	if (arrival && receiver) {
		receiver->fed = name;
		*arrival = (struct arrival){ stamp(began), name };
	}
	return 0;
}

/* The sender stamps dev_out on the same tracepoint as rawlat_feed, perhaps after it. So the time is taken
 * again here, unless another CPU has had the packet already. The skb may be gone, and must not be read. */
SEC("tp_btf/net_dev_xmit") int rawlat_fed(__u64 *args)
{
	if (!(flags_at(0, ((struct net_device *)args[2])->ifindex) & DEVICE_FEEDS))
		return 0;

	__u64 began = bpf_ktime_get_ns();
	struct receiver *receiver = this_receiver();
	struct arrival *arrival = receiver ? arrival_of(receiver->fed) : NULL;

	if (arrival && arrival->name == receiver->fed) {
		arrival->earlier = (__u16)arrival->stamp;
		arrival->stamp = stamp(began);
	}
	return 0;
}
