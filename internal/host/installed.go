package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/tc"
)

// This file looks for the things that Inspection.Outside and the facts of the path ask about,
// in the calling thread's network namespace.

const ownNet = "proc/thread-self/net/"

// tcHook is one direction of tc, as its filters and as tcx know it.
type tcHook struct {
	parent uint32
	attach ebpf.AttachType
}

var (
	ingress = tcHook{netlink.HANDLE_MIN_INGRESS, ebpf.AttachTCXIngress}
	egress  = tcHook{netlink.HANDLE_MIN_EGRESS, ebpf.AttachTCXEgress}
)

// filters lists those of every qdisc that works in the hook's direction.
func (h tcHook) filters(device netlink.Link) (all []netlink.Filter, err error) {
	qdiscs, err := netlink.QdiscList(device)
	for _, qdisc := range qdiscs {
		// The qdisc "ingress" would give its filters for either direction. One without a handle can have none.
		parent := qdisc.Attrs().Handle
		if qdisc.Type() == "clsact" {
			parent = h.parent
		} else if parent == 0 || (qdisc.Type() == "ingress") != (h == ingress) {
			continue
		}
		filters, listErr := netlink.FilterList(device, parent)
		all, err = append(all, slices.DeleteFunc(filters, tc.IsIdle)...), errors.Join(err, listErr)
	}
	return all, err
}

// tcPrograms looks for more filters and tcx programs than the caller's own.
func tcPrograms(device netlink.Link, hook tcHook, own int) presence {
	names, whole := tcNames(device, hook)
	if len(names) <= own && !whole {
		return unseen
	}
	return presentIf(len(names) > own)
}

// tcNames lists a hook's filters and tcx programs, and reports whether those are all. Listing
// the latter takes CAP_NET_ADMIN.
func tcNames(device netlink.Link, hook tcHook) (names []string, whole bool) {
	filters, listErr := hook.filters(device)
	for _, filter := range filters {
		if program, is := filter.(*netlink.BpfFilter); is {
			names = append(names, programName(ebpf.ProgramID(program.Id), program.Name))
		} else {
			names = append(names, filter.Type()+" filter")
		}
	}
	programs, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: hook.attach})
	if err == nil {
		for _, program := range programs.Programs {
			names = append(names, programName(program.ID, ""))
		}
	}
	noTCX := errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS)
	return names, listErr == nil && (err == nil || noTCX)
}

// programName asks the kernel, which takes CAP_SYS_ADMIN, or else gives the label that the caller has.
func programName(id ebpf.ProgramID, label string) string {
	name := ""
	if program, err := ebpf.NewProgramFromID(id); err == nil {
		defer program.Close()
		if info, err := program.Info(); err == nil {
			name = info.Name
		}
	}
	return cmp.Or(name, label, "BPF program")
}

// tapped looks for packet sockets that are given a copy of the probes, as tcpdump's is.
func (in *Inspection) tapped() presence { return presenceOf(in.taps()) }

func presenceOf(count int, err error) presence {
	if err != nil {
		return unseen
	}
	return presentIf(count > 0)
}

func (in *Inspection) taps() (count int, err error) {
	table, err := fs.ReadFile(machine, ownNet+"packet")
	for line := range strings.Lines(string(table)) {
		var socket string
		var references, kind, protocol, index, running int
		_, err := fmt.Sscanf(line, "%s %d %d %x %d %d", &socket, &references, &kind, &protocol, &index, &running)
		sees := slices.Contains([]int{unix.ETH_P_ALL, unix.ETH_P_IP, unix.ETH_P_IPV6}, protocol)
		isBound := func(device netlink.Link) bool { return index == 0 || index == device.Attrs().Index }
		if err == nil && running != 0 && sees && slices.ContainsFunc(in.devices, isBound) {
			count++
		}
	}
	return count, err
}

// firewall looks for anything on a hook of netfilter: chains of nftables, the older tables, IPVS and BPF programs.
func firewall() presence {
	found := max(nftChains(), netfilterPrograms())
	for _, name := range []string{"ip_tables_names", "ip6_tables_names"} {
		tables, err := fs.ReadFile(machine, ownNet+name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			found = max(found, unseen)
		}
		found = max(found, presentIf(len(tables) > 0))
	}
	const ipvsHeadings = 3
	return max(found, presentIf(len(strings.Split(machine.text(ownNet+"ip_vs"), "\n")) > ipvsHeadings))
}

func nftChains() presence {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_UNSPEC, Version: nl.NFNETLINK_V0})
	chains, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil && !meansNoNftables(err) {
		return unseen
	}
	return presentIf(len(chains) > 0)
}

func meansNoNftables(err error) bool {
	return errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL)
}

// netfilterPrograms counts those of every namespace, since a link does not tell its own.
func netfilterPrograms() presence {
	var links link.Iterator
	defer links.Close()
	for links.Next() {
		if info, err := links.Link.Info(); err == nil && info.Type == link.NetfilterType {
			return present
		}
	}
	if links.Err() != nil {
		return unseen
	}
	return absent
}

func ipsec() presence { return presenceOf(ipsecPolicies()) }

func ipsecPolicies() (int, error) {
	policies, err := netlink.XfrmPolicyList(netlink.FAMILY_ALL)
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return 0, nil
	}
	return len(policies), err
}

// threadsInterrupts reports whether drivers' interrupt handlers run in threads, which wait for a CPU as any other does.
func (f files) threadsInterrupts() bool {
	return strings.Contains(f.text("proc/sys/kernel/version"), "PREEMPT_RT") ||
		slices.Contains(strings.Fields(f.text("proc/cmdline")), "threadirqs")
}

// steering looks for RPS or RFS, which hand a packet to another CPU's backlog.
func steering(device netlink.Link) presence {
	found := unseen
	inSysfs(device, func(dir files) {
		settings := slices.Concat(dir.distinct("queues/rx-*/rps_cpus"), dir.distinct("queues/rx-*/rps_flow_cnt"))
		found = presentIf(strings.Trim(strings.Join(settings, ""), "0,") != "")
	})
	return found
}

// inSysfs calls read with a device's folder, if that can be had. /sys shows the devices of the namespace in which it
// was mounted, which after setns is another. Root can then make a sysfs of its own, which is attached nowhere.
func inSysfs(device netlink.Link, read func(dir files)) {
	attrs := device.Attrs()
	try := func(root string) bool {
		dir := files{os.DirFS(root + "/class/net/" + attrs.Name)}
		address := dir.text("address")
		noAddress := len(attrs.HardwareAddr) == 0 && strings.Trim(address, "0:") == ""
		same := dir.text("ifindex") == strconv.Itoa(attrs.Index) &&
			(noAddress || address == attrs.HardwareAddr.String())
		if same {
			read(dir)
		}
		return same
	}
	if try("/sys") {
		return
	}
	context, err := unix.Fsopen("sysfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return
	}
	defer unix.Close(context)
	_ = unix.FsconfigCreate(context) // if it fails, so does the next call
	if mount, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY); err == nil {
		defer unix.Close(mount)
		try("/proc/self/fd/" + strconv.Itoa(mount))
	}
}
