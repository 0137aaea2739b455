package session

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/host/events"
	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/socket/bulk"
	"github.com/rawlat/rawlat/rawlat/record"
)

// session is a prober's side of one run.
type session struct {
	plan   Plan
	header record.Header
	local  *localHost

	reflector *remote        // nil for a foreign server
	boxes     []*box         // in the order of the path, once the survey has found that
	foreign   netip.AddrPort // of a server that is no rawlat
	sink      netip.AddrPort // for bulk TCP

	series    []*series
	pathMTU   record.Size // the largest packet that passes, once a larger one has been found not to
	fabrics   map[record.Layer]*fabric
	nextFlow  flowID
	random    *rand.Rand   // seeded from the header
	startedAt record.Stamp // the header's Started
	deadline

	laterDrops map[record.Role][]events.Drop // of a steady loop's exchanges that are not yet written

	load    *bulk.Load // nil while there is none
	streams int

	handle    func(record.Entry) error
	rounds    int            // handed on so far
	next      record.Notices // the warnings for the next round
	unwritten error          // of handle
	failures  []error        // of the layers that were left out in mid-run
}

// meet connects to the other participants and settles cores, waiting and stamp sources.
func (s *session) meet(ctx context.Context, target Target, lost context.CancelCauseFunc) error {
	local, peer, err := s.reach(ctx, target, lost)
	if err != nil {
		return err
	}
	path, err := route.To(local, peer)
	if err != nil {
		return err
	}
	s.local = newLocalHost(record.Prober, path, s.plan.Stamper, s.plan.facts)
	s.local.peer = peer
	own := &s.local.host
	fallback, err := s.local.chooseSource(s.plan.Stamps)
	if err != nil {
		return err
	}
	s.noteUnloaded(own.Name, s.local.addStampers(s.plan.Stampers))
	greeting := hello{
		Protocol: protocolVersion, Abilities: ownAbilities(), Version: own.Version, Name: own.Name, BootID: own.BootID,
		Role: record.Reflector, Stamps: s.plan.Stamps, Threads: slices.Max(s.plan.Pairs), Needs: s.plan.CPUs, From: local,
	}
	if !s.plan.oneOfMany {
		greeting.Hold = max(s.hold(), silenceLimit)
	}
	greeting.OneOfMany = s.plan.oneOfMany
	if allowed := cpu.Allowed(); len(greeting.Needs) == 0 && len(allowed) <= greeting.Threads {
		greeting.Needs = allowed
	}
	far := welcome{Host: record.Host{Role: record.Reflector, Name: target.Address}}
	if s.reflector != nil {
		if err := s.greet(ctx, s.reflector, greeting); err != nil {
			return err
		}
		far = s.reflector.welcome
		s.local.translated = far.Translated
	}
	s.heedQuotas(far.Host)
	if err := s.placeThreads(far); err != nil {
		return err
	}
	s.header.Hosts = []record.Host{*own, far.Host}
	s.noteFallback(fallback, far)

	greeting.Ends = []end{{local, route.MAC(path.Interface)}, {peer, far.End.MAC}}
	return s.meetBoxes(ctx, target, greeting, lost)
}

// greet has a server take its role, and notes what it cannot do.
func (s *session) greet(ctx context.Context, r *remote, h hello) error {
	answer, err := r.call(ctx, request{Hello: &h})
	if err != nil {
		return err
	}
	if answer.Welcome == nil {
		return fmt.Errorf("%s did not answer hello", r.name)
	}
	r.welcome = *answer.Welcome
	r.welcome.Host.Role = h.Role
	r.session.Store(r.welcome.Session)
	s.noteUnloaded(r.name, r.welcome.Unloaded)
	if missing := lacking(r.welcome.Abilities); missing != "" {
		who := string(h.Role)
		if h.Role.Observes() {
			who += " " + r.name
		}
		s.header.Notef(notice.OldPeer, "The %s runs the older rawlat %s, which lacks these abilities: %s.", who, r.welcome.Host.Version, missing)
	}
	return nil
}

func (s *session) noteUnloaded(host string, reasons []string) {
	for _, reason := range reasons {
		s.header.Notef(notice.NoStamper, "%s goes without the stamper %s.", host, reason)
	}
}

// reach returns the two ends of the path to the target.
func (s *session) reach(ctx context.Context, target Target, lost context.CancelCauseFunc) (local, peer netip.Addr, err error) {
	if !target.Foreign {
		if s.reflector, err = dial(ctx, target.Address, target.Key, lost); err != nil {
			return local, peer, err
		}
		s.warnPassedOver(s.reflector.conn.PassedOver, s.reflector.conn.Remote())
		return s.reflector.conn.Local(), s.reflector.conn.Remote(), nil
	}
	target.Address = s.plan.withDefaultPort(target.Address)
	// Connecting a UDP socket sends nothing, and resolves the name and the source address.
	name, port, err := net.SplitHostPort(target.Address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return local, peer, fmt.Errorf("%q is no address: write HOST:PORT, with a port up to 65535", target.Address)
	}
	if s.plan.defaultPort() == 0 { // the other peers are no TCP servers
		target.Address = s.answeringAddress(ctx, target.Address)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "udp", target.Address)
	if err != nil {
		return local, peer, control.ExplainDial(name, port, err)
	}
	defer conn.Close()
	server := conn.RemoteAddr().(*net.UDPAddr).AddrPort()
	s.foreign = netip.AddrPortFrom(server.Addr().Unmap(), server.Port())
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), s.foreign.Addr(), nil
}

