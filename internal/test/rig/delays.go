package rig

import (
	"net"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/rawlat/rawlat/internal/lab/netlab"
)

// FillQueue slows one of a host's interfaces to 20 Mbit/s, and has traffic that is not rawlat's keep some
// milliseconds of packets in its queue. The sender's buffer is smaller than the queue, so none is dropped.
func (n *Net) FillQueue(host *netlab.Host, iface string) {
	n.t.Helper()
	n.Shell(host, "tc qdisc replace dev "+iface+" root tbf rate 20mbit burst 3k limit 200k")
	from, to, address := n.Prober, n.Reflector, n.ReflectorAddress
	if host == n.Reflector || host == n.Middle && iface == netlab.ProberPort {
		from, to, address = n.Reflector, n.Prober, n.ProberAddress
	}
	var sink, source *net.UDPConn
	Must(n.t, to.Do(func() (err error) {
		sink, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
		return err
	}))
	Must(n.t, from.Do(func() (err error) {
		source, err = net.DialUDP("udp", nil, sink.LocalAddr().(*net.UDPAddr))
		return err
	}))
	n.t.Cleanup(func() { _, _ = source.Close(), sink.Close() })
	Must(n.t, source.SetWriteBuffer(32<<10))
	Must(n.t, source.SetDeadline(time.Now().Add(hang)))
	go func() {
		for packet, err := make([]byte, 1000), error(nil); err == nil; {
			_, err = source.Write(packet)
		}
	}()
}

// SlowXDP gives an interface an XDP program that reads the clock many times, and then passes the packet.
// On a veth, that also makes the kernel poll it through NAPI as it does an adapter.
func (n *Net) SlowXDP(host *netlab.Host, iface string, readings int32) {
	n.t.Helper()
	const pass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R6, 0),
		asm.FnKtimeGetNs.Call().WithSymbol("again"),
		asm.Add.Imm(asm.R6, 1),
		asm.JLT.Imm(asm.R6, readings, "again"),
		asm.Mov.Imm(asm.R0, pass),
		asm.Return(),
	}})
	Must(n.t, err)
	defer program.Close()
	Must(n.t, host.Do(func() error {
		device, err := net.InterfaceByName(iface)
		if err != nil {
			return err
		}
		attached, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: device.Index})
		if err == nil {
			n.t.Cleanup(func() { _ = attached.Close() })
		}
		return err
	}))
}

// ForwardByQueue has a box send what comes in by a port out by one of its transmit queues. It marks each
// packet as received by that queue, which the kernel then keeps to.
func (n *Net) ForwardByQueue(box *netlab.Host, port string, queue int32) {
	n.t.Helper()
	const queueMapping, nextProgram = 12, -1 // in struct __sk_buff; TCX_NEXT
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R2, queue+1),
		asm.StoreMem(asm.R1, queueMapping, asm.R2, asm.Word),
		asm.Mov.Imm(asm.R0, nextProgram),
		asm.Return(),
	}})
	Must(n.t, err)
	defer program.Close()
	Must(n.t, box.Do(func() error {
		device, err := net.InterfaceByName(port)
		if err != nil {
			return err
		}
		attached, err := link.AttachTCX(link.TCXOptions{Program: program, Interface: device.Index,
			Attach: ebpf.AttachTCXIngress})
		if err == nil {
			n.t.Cleanup(func() { _ = attached.Close() })
		}
		return err
	}))
}
