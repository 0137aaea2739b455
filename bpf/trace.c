// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reports how far the two streams of chosen TCP connections have come at each point of a host.
 * It reads packets' headers and sockets' counters, and never a byte of a connection's payload.
 *
 * Every hook is a tracepoint or a function's entry. Unlike tc, those also see the interfaces of
 * containers, and ones that are made while the trace runs. No hook goes by a packet's addresses:
 * one that leaves still has its socket, and trace/segments.h finds one that arrives. */
#include "trace/calls.h"
#include "trace/devices.h"
#include "trace/life.h"
#include "trace/socket.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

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
