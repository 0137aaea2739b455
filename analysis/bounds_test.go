package analysis_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func onLinks(link record.Path, legs []synth.Leg) synth.Run {
	run := exact(udp, legs)
	run.Header.Hosts = synth.Hosts()
	for i := range run.Header.Hosts {
		link.Interface = "eth0"
		run.Header.Hosts[i].Path, run.Header.Hosts[i].Stamps = link, record.SourceEBPF
	}
	return run
}

// withDriverIn stamps the last 100 ns before each dev_in apart.
func withDriverIn(legs []synth.Leg) (with []synth.Leg) {
	for _, l := range legs {
		if l.To.Point == record.DevIn && !l.Hidden {
			with, l.Takes = append(with, leg(l.To.Host, l.To.Direction, record.DriverIn, l.Takes-100)), 100
		}
		with = append(with, l)
	}
	return with
}

// hiding names the segments that bound a series' network.
func hiding(s *analysis.Series) (names string) {
	for _, segment := range s.Segments {
		if segment.MayHold(analysis.Network) {
			names += segment.Name
		}
	}
	return names
}

func TestSoftwareBeyondAHostsStampsMakesOnlyItsOwnStretchABound(t *testing.T) {
	xdp := record.Unstamped{Host: record.Reflector, Name: "XDP program"}
	tap := record.Unstamped{Host: record.Reflector, Name: "capture"}
	queue := record.Unstamped{Host: record.Prober, Name: "queue"}
	for _, c := range []struct {
		path    []synth.Leg
		holds   []record.Unstamped
		name    string
		network analysis.Nanos // of the 4 us
	}{
		{synth.Software(), []record.Unstamped{xdp}, "network + reflector's XDP program", 0},
		{synth.Software(), []record.Unstamped{xdp, queue, tap}, "network + prober's queue + reflector's XDP program, capture", 0},
		{synth.Observed(), []record.Unstamped{xdp}, "links switch-reflector + reflector's XDP program", 3000},
		{synth.Full(), []record.Unstamped{queue}, "prober driver + NIC + prober's queue", 3300},
	} {
		run := exact(udp, c.path)
		run.Edit = func(round *record.Round) { round.Batches[0].Holds = c.holds }
		s := summarize(t, run).Series[0]
		if hiding(s) != c.name || s.Typical.In(analysis.Network) != c.network || s.AtMost[analysis.Network].Max != 4000 ||
			s.Typical.In(analysis.Unattributed) != 4000-c.network || s.Components.Stack.Max != 4500 {
			t.Errorf("want %q, got %q in %+v", c.name, hiding(s), s.Typical)
		}
	}
}

func TestSoftwareBeyondABoxsStampsLeavesNetworkWhole(t *testing.T) {
	run := exact(udp, synth.Observed())
	run.Edit = func(round *record.Round) {
		round.Batches[0].Holds = []record.Unstamped{{Host: record.Observer, Name: "XDP program"}}
	}
	s := summarize(t, run).Series[0]
	if hiding(s) != "" || s.Components.Network.Max != 4000 || s.Switch.Max != 2000 || s.AtMost[analysis.Switch].Max != 4000 {
		t.Errorf("%+v, at most %+v", s.Typical, s.AtMost)
	}
}

func TestAnOldFilesDoubtsBecomeBounds(t *testing.T) {
	whole, noDevOut := synth.Software(), synth.Without(synth.Software(), record.DevOut)
	polling := func(run *synth.Run) {
		run.Header.Hosts[1].Facts = []record.Fact{{Name: "busy polling", Value: "busy_read 50", Concern: "packets wait"}}
	}
	bySocket := func(layer record.Layer, farKernel string) func(*synth.Run) {
		return func(run *synth.Run) {
			run.Series[0].Layer = layer
			run.Header.Hosts[0].BootID, run.Header.Hosts[1].BootID, run.Header.Hosts[1].Stamps = "a", farKernel, record.SourceSocket
		}
	}
	inBatches := func(run *synth.Run) {
		run.Edit = func(round *record.Round) {
			round.Batches[0].Doubts = []record.Doubt{{Code: points.UnseenQueue, Over: record.Network}}
		}
	}
	veth := record.Path{Queue: record.NoQueue, Virtual: true}
	for name, c := range map[string]struct {
		link record.Path
		legs []synth.Leg
		edit func(*synth.Run)
		want string
	}{
		"no queue":           {veth, noDevOut, nil, ""},
		"a stamped queue":    {record.Path{Queue: "fq"}, whole, nil, ""},
		"an unstamped queue": {record.Path{Queue: "fq"}, noDevOut, nil, "reflector's queue"},
		"a stamped ring":     {record.Path{Queue: "fq", Ring: true}, withDriverIn(whole), nil, ""},
		"an unstamped ring":  {record.Path{Queue: "fq", Ring: true}, whole, nil, "reflector's receive driver"},
		"an inspected ring":  {record.Path{Queue: "fq", Ring: true, Inspected: true}, whole, polling, ""},
		"a first veth":       {record.Path{Virtual: true}, noDevOut, nil, "reflector's queue"},
		"a first bridge":     {record.Path{Virtual: true, Driver: "bridge"}, whole, nil, "reflector's queue"},
		"a first adapter":    {record.Path{}, noDevOut, nil, "reflector's queue, receive driver"},
		"a polled ring":      {record.Path{Queue: "fq", Ring: true}, withDriverIn(whole), polling, "reflector's busy polling"},
		"no ring to poll":    {veth, whole, polling, ""},
		"TCP in one kernel":  {veth, whole, bySocket(record.TCP, "a"), "reflector's IP input and firewall"},
		"TCP in two":         {veth, whole, bySocket(record.TCP, "b"), ""},
		"UDP in one kernel":  {veth, whole, bySocket(record.UDP, "a"), ""},
		"a batch's":          {veth, whole, inBatches, "reflector's queue"},
	} {
		run := onLinks(c.link, c.legs)
		if c.edit != nil {
			c.edit(&run)
		}
		summary := summarize(t, run)
		s := summary.Series[0]
		if !strings.HasSuffix(hiding(s), c.want) || (s.Components.Network != nil) != (c.want == "") || len(summary.Warnings) > 0 {
			t.Errorf("%s: want %q, got %q, with the warnings %q", name, c.want, hiding(s), summary.Warnings)
		}
	}
}

