package tracetest

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

const servicePort, proxyPort = 80, 7001

// nat gives a host one rule in a chain of NAT.
func (p *pair) nat(host *netlab.Host, hook, rule string, args ...any) {
	p.t.Helper()
	testenv.Program(p.t, "nft")
	p.start(host,
		"nft 'add table ip t; add chain ip t %[1]s { type nat hook %[1]s priority -100; }; add rule ip t %[1]s %s'",
		hook, fmt.Sprintf(rule, args...)).Expect(0)
}

// A detour sends some turns another way than straight from socket to socket, and returns their report.
type detour func(p *pair, turns int) result

// pingVia starts a server, and asks it by an address and port that are not its own.
func (p *pair) pingVia(address string, port, turns int) result {
	p.serve(pingPort, "-b")
	_, r := p.both(pingPort, "pingpong -b -n %d %d %s", turns, port, address)
	return r
}

var detours = map[string]detour{
	"service-address": func(p *pair, turns int) result {
		p.shell(p.Prober, "ip route add 192.0.2.1 via %s", p.server)
		p.nat(p.Prober, "output", "ip daddr 192.0.2.1 ip protocol tcp dnat to %s:%d", p.server, pingPort)
		return p.pingVia("192.0.2.1", servicePort, turns)
	},
	"published-port": func(p *pair, turns int) result {
		p.nat(p.Reflector, "prerouting", "tcp dport %d redirect to :%d", servicePort, pingPort)
		return p.pingVia(p.server, servicePort, turns)
	},
	"masquerade": func(p *pair, turns int) result {
		p.nat(p.Prober, "postrouting", "tcp dport %d masquerade fully-random", pingPort)
		return p.pingVia(p.server, pingPort, turns)
	},
	"sidecar": func(p *pair, turns int) result {
		p.nat(p.Prober, "output", "tcp dport %d redirect to :%d", servicePort, proxyPort)
		p.serve(pingPort, "-b")
		// The command is the program with its sidecar, so it has both ends of one connection and one of the next.
		p.write("pod", fmt.Sprintf("#!/bin/sh\n%s -t0 TCP-LISTEN:%d,nodelay TCP:%s:%d,nodelay &\n"+
			"until ss -Hltn sport = %[2]d | grep -q .; do sleep 0.02; done; pingpong -b -n %[5]d %d %[3]s; wait",
			testenv.Program(p.t, "socat"), proxyPort, p.server, pingPort, turns, servicePort))
		_, r := p.both(pingPort, "./pod")
		p.report("client.rawlat").only(fmt.Sprint(":", servicePort)).joined(p.t, turns)
		return r.only(fmt.Sprint(":", pingPort))
	},
	"splice": func(p *pair, turns int) result {
		p.serve(pingPort, "-b -S")
		_, r := p.both(pingPort, "%s", p.ping(pingPort, fmt.Sprint("-b -S -n ", turns)))
		return r
	},
	"HAProxy-splice": func(p *pair, turns int) result {
		const flags = "-b -s 30000"
		p.serve(pingPort, flags)
		p.write("haproxy.cfg", fmt.Sprintf("global\n nbthread 1\n maxconn 100\nlisten relay\n mode tcp\n bind :%d\n"+
			" option splice-request\n option splice-response\n timeout connect 1m\n timeout client 1m\n timeout "+
			"server 1m\n"+
			" server one 127.0.0.1:%d\n", proxyPort, pingPort))
		p.start(p.Reflector, "%s -db -f haproxy.cfg", testenv.Program(p.t, "haproxy"))
		p.awaitListener(p.Reflector, proxyPort)
		_, r := p.both(proxyPort, "%s", p.ping(proxyPort, fmt.Sprint(flags, " -n ", turns)))
		return r
	},
	"redirect-peer": func(p *pair, turns int) result {
		pod := p.addPod()
		p.Reflector, p.server = pod, "192.0.2.2"
		return p.pingVia(p.server, pingPort, turns)
	},
	"VXLAN": func(p *pair, turns int) result {
		const tunnel = "ip link add vx type vxlan id 1 remote %s dstport 4789; ip addr add 192.0.2.%d/24 dev vx; " +
			"ip link set vx up"
		p.shell(p.Prober, tunnel, p.ReflectorAddress, 1)
		p.shell(p.Reflector, tunnel, p.ProberAddress, 2)
		return p.pingVia("192.0.2.2", pingPort, turns)
	},
	"half-closed": func(p *pair, turns int) result {
		p.serve(pingPort, "-b")
		_, r := p.both(pingPort, "sh -c 'for i in $(seq %d); do %s; done'", turns, p.ping(pingPort, "-b -H -n 1"))
		return r
	},
}

// only returns a result with just the series whose names hold some text.
func (r result) only(name string) result {
	var kept []series
	for _, s := range r.Series {
		if strings.Contains(s.Name, name) {
			kept = append(kept, s)
		}
	}
	r.Series = kept
	return r
}

