package rig

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/sys/tc"
)

// Plant is a way of spending time in the reflector's host, near its wire. None of that time is network.
type Plant struct {
	Name string
	// Setting changes a switched network beforehand, without slowing it much. It may be nil.
	Setting func(*Net)
	// Put makes each exchange take about PlantedTime longer.
	Put func(*Net)
	// Holder is the name under which the time is unattributed where stamps cannot surround it.
	Holder string
	// Opaque means that not even eBPF's can.
	Opaque bool
}

// PlantedTime is what a Plant adds, give or take a factor of two.
const PlantedTime = 200 * time.Microsecond

const lab0 = netlab.HostInterface

// Plants lists every Plant.
var Plants = []Plant{
	{Name: "tc-egress", Put: func(n *Net) { n.HoldInTC(n.Reflector, lab0, tc.Hook{Egress: true}) }},
	{Name: "tc-ingress", Put: func(n *Net) { n.HoldInTC(n.Reflector, lab0, tc.Hook{}) }},
	{Name: "tap", Put: func(n *Net) { n.holdInTap(n.Reflector) }},
	{Name: "firewall", Put: func(n *Net) { n.slowFirewall(n.Reflector) }},
	{Name: "generic-xdp", Put: func(n *Net) { n.HoldInXDP(n.Reflector, lab0, link.XDPGenericMode) }},
	{
		Name: "native-xdp", Holder: "XDP program",
		Put: func(n *Net) { n.HoldInXDP(n.Reflector, lab0, link.XDPDriverMode) },
	},
	{
		Name: "deferred-interrupts", Holder: "deferred interrupts",
		Setting: func(n *Net) {
			n.Shell(n.Reflector, "ethtool -K lab0 gro on")
			n.Shell(n.Middle, "ethtool -K port1 tso off") // or the veth passes its ring by
		},
		Put: func(n *Net) {
			timeout := strconv.Itoa(int(2 * PlantedTime))
			n.InSysfs(n.Reflector, lab0, "echo 100 >napi_defer_hard_irqs; echo "+timeout+" >gro_flush_timeout")
		},
	},
	{Name: "ifb-ingress", Holder: "tc program", Setting: throughIFB("ingress"), Put: holdInIFB},
	// The copy that it makes gets no socket timestamp.
	{Name: "ifb-egress", Holder: "send stack", Setting: throughIFB("egress"), Put: holdInIFB},
	{
		Name: "inner-veth", Holder: "veth device", Setting: behindInnerVeth,
		Put: func(n *Net) { n.HoldInTC(n.Reflector, lab0, tc.Hook{Egress: true}) },
	},
	{
		Name: "vxlan-egress", Holder: "VXLAN tunnel", Setting: (*Net).OverVXLAN,
		Put: func(n *Net) { n.HoldInTC(n.Reflector, lab0, tc.Hook{Egress: true}) },
	},
	{
		Name: "vxlan-xdp", Holder: "VXLAN tunnel", Setting: (*Net).OverVXLAN,
		Put: func(n *Net) { n.HoldInXDP(n.Reflector, lab0, link.XDPGenericMode) },
	},
	{
		Name: "vxlan-firewall", Holder: "VXLAN tunnel", Setting: (*Net).OverVXLAN,
		Put: func(n *Net) { n.slowFirewall(n.Reflector) },
	},
	{
		Name: "tun", Holder: "tun device", Opaque: true, Setting: (*Net).OverTun,
		Put: func(n *Net) { n.forwarding.Store(int64(PlantedTime / 2)) },
	},
}

func throughIFB(hook string) func(*Net) {
	return func(n *Net) {
		n.Shell(n.Reflector, "ip link add lab-ifb up type ifb", "tc qdisc add dev lab0 clsact",
			"tc filter add dev lab0 "+hook+" u32 match u32 0 0 action mirred egress redirect dev lab-ifb")
	}
}

// behindInnerVeth moves the reflector's address to a veth, whose other end is a port of a bridge in the same host.
func behindInnerVeth(n *Net) {
	n.Shell(n.Reflector, "ip link add inner0 up type bridge", "ip link set lab0 master inner0", "ip address flush lab0",
		"ip link add top0 up type veth peer inner1", "ip link set inner1 up master inner0")
	Must(n.t, n.Reflector.Address("top0", netip.PrefixFrom(n.ReflectorAddress, 24)))
}

func holdInIFB(n *Net) { n.HoldInTC(n.Reflector, "lab-ifb", tc.Hook{Egress: true}) }

// hold returns a program that spins for PlantedTime, and then gives a verdict.
func (n *Net) hold(kind ebpf.ProgramType, verdict int32) *ebpf.Program {
	n.t.Helper()
	const mostReadings = 30_000 // the verifier wants a bound
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: kind, Instructions: asm.Instructions{
		asm.FnKtimeGetNs.Call(),
		asm.Mov.Reg(asm.R7, asm.R0),
		asm.Mov.Imm(asm.R6, 0),
		asm.FnKtimeGetNs.Call().WithSymbol("again"),
		asm.Sub.Reg(asm.R0, asm.R7),
		asm.JLT.Imm(asm.R0, int32(PlantedTime), "count"),
		asm.Mov.Imm(asm.R0, verdict).WithSymbol("over"),
		asm.Return(),
		asm.Add.Imm(asm.R6, 1).WithSymbol("count"),
		asm.JLT.Imm(asm.R6, mostReadings, "again"),
		asm.Ja.Label("over"),
	}})
	Must(n.t, err)
	n.t.Cleanup(func() { _ = program.Close() })
	return program
}