func TestAnOldSeriesThatSomethingElseAnsweredHasNoFigures(t *testing.T) {
	run := exact(udp, synth.Software())
	run.Series = append(run.Series, synth.Layer(record.Handshake, 64))
	run.Edit = func(round *record.Round) {
		round.Batches[1].Doubts = []record.Doubt{{Code: notice.NeverLeft, Over: record.RoundTrip, Text: "it never left"}}
	}
	summary := summarize(t, run)
	if len(summary.Series) != 1 || len(summary.Contrasts) > 0 || !mentions(summary.Warnings, "handshake", "it never left") {
		t.Errorf("%+v", summary)
	}
}

func TestAPeersStampsAreUsedOnlyIfTheyKeepTime(t *testing.T) {
	series := synth.Layer(record.STAMP, 64)
	series.Answerer = record.ByPeer
	path := []synth.Leg{
		leg(record.Prober, record.Request, record.UserSend, 7*time.Millisecond), leg(record.Prober, record.Request, record.DevOut, 2000),
		leg(record.Reflector, record.Request, record.UserRecv, 25e3), leg(record.Reflector, record.Reply, record.UserSend, 2e6),
		leg(record.Prober, record.Reply, record.DevIn, 25e3), leg(record.Prober, record.Reply, record.UserRecv, 2000),
	}
	for name, c := range map[string]struct {
		clock func(record.Stamp) record.Stamp
		used  bool
	}{
		"right":           {func(s record.Stamp) record.Stamp { return s + 12345 }, true},
		"50 ppm fast":     {func(s record.Stamp) record.Stamp { return s + s/20_000 }, true},
		"PTP read as NTP": {func(s record.Stamp) record.Stamp { return s/1e9*1e9 + s%1e9*1e9>>32 }, true},
		"at half speed":   {func(s record.Stamp) record.Stamp { return s / 2 }, true},
		"a tenth fast":    {func(s record.Stamp) record.Stamp { return s + s/10 }, true},
		"frozen":          {func(record.Stamp) record.Stamp { return 77 }, false},
		"backwards":       {func(s record.Stamp) record.Stamp { return 1<<50 - s }, false},
		"in ticks":        {func(s record.Stamp) record.Stamp { return s / 1e7 * 1e7 }, false},
	} {
		run := exact(series, path)
		run.PerRound = 150
		run.Edit = editStamps(func(c record.Column) bool { return c.Host == record.Reflector },
			func(_ int, stamp record.Stamp) record.Stamp { return c.clock(stamp) })
		summary := summarize(t, run)
		s, want, hides := summary.Series[0], 2050e3, "network + far host"
		if c.used {
			want, hides = 50e3, "network + reflector's stack"
		}
		if got := s.Typical.AtMost(analysis.Network); !near(got, want, 200) || !strings.HasPrefix(hiding(s), hides) ||
			s.Components.Network != nil || !c.used && !summary.Has(notice.FarStamps) {
			t.Errorf("%s: network is at most %v, in %q", name, got, hiding(s))
		}
	}
}

func TestDriverInMovesTimeFromTheLinksToItsHost(t *testing.T) {
	without := summarize(t, exact(udp, synth.Observed())).Series[0]
	with := summarize(t, exact(udp, withDriverIn(synth.Observed()))).Series[0]
	moved := func(a, b *analysis.Stats) analysis.Nanos { return b.Mean.Value - a.Mean.Value }
	got := [3]analysis.Nanos{
		moved(without.Components.Network, with.Components.Network), moved(without.Components.Stack, with.Components.Stack),
		moved(without.Switch, with.Switch),
	}
	if got != [3]analysis.Nanos{-200, 200, 200} {
		t.Errorf("network, stack and switch moved by %v", got)
	}
	for _, segment := range without.Segments {
		if with.Segments.Named(segment.Name) == nil {
			t.Errorf("%q is gone from %v", segment.Name, with.Segments)
		}
	}
}

func TestAStampedQueueIsComparedWithNone(t *testing.T) {
	a := summarize(t, onLinks(record.Path{Queue: record.NoQueue}, synth.Without(synth.Software(), record.DevOut)))
	b := summarize(t, onLinks(record.Path{Queue: "fq"}, synth.Software()))
	comparison, err := compare.Runs([]*analysis.Summary{a}, []*analysis.Summary{b})
	if err != nil {
		t.Fatal(err)
	}
	named := slices.Contains(comparison.Settings, compare.Setting{Name: "prober queue", A: "none", B: "fq"})
	if len(comparison.Series[0].Components) != 3 || !named {
		t.Errorf("%+v", comparison)
	}
}
