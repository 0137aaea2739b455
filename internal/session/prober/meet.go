package prober

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/survey"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// meeting is the first step of a run. It fills in the hosts, and settles the plan's way of waiting.
type meeting struct {
	*hosts
	plan   *Plan
	header *record.Header
	target Target
	lost   context.CancelCauseFunc // ends the run when a server is lost
}

// meet connects to the servers, and settles each host's CPUs and source of stamps.
func (m *meeting) meet(ctx context.Context, facts *local.FactCache, hold time.Duration) error {
	reach := m.reachReflector
	if m.target.Foreign {
		reach = m.reachForeign
	}
	address, peer, err := reach(ctx)
	if err != nil {
		return err
	}
	path, err := route.To(address, peer)
	if err != nil {
		return err
	}
	own := local.NewHost(record.Prober, path, facts)
	m.local, own.Peer = own, peer
	stampers, err := own.LoadStampers(m.plan.Stamps, m.plan.Stamper, m.plan.Stampers)
	if err != nil {
		return err
	}
	m.points = stampers.Points
	m.noteUnloaded(own.Name, stampers)

	hello := wire.Hello{
		Release: wire.OwnRelease(), Name: own.Name, BootID: own.BootID, From: address, Hold: hold,
		Role: record.Reflector, Stamps: m.plan.Stamps, Threads: m.plan.threads(), Needs: m.plan.CPUs,
	}
	if allowed := cpu.Allowed(); len(hello.Needs) == 0 && len(allowed) <= hello.Threads {
		hello.Needs = allowed
	}
	far := wire.Welcome{Host: record.Host{Role: record.Reflector, Name: m.target.Address}}
	if m.reflector != nil {
		if err := m.reflector.Greet(ctx, hello); err != nil {
			return err
		}
		far, own.Translated = m.reflector.Welcome, m.reflector.Translated
		own.SameKernel = m.sharesKernel()
		m.noteUnloaded(m.reflector.Name, far.Stampers)
	}
	m.heedQuotas(far.Host)
	if err := m.placeThreads(far); err != nil {
		return err
	}
	m.header.Hosts = []record.Host{own.Host, far.Host}
	m.noteFallback(stampers.Fallback, far)

	hello.Role, hello.Stamps = record.Observer, record.SourceEBPF
	hello.Ends = []wire.End{{Address: address, MAC: route.MAC(path.Interface)}, {Address: peer, MAC: far.End.MAC}}
	if err := m.meetBoxes(ctx, hello); err != nil {
		return err
	}
	return m.warnOfRestarts(ctx)
}

// reachReflector dials the target, and returns the two ends of the path to it.
func (m *meeting) reachReflector(ctx context.Context) (own, peer netip.Addr, err error) {
	if m.reflector, err = wire.Dial(ctx, m.target.Address, m.target.Key, m.lost); err != nil {
		return own, peer, err
	}
	conn := m.reflector.Conn
	m.warnPassedOver(conn.PassedOver, conn.Remote())
	return conn.Local(), conn.Remote(), nil
}

// reachForeign returns the two ends of the path to a target that runs no rawlat.
func (m *meeting) reachForeign(ctx context.Context) (own, peer netip.Addr, err error) {
	address := m.target.Address
	var usualPort uint16 // 0 for handshakes, which are the only probes of a TCP server
	if len(m.plan.Layers) > 0 {
		usualPort = probe.TraitsOf(m.plan.Layers[0]).DefaultPort
	}
	if usualPort != 0 {
		address = net.JoinHostPort(control.SplitAddress(address, strconv.Itoa(int(usualPort))))
	}
	name, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return own, peer, fmt.Errorf("%q is no address: write HOST:PORT, with a port up to 65535", address)
	}
	if usualPort == 0 {
		address = m.answeringAddress(ctx, name, address)
	}
	// Connecting a UDP socket sends nothing, and resolves the name and the source address.
	conn, err := new(net.Dialer).DialContext(ctx, "udp", address)
	if err != nil {
		return own, peer, control.ExplainDial(name, port, err)
	}
	defer conn.Close()
	server := conn.RemoteAddr().(*net.UDPAddr).AddrPort()
	m.foreign = netip.AddrPortFrom(server.Addr().Unmap(), server.Port())
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), m.foreign.Addr(), nil
}

// answeringAddress returns that one of a foreign TCP server's addresses which answers. This costs
// the server a connection, so an address is returned as it is unless its name has several.
func (m *meeting) answeringAddress(ctx context.Context, name, address string) string {
	if all, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name); err != nil || len(all) < 2 {
		return address
	}
	conn, passedOver, err := control.Connect(ctx, address, control.HandshakeLimit)
	if err != nil {
		return address // the trial says what is wrong with it
	}
	defer conn.Close()
	chosen := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
	m.warnPassedOver(passedOver, chosen.Addr().Unmap())
	return chosen.String()
}

// warnPassedOver says that the path measured is not the one that the name prefers, if that is so.
func (m *meeting) warnPassedOver(preferred, used netip.Addr) {
	family := map[bool]string{true: "IPv4", false: "IPv6"}
	if preferred.IsValid() {
		m.header.Warnf(notice.OtherAddress,
			"the name's %s address %s did not answer in time, so its %s address %s was "+
				"measured: give an address to insist on it", family[preferred.Is4()], preferred, family[used.Is4()], used)
	}
}