// placeThreads refuses to spin on shared cores: two spinning threads on one
// core take turns by the scheduler's tick, which would pass for 4 ms of network.
func (s *session) placeThreads(far welcome) error {
	own, threads := &s.local.host, slices.Max(s.plan.Pairs)
	sameKernel := far.Host.BootID == own.BootID
	var taken []int
	if sameKernel {
		taken = far.Host.CPUs
	}
	var crowded bool
	own.CPUs, crowded = cpu.Choose(threads, s.plan.CPUs, taken, own.Path.Interface)
	s.local.pinned = len(s.plan.CPUs) > 0
	crowded = crowded || far.Crowded
	switch {
	case !crowded || s.plan.Wait == record.Block:
	case s.plan.Oversubscribe:
		s.header.Warnf(notice.WaitForCPU, "more threads spin than there are cores, so the figures include waiting for a CPU")
	case s.plan.Wait == "" && threads == 1:
		s.plan.Wait = record.Block
		s.header.Notef(notice.SharedCore, "Both ends share one core, so they block instead of spinning.")
	default:
		if sameKernel {
			threads *= 2
		}
		return fmt.Errorf("%d spinning threads need a core each and there are too few (this host allows %s), so CPU contention "+
			"would pass for network time: use --wait block, fewer --pairs or another --cpu, or insist with --oversubscribe",
			threads, host.FormatCPUs(cpu.Allowed()))
	}
	if s.plan.Wait == "" {
		s.plan.Wait = record.Spin
	}
	return nil
}

func (s *session) noteFallback(own string, far welcome) {
	const gain = "which would split the receive stack from the wake-up, and split the handshake"
	switch {
	case own != "" && (far.Fallback == own || s.reflector == nil):
		s.header.Notef(notice.SocketStamps, "Using socket timestamps: %s, %s.", own, gain)
		return
	case own != "":
		s.header.Notef(notice.SocketStamps, "Using socket timestamps on %s: %s, %s.", s.local.host.Name, own, gain)
	}
	if far.Fallback != "" {
		s.header.Notef(notice.SocketStamps, "Using socket timestamps on the reflector %s: %s, %s.", far.Host.Name, far.Fallback, gain)
	}
}

func (s *session) warnOfPath() {
	own, far := s.local.host, s.header.Host(record.Reflector)
	apart := func(r *series) bool { return r.set.traits.OwnPath }
	traffic := "the traffic"
	if i := slices.IndexFunc(s.series, apart); i >= 0 {
		traffic = fmt.Sprintf("apart from %s, the traffic", s.series[i].Layer)
	}
	switch {
	case !slices.ContainsFunc(s.series, func(r *series) bool { return !apart(r) }):
	case own.Path.Loopback:
		s.header.Warnf(notice.SameHost, "%s never left this host: %s is its own address, so loopback carried it and no NIC, cable or switch was measured", traffic, s.local.peer)
	case own.BootID == far.BootID && own.Path.Virtual:
		s.header.Warnf(notice.SameHost, "%s never left this host: both ends share one kernel and %s is a virtual link", traffic, own.Path.Interface)
	}
}

// hold is the longest silence of a server that the run outlasts by its duration.
func (s *session) hold() time.Duration {
	if !s.plan.outlasts() {
		return 0
	}
	return min(s.plan.Duration+silenceLimit, maxHold)
}

// controlRoundTrip is that of the control channel to the reflector, or 0 if there is none.
func (s *session) controlRoundTrip() time.Duration {
	if s.reflector == nil {
		return 0
	}
	return s.reflector.roundTrip
}

func (s *session) remotes() (all []*remote) {
	if s.reflector != nil {
		all = append(all, s.reflector)
	}
	for _, b := range s.boxes {
		all = append(all, b.remote)
	}
	return all
}

// everywhere does the same on all hosts at once, because hooks are slow to go on and off.
func (s *session) everywhere(ctx context.Context, q request, here func() error) error {
	return errors.Join(s.atOnce(func(far *remote) (response, error) { return far.call(ctx, q) }, here)...)
}

// atOnce calls every far host while it does this one's part, and returns the error of each.
func (s *session) atOnce(call func(*remote) (response, error), here func() error) []error {
	remotes := s.remotes()
	errs := make([]error, len(remotes)+1)
	var calls sync.WaitGroup
	for i, far := range remotes {
		calls.Go(func() { _, errs[i] = call(far) })
	}
	errs[len(remotes)] = here()
	calls.Wait()
	return errs
}

func (s *session) close() error {
	for _, r := range s.remotes() {
		r.close()
	}
	if s.local == nil {
		return nil
	}
	return s.local.close()
}