// onDevice attaches something to one of a host's interfaces until the test ends.
func (n *Net) onDevice(host *netlab.Host, iface string, attach func(index int) (detach func() error, err error)) {
	n.t.Helper()
	Must(n.t, host.Do(func() error {
		device, err := netlink.LinkByName(iface)
		if err != nil {
			return err
		}
		detach, err := attach(device.Attrs().Index)
		if err == nil {
			n.t.Cleanup(func() { _ = host.Do(detach) })
		}
		return err
	}))
}

// HoldInTC holds every packet for PlantedTime at one of an interface's tc hooks.
func (n *Net) HoldInTC(host *netlab.Host, iface string, hook tc.Hook) {
	n.t.Helper()
	program := n.hold(ebpf.SchedCLS, int32(netlink.TC_ACT_UNSPEC))
	n.onDevice(host, iface, func(index int) (func() error, error) {
		hook.Interface = index
		attached, err := tc.Attach(hook, program)
		return func() error { return attached.Close() }, err
	})
}

// HoldInXDP holds every packet for PlantedTime in XDP.
func (n *Net) HoldInXDP(host *netlab.Host, iface string, mode link.XDPAttachFlags) {
	n.t.Helper()
	const pass = 2
	program := n.hold(ebpf.XDP, pass)
	n.onDevice(host, iface, func(index int) (func() error, error) {
		attached, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: index, Flags: mode})
		return func() error { return attached.Close() }, err
	})
}

// holdInTap opens a packet socket as tcpdump does, with a slow filter.
func (n *Net) holdInTap(host *netlab.Host) {
	program := n.hold(ebpf.SocketFilter, 0)
	n.onDevice(host, lab0, func(index int) (func() error, error) {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		every := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
		return func() error { return unix.Close(fd) }, errors.Join(err,
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, program.FD()),
			unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: every, Ifindex: index}))
	})
}

// slowFirewall gives a host's input thousands of rules that match nothing.
func (n *Net) slowFirewall(host *netlab.Host) {
	rules := "table inet planted {\nchain long {\n" + strings.Repeat("meta mark 1 drop\n", 1000) + "}\n" +
		"chain input {\ntype filter hook input priority 0\n" + strings.Repeat("jump long\n", 20) + "}\n}\n"
	file := filepath.Join(n.t.TempDir(), "rules")
	Must(n.t, os.WriteFile(file, []byte(rules), 0o600))
	n.Shell(host, "nft -f "+file)
}

// InSysfs runs a shell script in the folder of a host's interface, in a sysfs of that host's own.
func (n *Net) InSysfs(host *netlab.Host, iface, script string) {
	n.t.Helper()
	cmd := Command(n.t, "sh -ec")
	cmd.Args = append(cmd.Args, "cd /sys/class/net/"+iface+"; "+script)
	Start(n.t, host, WithOwnSysfs(n.t, cmd)).Expect(0)
}

// Over gives both ends an address on another interface, and aims the network's runs at it.
func (n *Net) Over(iface string) {
	n.t.Helper()
	Must(n.t, n.Prober.Address(iface, netip.MustParsePrefix("198.18.7.1/24")))
	Must(n.t, n.Reflector.Address(iface, netip.MustParsePrefix("198.18.7.2/24")))
	n.ReflectorAddress = netip.MustParseAddr("198.18.7.2")
}

// OverTunnel joins the two ends by a tunnel, whose kind and settings are given as to "ip link add".
func (n *Net) OverTunnel(kind string) {
	n.t.Helper()
	n.Shell(n.Prober, "ip link add top0 up type "+kind+" remote "+n.ReflectorAddress.String())
	n.Shell(n.Reflector, "ip link add top0 up type "+kind+" remote "+n.ProberAddress.String())
	n.Over("top0")
}

// OverVXLAN is OverTunnel for VXLAN.
func (n *Net) OverVXLAN() { n.OverTunnel("vxlan id 7 dstport 4789") }

// OverTun joins the two ends by tun devices, between which this process carries the packets.
func (n *Net) OverTun() {
	n.t.Helper()
	var ends []*os.File
	for _, host := range []*netlab.Host{n.Prober, n.Reflector} {
		tun := &netlink.Tuntap{
			LinkAttrs: netlink.LinkAttrs{Name: "tun0"}, Mode: netlink.TUNTAP_MODE_TUN,
			Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
		}
		Must(n.t, host.Do(func() error { return netlink.LinkAdd(tun) }))
		n.t.Cleanup(func() { _ = tun.Fds[0].Close() })
		n.Shell(host, "ip link set tun0 up")
		ends = append(ends, tun.Fds[0])
	}
	for i, from := range ends {
		go func() {
			for packet := make([]byte, 1<<16); ; {
				size, err := from.Read(packet)
				if err != nil {
					return
				}
				for began := time.Now(); time.Since(began) < time.Duration(n.forwarding.Load()); {
					continue
				}
				_, _ = ends[1-i].Write(packet[:size])
			}
		}()
	}
	n.Over("tun0")
}
