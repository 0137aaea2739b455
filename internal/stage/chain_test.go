package stage

import (
	"strings"
	"testing"

	"github.com/rawlat/rawlat/rawlat/record"
)

// CallOf reads a chain with semicolons between its calls, from the outermost inwards.
func CallOf(text string) (innermost *record.Call) {
	for function := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
		innermost = &record.Call{Function: function, Caller: innermost}
	}
	return innermost
}

func TestWhoseTimeASampleIs(t *testing.T) {
	const (
		call    = "entry_SYSCALL_64_after_hwframe;do_syscall_64;"
		poll    = "handle_softirqs;net_rx_action;__napi_poll;"
		receive = poll + "process_backlog;__netif_receive_skb_core.constprop.0;"
		input   = receive + "ip_local_deliver;nf_hook_slow;"
	)
	var d Dictionary
	for chain, want := range map[string]work{
		"":                                     {Program, ""},
		call + "tcp_sendmsg;_raw_spin_lock_bh": {TCP, "tcp_sendmsg"},
		call + "udp_recvmsg;_copy_to_iter;rep_movs_alternative":          {Copy, "_copy_to_iter"},
		call + "tcp_sendmsg;some_new_function;memcpy":                    {TCP, "some_new_function"},
		call + "some_new_function;memcpy":                                {Other, "some_new_function"},
		call + "__rcu_read_lock":                                         {Syscall, "do_syscall_64"},
		"el0t_64_sync;invoke_syscall;__arm64_sys_sendto":                 {Syscall, "__arm64_sys_sendto"},
		record.UnknownFunction:                                           {Other, record.UnknownFunction},
		input + "nft_do_chain [nf_tables]":                               {Netfilter, "nft_do_chain [nf_tables]"},
		input + "ipt_do_table [ip_tables];udp_mt [xt_tcpudp]":            {Netfilter, "udp_mt [xt_tcpudp]"},
		input + "nf_conntrack_in [nf_conntrack];get_l4 [nf_conntrack]":   {Conntrack, "get_l4 [nf_conntrack]"},
		input + "nf_conntrack_in;nf_ip_checksum;csum_partial":            {Conntrack, "nf_conntrack_in"},
		input + "inspect [guard];kmalloc_noprof":                         {"module guard", "inspect [guard]"},
		input + "drop_some [bpf]":                                        {Netfilter, "drop_some [bpf]"},
		receive + "hold [bpf];bpf_fib_lookup;fib_table_lookup":           {TC, "hold [bpf]"},
		receive + "tcf_classify;cls_bpf_classify [cls_bpf];hold [bpf]":   {TC, "hold [bpf]"},
		receive + "tcf_classify;cls_bpf_classify [cls_bpf]":              {dispatch, "cls_bpf_classify [cls_bpf]"},
		receive + "tcf_classify;u32_classify [cls_u32]":                  {TC, "u32_classify [cls_u32]"},
		receive + "bpf_trace_run1;spy [bpf]":                             {"bpf spy", "spy [bpf]"},
		receive + "bpf_trampoline_6442 [bpf];spy [bpf]":                  {"bpf spy", "spy [bpf]"},
		receive + "rawlat_in [bpf];bpf_skb_load_bytes":                   {hook, ""},
		receive + "rawlat_delay [bpf]":                                   {TC, "rawlat_delay [bpf]"},
		receive + "tpacket_rcv;sock_def_readable;try_to_wake_up":         {Tap, "tpacket_rcv"},
		receive + "sock_def_readable;_raw_spin_unlock_irqrestore":        {Scheduler, "sock_def_readable"},
		receive + "udp_rcv;__xfrm_policy_check;__skb_flow_dissect":       {XFRM, "__xfrm_policy_check"},
		poll + "mlx5e_napi_poll [mlx5_core]":                             {Driver, "mlx5e_napi_poll [mlx5_core]"},
		poll + "mlx5e_napi_poll [mlx5_core];balance [bpf]":               {XDP, "balance [bpf]"},
		call + "__dev_queue_xmit;dev_hard_start_xmit;e1000_xmit [e1000]": {Driver, "e1000_xmit [e1000]"},
		call + "__dev_queue_xmit;__qdisc_run;drr_dequeue [sch_drr]":      {Qdisc, "drr_dequeue [sch_drr]"},
		call + "tcp_sendmsg;do_softirq;handle_softirqs;new_softirq":      {Other, "new_softirq"},
	} {
		if got := d.chainOf(CallOf(chain)).ownPart().work(Tap); got != want {
			t.Errorf("%s is %v, want %v", chain, got, want)
		}
	}
	if got := d.chainOf(CallOf(receive + "tpacket_rcv;memcpy")).work(Packet); got.stage != Packet {
		t.Errorf("the probe's own packet socket is %v", got)
	}
}

// A pattern that an earlier row takes never applies.
func TestEveryPatternCanMatch(t *testing.T) {
	for _, r := range table {
		for pattern := range strings.FieldsSeq(r.functions) {
			if got := lookUp(strings.Replace(pattern, "*", "q", 1)); got.stage != r.stage ||
				strings.Count(pattern, "*") > 1 {
				t.Errorf("%s is listed under %s, and gives %q", pattern, r.stage, got.stage)
			}
		}
	}
}
