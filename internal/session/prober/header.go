package prober

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// describeRun completes the header: the series, their paths, and what a reader should know of the set-up.
func describeRun(header *record.Header, h *hosts, plan *Plan, all []*series) {
	for _, s := range all {
		describeSeries(header, plan, s)
		addPaths(header, h, s)
		header.Series = append(header.Series, s.Series)
	}
	warnOfSameHost(header, h, all)
	warnOfNextHops(header, plan, all)
	notePlainBuild(header)
	if h.reflector == nil && plan.Pause > time.Millisecond {
		header.Notef(notice.Paced, "To spare the far end, each exchange follows a pause of %s. Caches and cores go cold "+
			"in that time, which may add tens of microseconds; --pause 1ms shows how much. Compare only figures of one pace.",
			units.Time(plan.Pause))
	}
}

// describeSeries says where a series differs from what the plan asked for, or from what a reader would assume.
func describeSeries(header *record.Header, plan *Plan, s *series) {
	name := s.set.variant
	if s.Count < plan.Count {
		header.Note(notice.Resized, "Above 64K the count shrinks with the size.")
	}
	if s.Conditions.Rate > 0 && !s.steady() {
		header.Warnf(notice.RateInBatches, "%s keeps its rate only within each round and rests in between, "+
			"so queues drain and loss may be too low; its layer cannot do better", name)
	}
	if s.Conditions.DSCP != plan.DSCP {
		header.Notef(notice.Unmarked, "The packets of %s do not carry the DSCP %d.", name, plan.DSCP)
	}
	if r := s.set.rotation; len(r.ports) > 1 && r.farPorts == nil {
		header.Notef(notice.Flows, "The flows of %s differ in the echo's identifier, which most routers do not hash: "+
			"they may all take one route.", name)
	}
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		for _, fact := range s.Settings[role] {
			if fact.Concern != "" && s.Transport == record.OverRDMA {
				header.Warnf(notice.FarFromAdapter, "%s of %s: %s",
					rail.Setting(&s.Series, role, "device"), header.Host(role).Name, fact.Concern)
			}
		}
	}
	warnOfSlowStart(header, s)
	if s.Layer == record.AFXDP {
		noteXDPMode(header, s)
	}
}

// noteXDPMode says how each end's AF_XDP socket works, since that decides what its figures mean.
func noteXDPMode(header *record.Header, s *series) {
	modeOf := func(role record.Role) string {
		return fmt.Sprintf("in %s mode on %s XDP",
			rail.Setting(&s.Series, role, record.XDPMode), rail.Setting(&s.Series, role, record.XDPHook))
	}
	if near, far := modeOf(record.Prober), modeOf(record.Reflector); near == far {
		header.Notef(notice.XDPMode, "afxdp ran %s, at both ends.", near)
	} else {
		header.Notef(notice.XDPMode, "afxdp ran %s at the prober, and %s at the reflector.", near, far)
	}
}

// addPaths gives a series the paths that its stamps may lie on, with the points of every plugin.
func addPaths(header *record.Header, h *hosts, s *series) {
	added := map[record.Role][]probe.Point{
		record.Prober: slices.Concat(s.set.traits.Points, h.points), record.Reflector: s.set.farPoints,
	}
	for _, server := range h.servers() {
		if s.set.crosses(server) {
			added[server.Role()] = slices.Concat(added[server.Role()], server.Points)
		}
	}
	var boxes []record.Role
	for _, box := range s.set.boxes {
		boxes = append(boxes, box.Role())
	}
	for _, path := range points.For(&s.Series, boxes) {
		for role, own := range added {
			for _, point := range own {
				points.Insert(path, role, point)
			}
		}
		for _, address := range s.leftOut {
			path.Stops[0].Holds = append(path.Stops[0].Holds, record.Unstamped{Host: boxes[0], Name: "neighbour " + address})
		}
		id := listPath(header, path)
		s.PathIDs, s.Paths = append(s.PathIDs, id), append(s.Paths, header.Paths[id])
	}
}

