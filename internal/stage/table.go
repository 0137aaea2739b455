package stage

import "strings"

// Name is that of a stage. Besides these, a BPF program is "bpf NAME" and a module "module NAME",
// where no stage of the table is theirs.
type Name string

// The stages, in the order in which a message meets them.
const (
	Program   Name = "program" // userspace itself
	Syscall   Name = "syscall"
	Socket    Name = "socket"
	Security  Name = "security"
	Copy      Name = "copy"
	Memory    Name = "memory"
	TCP       Name = "tcp"
	UDP       Name = "udp"
	Packet    Name = "packet" // the socket of a layer of raw frames
	RDMA      Name = "rdma"
	IP        Name = "ip"
	Route     Name = "route"
	Netfilter Name = "netfilter"
	Conntrack Name = "conntrack"
	XFRM      Name = "xfrm"
	Tunnel    Name = "tunnel"
	Neighbour Name = "neighbour"
	Bridge    Name = "bridge"
	TC        Name = "tc"
	Qdisc     Name = "qdisc"
	Tap       Name = "tap"
	Device    Name = "device"
	XDP       Name = "xdp"
	Driver    Name = "driver"
	Softirq   Name = "softirq"
	Interrupt Name = "interrupt"
	Scheduler Name = "scheduler" // also a thread's wait for a CPU
	Waiting   Name = "waiting"   // a packet's time in which no CPU worked on it
	Other     Name = "other"
	Unsampled Name = "unsampled" // a segment so short, for the length of the run, that no sample fell in it
)

// Order lists the stages for a report.
var Order = [...]Name{
	Program, Syscall, Socket, Security, Copy, Memory, TCP, UDP, Packet, RDMA, IP, Route, Netfilter, Conntrack, XFRM,
	Tunnel, Neighbour, Bridge, TC, Qdisc, Tap, Device, XDP, Driver, Softirq, Interrupt, Scheduler, Waiting, Other,
	Unsampled,
}

// Three names of the table are no stages.
const (
	helper Name = "(helper)" // works for whatever called it
	hook   Name = "(hook)"   // rawlat's own stamping, which no figure holds
	// dispatch leads to tc's filters. It is TC in a host that has some, and else a part of rawlat's hooks.
	dispatch Name = "(dispatch)"
)

// row gives a stage to some functions. They are patterns, in which one * stands for anything. A
// function is matched without its leading underscores and the compiler's suffixes, and then by its module.
type row struct {
	stage Name
	// callees is the stage of the unknown functions that these call, where it is not their own.
	callees   Name
	functions string
}