// addPod puts a namespace behind the server's host, which hands it its packets as Cilium does.
func (p *pair) addPod() *netlab.Host {
	node := p.Reflector
	pod, err := netlab.NewHost()
	rig.Must(p.t, err)
	p.t.Cleanup(func() { _ = pod.Close() })
	rig.Must(p.t, netlab.Cable(node, "pod0", pod, "eth0"))
	p.shell(node, "ip addr add 192.0.2.1/24 dev pod0; echo 1 >/proc/sys/net/ipv4/ip_forward")
	p.shell(p.Prober, "ip route add 192.0.2.0/24 via %s", p.server)
	rig.Must(p.t, node.Do(func() error {
		uplink, err := net.InterfaceByName("lab0")
		if err != nil {
			return err
		}
		port, err := net.InterfaceByName("pod0")
		if err != nil {
			return err
		}
		// The pod answers to the node's hardware address, so the program need not rewrite the frame.
		p.shell(pod,
			"ip link set eth0 address %s; ip addr add 192.0.2.2/24 dev eth0; ip route add default via 192.0.2.1",
			uplink.HardwareAddr)
		const protocol, networkOrderIP = 16, 0x0008 // in struct __sk_buff
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
			asm.Mov.Imm(asm.R0, 0),
			asm.LoadMem(asm.R2, asm.R1, protocol, asm.Word),
			asm.JNE.Imm(asm.R2, networkOrderIP, "out"),
			asm.Mov.Imm(asm.R1, int32(port.Index)),
			asm.Mov.Imm(asm.R2, 0),
			asm.FnRedirectPeer.Call(),
			asm.Return().WithSymbol("out"),
		}})
		if err != nil {
			return err
		}
		defer program.Close()
		attached, err := link.AttachTCX(link.TCXOptions{Program: program, Interface: uplink.Index,
			Attach: ebpf.AttachTCXIngress})
		if err == nil {
			p.t.Cleanup(func() { _ = attached.Close() })
		}
		return err
	}))
	return pod
}

func TestTheBytesAreFoundOnEveryDetour(t *testing.T) {
	for name, detour := range detours {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const turns = 100
			r := detour(newPingPong(t, false), turns)
			if s := r.joined(t, turns); s.Sent != turns || r.has(notice.UnseenBytes) {
				t.Errorf("%d turns; %q", s.Sent, r.Warnings)
			}
		})
	}
}

func TestAHostsOwnTimeIsNotNetwork(t *testing.T) {
	const held = 200e3
	for name, plant := range map[string]func(p *pair){
		"XDP": func(p *pair) { p.SlowXDP(p.Reflector, "lab0", 20000) },
		"deferred-interrupts": func(p *pair) {
			p.SlowXDP(p.Reflector, "lab0", 1)
			p.start(p.Reflector, "unshare -m sh -ec 'mount -t sysfs sys /sys; cd /sys/class/net/lab0; "+
				"echo 2000000 >gro_flush_timeout; echo 100 >napi_defer_hard_irqs'").Expect(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPingPong(t, false)
			plant(p)
			s := p.pingVia(p.server, pingPort, 100).joined(t, 100)
			if network, stack := s.Components["network"].P50, s.Segments["reflector receive "+
				"stack"].P50; network > held/4 || stack < held {
				t.Errorf("network is %.0f ns, and the server's receive stack %.0f", network, stack)
			}
		})
	}
	t.Run("tun", func(t *testing.T) {
		t.Parallel()
		p := newPingPong(t, false)
		const forwarder = "socat -d -d UDP:%s:4000,sourceport=4000 TUN:192.0.2.%d/24,iff-up,iff-no-pi"
		for i, host := range []*netlab.Host{p.Prober, p.Reflector} {
			p.shell(host, "echo 1 "+
				">/proc/sys/net/ipv6/conf/default/disable_ipv6") // whose first packets the other end would refuse
			p.start(host, forwarder, []any{p.ReflectorAddress, p.ProberAddress}[i], i+1).Await("starting data transfer")
		}
		r := p.pingVia("192.0.2.2", pingPort, 100)
		if s := r.busiest(t); s.JoinedShare != 1 || s.Components["network"] != nil ||
			!strings.Contains(r.text, "tun device") {
			t.Errorf("%v", s.Segments)
		}
	})
	t.Run("a lost request", func(t *testing.T) {
		t.Parallel()
		p := newPingPong(t, false)
		p.start(p.Prober, "ip route add %s dev lab0 rto_min 20ms", p.server).Expect(0)
		p.start(p.Middle, "nft 'add table bridge t; add chain bridge t c { type filter hook forward priority 0; }; "+
			"add rule bridge t c tcp dport %d tcp flags & psh == psh numgen inc mod 20 == 10 drop'", pingPort).Expect(0)
		r := p.pingVia(p.server, pingPort, 100)
		s := r.joined(t, 100)
		if wait := s.Segments["wait for retransmission"]; s.Retransmitted < 5 || wait.Mean < 1e6 ||
			s.Components["network"].Mean > wait.Mean/4 {
			t.Errorf("%d retransmitted; that took %+v, and network %+v", s.Retransmitted, wait, s.Components["network"])
		}
	})
	t.Run("a client's own pause", func(t *testing.T) {
		t.Parallel()
		p := newPingPong(t, false)
		p.serve(pingPort, "-b")
		p.start(p.Prober, "rawlat trace --json-file out.json -- %s", p.ping(pingPort, "-b -n 30 -w 20000000")).Expect(0)
		s := p.jsonFile("out.json").busiest(t)
		if own, far := s.Segments["request transfer"], s.Segments["network + far host"]; own == nil || own.Min < 19e6 ||
			far.Min > 5e6 {
			t.Errorf("its own %+v, and the far side's %+v", own, far)
		}
	})
}