// listPath puts a path into the header, unless an equal one is there.
func listPath(header *record.Header, path *record.StampPath) record.PathID {
	for id, listed := range header.Paths {
		if reflect.DeepEqual(listed, path) {
			return id
		}
	}
	id := record.PathID(strconv.Itoa(len(header.Paths) + 1))
	header.Paths[id] = path
	return id
}

// warnOfSlowStart names the setting by which a pause makes a large TCP message take several round trips. Linux shrinks
// the window to ten segments after an idle time of one retransmission timeout (tcp_slow_start_after_idle_check).
func warnOfSlowStart(header *record.Header, s *series) {
	const segments, shortestTimeout = 10, 200 * time.Millisecond
	window, idle := segments*s.set.traits.PacketSize, s.Conditions.Pause
	if s.Conditions.Rate > 0 {
		idle = s.interval() - s.roundTrip
	}
	if s.Transport != record.OverTCP || s.Size <= window || idle <= shortestTimeout {
		return
	}
	if setting, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_slow_start_after_idle"); strings.TrimSpace(string(setting)) == "1" {
		header.Warnf(notice.SlowStart, "%s idles for so long that each message of over %s begins in slow start, and takes "+
			"more round trips than on a busy connection: set net.ipv4.tcp_slow_start_after_idle=0 on both hosts to "+
			"measure without that", s.set.variant, units.Size(window))
	}
}

func warnOfSameHost(header *record.Header, h *hosts, all []*series) {
	ownPath := func(s *series) bool { return s.set.traits.OwnPath }
	traffic := "the traffic"
	if i := slices.IndexFunc(all, ownPath); i >= 0 {
		traffic = fmt.Sprintf("apart from %s, the traffic", all[i].Layer)
	}
	switch path := h.local.Path; {
	case !slices.ContainsFunc(all, func(s *series) bool { return !ownPath(s) }):
	case path.Loopback:
		header.Warnf(notice.SameHost, "%s never left this host: %s is its own address, so loopback carried it and no NIC, "+
			"cable or switch was measured", traffic, h.local.Peer)
	case h.sharesKernel() && path.Virtual:
		header.Warnf(notice.SameHost, "%s never left this host: both ends share one kernel and %s is a virtual link",
			traffic, path.Interface)
	}
}

// warnOfNextHops says when a run sees only one of several routes. Handshakes alone would take them all.
func warnOfNextHops(header *record.Header, plan *Plan, all []*series) {
	oneFlow := slices.ContainsFunc(all, func(s *series) bool { return s.Answerer != record.ByKernel && !s.set.traits.OwnPath })
	for _, h := range header.Hosts {
		has := fmt.Sprintf("the %s's route has %d next hops", h.Role, h.Path.NextHops)
		switch {
		case h.Path.NextHops == 0 || plan.Flows > 1:
		case oneFlow:
			header.Warn(notice.NextHops, has+", and a flow takes only one, so the next run may measure another path: "+
				"--flows 16 measures them side by side")
		default:
			header.Warn(notice.NextHops, has+", which the figures may mix: --flows 16 tells them apart")
		}
	}
}

// notePlainBuild says so if either end runs its timed loops in a plain build.
func notePlainBuild(header *record.Header) {
	var plain []record.Role
	for _, h := range header.Hosts {
		isPlain := slices.ContainsFunc(h.Facts, func(f record.Fact) bool { return f.Name == host.PlainBuild.Name })
		if isPlain && !h.Role.Observes() {
			plain = append(plain, h.Role)
		}
	}
	if len(plain) == 0 {
		return
	}
	who := "Both ends run"
	if len(plain) == 1 {
		who = fmt.Sprintf("The %s runs", plain[0])
	}
	note := fmt.Sprintf("%s a plain build of rawlat: %s.", who, host.PlainBuild.Concern)
	header.Note(notice.PlainBuild, note)
}