// meetBoxes has the server on each box observe the two ends.
func (m *meeting) meetBoxes(ctx context.Context, hello wire.Hello) error {
	for _, address := range m.target.Via {
		box, err := wire.Dial(ctx, address, m.target.Key, m.lost)
		if err != nil {
			return err
		}
		known := m.servers()
		m.boxes = append(m.boxes, &survey.Box{Client: box, Address: address})
		same := slices.IndexFunc(known, func(other *wire.Client) bool {
			return other.Conn.RemoteAddr().String() == box.Conn.RemoteAddr().String()
		})
		switch {
		case same >= 0 && known[same] == m.reflector:
			return fmt.Errorf("%s is the far end itself: --via names a bridge or router on the way there", box.Name)
		case same >= 0:
			return fmt.Errorf("--via names %s twice: name each box once", address)
		}
		if err := box.Greet(ctx, hello); err != nil {
			return err
		}
		m.noteUnloaded(box.Name, box.Stampers)
	}
	survey.Number(m.boxes)
	return nil
}

// heedQuotas has both ends block where spinning would spend either's CPU quota.
// The thread would then stand still for most of the time, and that would pass for latency.
func (m *meeting) heedQuotas(far record.Host) {
	own, threads := m.local.Host, m.plan.threads()
	if far.BootID == own.BootID && far.CPUQuota == own.CPUQuota {
		threads *= 2 // they may be in one cgroup
	}
	asked := *m.plan
	for _, h := range []record.Host{own, far} {
		has := fmt.Sprintf("%s %s has a CPU quota of %s", h.Role, h.Name, units.Cores(h.CPUQuota))
		switch {
		case h.CPUQuota == 0:
		case asked.sleeps() || !host.StopsSpinning(h.CPUQuota, threads):
			m.header.Notef(notice.CPUQuota, "The %s.", has)
		case asked.spins():
			m.header.Warnf(notice.CPUQuota,
				"the %s, which spinning spends, so the figures include standing still: "+
					"leave out --wait spin and busy-poll", has)
		default:
			m.plan.Waits = []record.Wait{record.Block}
			m.header.Warnf(notice.CPUQuota,
				"the %s, which spinning would spend, so both ends block and the figures include their wake-ups", has)
		}
	}
}

// placeThreads refuses to spin on shared cores: two spinning threads on one
// core alternate at the scheduler's tick, which would pass for 4 ms of network.
func (m *meeting) placeThreads(far wire.Welcome) error {
	own, threads := m.local, m.plan.threads()
	var taken []int
	if m.sharesKernel() {
		taken = far.Host.CPUs
	}
	var crowded bool
	own.CPUs, crowded = cpu.Choose(threads, m.plan.CPUs, taken, own.Path.Interface)
	own.Pinned = len(m.plan.CPUs) > 0
	switch {
	case !crowded && !far.Crowded || m.plan.sleeps():
	case m.plan.Oversubscribe:
		m.header.Warn(notice.WaitForCPU,
			"more threads spin than there are cores, so the figures include waiting for a CPU")
	case len(m.plan.Waits) == 0 && threads == 1:
		m.plan.Waits = []record.Wait{record.Block}
		m.header.Note(notice.SharedCore, "Both ends share one core, so they block instead of spinning.")
	default:
		if m.sharesKernel() {
			threads *= 2
		}
		return fmt.Errorf("%d spinning threads need a core each and there are too few (this host allows %s), so CPU "+
			"contention would pass for network time: use --wait block, fewer --pairs or another --cpu, "+
			"or insist with --oversubscribe", threads, host.FormatCPUs(cpu.Allowed()))
	}
	if len(m.plan.Waits) == 0 {
		m.plan.Waits = []record.Wait{record.Spin}
	}
	return nil
}

func (m *meeting) noteUnloaded(host string, stampers wire.Stampers) {
	for _, reason := range stampers.Unloaded {
		m.header.Notef(notice.NoStamper, "%s goes without the stamper %s.", host, reason)
	}
}

// noteFallback says why either end has no eBPF. own is this host's reason.
func (m *meeting) noteFallback(own string, far wire.Welcome) {
	note := func(where, why string) {
		if why != "" {
			m.header.Notef(notice.SocketStamps, "Using socket timestamps%s: %s, "+
				"which would split the receive stack from the wake-up, and split the handshake.", where, why)
		}
	}
	if far.Fallback == own || m.reflector == nil {
		note("", own)
		return
	}
	note(" on "+m.local.Name, own)
	note(" on the reflector "+far.Host.Name, far.Fallback)
}

// warnOfRestarts gives the user time to call off a run whose hardware stamps will restart a port.
// It must come before any flow is opened, since that turns them on.
func (m *meeting) warnOfRestarts(ctx context.Context) error {
	const timeToCallOff = 3 * time.Second
	told := false
	for _, h := range m.header.Hosts {
		for _, fact := range h.Facts {
			if fact.Name != local.RestartFact || fact.Concern == "" {
				continue
			}
			sentence := "on the " + string(h.Role) + " " + h.Name + ", " + fact.Concern
			m.header.Warn(notice.PortRestart, sentence)
			if m.plan.Forewarn != nil {
				m.plan.Forewarn(sentence, timeToCallOff)
				told = true
			}
		}
	}
	if !told {
		return nil
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(timeToCallOff):
		return nil
	}
}