// table is all that is known of which function belongs to which stage. The first row that matches holds.
var table = [...]row{
	{stage: hook, functions: `traceiter_* bpf_trace_* bpf_prog_enter* bpf_prog_exit* bpf_prog_run_clear_cb
		skb_tstamp_tx skb_complete_tx_timestamp sock_queue_err_skb sock_recv_errqueue sock_dequeue_err_skb
		ip_recv_error ipv6_recv_error sock_recv_timestamp`},
	{stage: dispatch, callees: TC, functions: `tc_run tcx_run tcf_classify cls_bpf_classify sch_handle_*`},
	// Later rows would take these by their prefixes.
	{stage: helper, functions: `raw_spin_* raw_read_* raw_write_* raw_callee_save_* nf_ip_checksum nf_ip6_checksum
		nf_checksum nf_reset_ct rt_spin_* rt_mutex_*`},

	{stage: Conntrack, functions: `nf_conntrack* nf_ct_* nf_confirm nf_nat* nf_defrag* nft_ct* nft_nat* nft_masq*
		nft_chain_nat ipv4_conntrack_* ipv6_conntrack_* ipv4_confirm ipv6_confirm ipv6_defrag *_conntrack_raw
		resolve_normal_ct init_conntrack tcp_in_window tcp_new tcp_error udp_error *_manip_pkt`},
	{stage: Netfilter, functions: `nf_* nft_* ipt_* ip6t_* iptable_* ip6table_* ip_tables ip6_tables x_tables xt_*
		ebt_* ebtable* ip_set ip_set_* ip_vs* br_nf_* br_netfilter br_validate_ipv* ip_sabotage_in *_mt *_tg`},
	{stage: XFRM, functions: `xfrm* esp_* esp4* esp6* ah_* ah4* ah6* ipcomp* security_xfrm_* selinux_xfrm_*`},
	{stage: Tunnel, functions: `vxlan* geneve* udp_tunnel* ip_tunnel* iptunnel_* ip6_tnl* ip6_tunnel ip6_udp_tunnel
		ipip* gre* ipgre* ip_gre ip6gre* ip6_gre wg_* wireguard tun tun_* fou fou_* l2tp* ovpn*`},
	{stage: Bridge, functions: `br_* bridge fdb_* nbp_* ovs_* openvswitch macvlan* ipvlan*`},
	{stage: XDP, functions: `xdp_* *_xdp *_xdp_generic generic_xdp_tx bpf_xdp_* xsk_* veth_xdp_rcv_*`},
	{stage: TC, functions: `tcf_* tc_classify cls_* act_* u32_classify fl_classify mall_classify skb_do_redirect`},
	{stage: Device, callees: Other, functions: `qdisc_pkt_len* *_gro_receive *_gro_complete`},
	{stage: Qdisc, functions: `qdisc_* sch_* dev_qdisc_enqueue dev_xmit_skb pfifo_* bfifo_* fq_* codel_* htb_* hfsc_*
		tbf_* netem_* cake_* sfq_* prio_* mqprio_* taprio_* etf_* net_tx_action netif_schedule*`},
	{stage: Tap, functions: `dev_queue_xmit_nit packet_rcv tpacket_rcv packet_rcv_*`},
	{stage: Packet, functions: `packet_* tpacket_* prb_* af_packet`},
	{stage: RDMA, functions: `rxe_* rdma_* ib_* siw* uverbs_*`},

	{stage: Security, functions: `security_* selinux_* apparmor_* aa_* smack_* tomoyo_* bpf_lsm_* avc_* audit_*
		secure_computing seccomp_*`},
	{stage: Copy, functions: `copy_to_iter copy_from_iter* copy_page_to_iter copy_page_from_iter csum_and_copy_*
		skb_copy_datagram* skb_copy_and_csum_datagram* skb_datagram_iter skb_do_copy_data_nocache ip_generic_getfrag`},
	{stage: Memory, functions: `alloc_skb* napi_alloc_skb netdev_alloc_skb build_skb* napi_build_skb kfree_skb*
		consume_skb consume_stateless_skb napi_consume_skb sk_skb_reason_drop skb_release_* skb_free_head
		skb_attempt_defer_free skb_defer_free_flush skb_page_frag_refill sk_page_frag_refill sk_mem_*
		mem_cgroup_*_skmem asm_exc_page_fault exc_page_fault`},

	{stage: TCP, functions: `tcp* inet_csk_* inet_ehash* inet_lookup* inet6_lookup* inet_hash* inet6_hash*
		inet_unhash inet_stream_connect inet_twsk_* inet_reqsk_* reqsk_* sk_stream_* secure_tcp* bbr_* cubictcp_*
		dctcp_* mptcp_*`},
	{stage: UDP, functions: `udp* skb_recv_udp skb_consume_udp`},
	{stage: Route, functions: `ip_route_* ip6_route_* ip6_pol_route* ip6_dst_* ip6_sk_dst_* fib_* fib4_* fib6_* rt_*
		rt6_* ipv4_dst_check sk_dst_check dst_* ipv4_mtu ip6_mtu inet_addr_type* ip_mkroute_* mkroute_*`},
	{stage: Neighbour, functions: `neigh_* arp_* ndisc_* ip_neigh_* eth_header eth_header_cache`},
	{stage: IP, functions: `ip_* ip4_* ip6_* ipv4_* ipv6* raw_* raw6_* rawv6_* icmp* ping_* inet_gso_*`},

	{stage: Driver, functions: `veth* loopback_* virtnet_* virtqueue_* netkit_* bond_* bonding vlan_dev_* 8021q`},
	{stage: Device, callees: Driver, functions: `dev_hard_start_xmit netdev_start_xmit xmit_one`},
	{stage: Softirq, callees: Driver, functions: `napi_poll napi_threaded_poll* napi_busy_loop busy_poll_stop`},
	{stage: Softirq, callees: Other, functions: `handle_softirqs do_softirq* net_rx_action process_backlog
		enqueue_to_backlog raise_softirq* run_ksoftirqd napi_schedule* napi_complete* net_rps_* rps_* get_rps_cpu`},
	{stage: Device, callees: Other, functions: `dev_queue_xmit dev_direct_xmit dev_forward_skb* dev_gro_* netif_*
		netdev_* napi_gro_* gro_* validate_xmit_* skb_network_protocol skb_csum_hwoffload_help skb_gso_*
		skb_mac_gso_* vlan_* eth_type_trans passthru_features_check is_skb_forwardable deliver_skb
		skb_clone_tx_timestamp`},

	{stage: Interrupt, functions: `asm_sysvec_* sysvec_* asm_common_interrupt common_interrupt irq_exit* irqentry_*
		el0_interrupt el1_interrupt el1h_64_irq* el0t_64_irq* gic_handle_irq run_timer_softirq hrtimer_run_softirq
		rcu_core* tasklet_action* tasklet_hi_action sched_balance_softirq run_rebalance_domains blk_done_softirq
		run_timers rebalance_domains`},
	// A wake-up runs with interrupts off, so its samples fall where the socket that called it lets go of its lock.
	{stage: Scheduler, functions: `schedule* preempt_schedule* cond_resched* finish_task_switch try_to_wake_up ttwu_*
		wake_up* *_wake_function pollwake ep_poll_callback prepare_to_wait* finish_wait wait_woken sk_wait_data
		skb_wait_for_more_packets do_sched_yield *_sys_sched_yield ret_from_fork* sock_def_readable sock_def_wakeup`},
	{stage: Socket, functions: `sock_* sk_* lock_sock* release_sock inet_* inet6_* sockfd_* datagram_poll*
		skb_recv_datagram skb_try_recv_* move_addr_to_* cgroup_bpf_run_*`},
	{stage: Syscall, functions: `do_sys_poll do_poll do_epoll_* ep_* poll_* io_* do_accept *_sys_clock_gettime
		do_recvmmsg`},
	{stage: Syscall, callees: Other, functions: `entry_SYS* do_syscall_64 x64_sys_* se_sys_* do_sys_* sys_* ksys_*
		vfs_* arm64_sys_* el0_svc* el0t_64_sync* do_el0_svc invoke_syscall syscall_* exit_to_user_mode* fdget* fget*
		fput* import_ubuf import_iovec import_single_range iovec_from_user copy_msghdr* rw_verify_area get_timespec64
		set_user_sigmask fpregs_* switch_fpu_return arch_exit_to_user_mode* rseq_*`},

	// What BPF programs call, where the chain lacks the program. Nearly all that run are rawlat's.
	{stage: hook, functions: `bpf_* htab_* array_map_* percpu_array_map_*`},
	{stage: helper, functions: `*_spin_lock_slowpath *_spin_unlock rcu_* local_bh_* preempt_count_* migrate_* srso_*
		x86_* *_thunk its_* native_* pv_* kvm_* pvclock_* read_tsc ktime_* sched_clock* memcpy* memset* memmove*
		memcmp bcmp pi_* rep_movs_* rep_stos_* copy_user_* copy_to_user copy_from_user arch_copy_* get_user_*
		put_user_* check_object_size check_heap_object check_stack_object virt_addr_valid kmalloc* kfree kmem_cache_*
		slab_* memcg_* mod_memcg_* skb_* pskb_* csum_* do_csum bitmap_* jhash* siphash* get_random_* find_*_bit list_*
		refcount_* percpu_counter_* mod_timer timer_* static_call* pcs_* barn_* obj_cgroup_* account_obj_stock
		copy_skb_header read_hpet acpi_pm_read* arch_counter_* cache_from_obj lock_timer_base put_timespec64`},
}

