// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Steers the frames of one flow into its AF_XDP socket, for the layer afxdp. Every other packet goes on as it came. */
#include "packet.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The process shares this with the program. */
struct flow {
	__u64 token;
	__u32 stamping; /* put the time in the place of a frame's token, which is otherwise 0 */
	__u32 queue;    /* by which the flow's latest frame came in */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct flow);
} shared SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} socket SEC(".maps");

struct frame {
	struct ethhdr ethernet;
	__u64 token;
} __attribute__((packed));

SEC("xdp") int rawlat_steer(struct xdp_md *packet)
{
	struct frame *frame = (void *)(long)packet->data;
	__u32 only = 0;

	if ((void *)(frame + 1) > (void *)(long)packet->data_end || frame->ethernet.h_proto != bpf_htons(ETH_P_PROBE))
		return XDP_PASS;

	struct flow *flow = bpf_map_lookup_elem(&shared, &only);

	if (!flow || frame->token != flow->token)
		return XDP_PASS;
	frame->token = flow->stamping ? bpf_ktime_get_ns() : 0;
	if (flow->queue != packet->rx_queue_index)
		flow->queue = packet->rx_queue_index;
	/* The kernel drops the frame if the socket is bound to another queue. */
	return bpf_redirect_map(&socket, only, XDP_DROP);
}