// These mark what a whole chain is doing.
const (
	// softirqs begin work that has nothing to do with the task that they interrupt.
	softirqs = `handle_softirqs do_softirq napi_threaded_poll*`
	// carriers move a packet in the context of a task, which may be another host's on a virtual link.
	carriers = `dev_queue_xmit dev_direct_xmit netif_rx netif_receive_skb* tcp_v4_do_rcv tcp_v6_do_rcv wg_packet_*
		rxe_receiver rxe_responder rxe_completer rxe_requester rxe_sender`
	// deliverers go on after the stamp socket_in, which their filter takes, and the message cannot be read before.
	deliverers = `packet_rcv tpacket_rcv udp_queue_rcv_one_skb udpv6_queue_rcv_one_skb`
	senders    = `*_sys_sendto *_sys_sendmsg *_sys_sendmmsg *_sys_write *_sys_writev *_sys_connect sock_sendmsg
		io_send*`
	pollers = `*_sys_recvfrom *_sys_recvmsg *_sys_recvmmsg *_sys_read *_sys_poll *_sys_ppoll *_sys_epoll_pwait
		*_sys_epoll_pwait2 io_cqring_wait* *_sys_sched_yield sock_recvmsg`
)

// matches reports whether a name fits one of the patterns.
func matches(patterns, name string) bool {
	for pattern := range strings.FieldsSeq(patterns) {
		prefix, suffix, wild := strings.Cut(pattern, "*")
		if pattern == name || wild && strings.HasPrefix(name, prefix) && strings.HasSuffix(name[len(prefix):], suffix) {
			return true
		}
	}
	return false
}
