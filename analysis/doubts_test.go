package analysis_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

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

func TestAMissingPointIsDoubtedOnlyWhereTimeMayHideBehindIt(t *testing.T) {
	whole, noDevOut := synth.Software(), synth.Without(synth.Software(), record.DevOut)
	for name, c := range map[string]struct {
		link record.Path
		legs []synth.Leg
		want []record.Code
	}{
		"no queue":           {record.Path{Queue: record.NoQueue}, noDevOut, nil},
		"a stamped queue":    {record.Path{Queue: "fq"}, whole, nil},
		"an unstamped queue": {record.Path{Queue: "fq"}, noDevOut, []record.Code{notice.UnseenQueue}},
		"a stamped ring":     {record.Path{Queue: "fq", Ring: true}, withDriverIn(whole), nil},
		"an unstamped ring":  {record.Path{Queue: "fq", Ring: true}, whole, []record.Code{notice.UnseenDriver}},
		"an old veth":        {record.Path{Virtual: true}, noDevOut, []record.Code{notice.UnseenQueue}},
		"an old loaded veth": {record.Path{Virtual: true}, whole, nil},
		"an old bridge":      {record.Path{Virtual: true, Driver: "bridge"}, whole, []record.Code{notice.UnseenQueue}},
		"an old adapter":     {record.Path{}, noDevOut, []record.Code{notice.UnseenQueue, notice.UnseenDriver}},
	} {
		summary := summarize(t, onLinks(c.link, c.legs))
		var got []record.Code
		for _, doubt := range summary.Series[0].Doubts {
			got = append(got, doubt.Code)
			if !doubt.Overstates(record.Network) || !doubt.Understates(record.Stack) || !hasCode(summary, doubt.Code) {
				t.Errorf("%s: %+v, with the warnings %q", name, doubt, summary.Warnings)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the doubts are %v, want %v", name, got, c.want)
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

func TestARingWaitIsDoubtedOnlyWhereThereIsARing(t *testing.T) {
	for _, ring := range []bool{false, true} {
		run := onLinks(record.Path{Queue: record.NoQueue, Ring: ring}, withDriverIn(synth.Software()))
		run.Header.Hosts[1].Facts = []record.Fact{{Name: points.BusyPolling, Value: "busy_read 50", Concern: "packets wait"}}
		if summary := summarize(t, run); hasCode(summary, notice.RingWait) != ring {
			t.Errorf("with ring=%v the doubts are %v", ring, summary.Series[0].Doubts)
		}
	}
}

func TestNoNumberOfDoubtsHidesAFigure(t *testing.T) {
	figures := []record.Component{record.Network, record.Stack, record.Switch, record.RoundTrip}
	rapid.Check(t, func(t *rapid.T) {
		last := rapid.SampledFrom(figures).Draw(t, "figure")
		run := exact(udp, synth.Software())
		var doubts []record.Doubt
		for i := range rapid.IntRange(0, 200).Draw(t, "others") {
			doubts = append(doubts, record.Doubt{Over: record.Userspace, Text: fmt.Sprint(i)})
		}
		doubts = append(doubts, record.Doubt{Under: last})
		run.Edit = func(round *record.Round) { round.Batches[0].Doubts = doubts }
		kept := summarize(t, run).Series[0].Doubts
		if len(kept) > 13 || !slices.ContainsFunc(kept, func(d record.Doubt) bool { return d.Understates(last) }) {
			t.Fatalf("%v were kept", kept)
		}
	})
}

func TestLayersThatArePlacedApartAreWarnedOf(t *testing.T) {
	usual := record.Placement{Out: []string{"eth0"}, CPUs: []int{1}}
	for name, c := range map[string]struct {
		tcp  record.Placement
		ring bool
		want record.Code
	}{
		"alike":                  {usual, true, ""},
		"unknown":                {record.Placement{}, true, ""},
		"another link":           {record.Placement{Out: []string{"eth1"}}, false, notice.UnlikeInterfaces},
		"another CPU":            {record.Placement{CPUs: []int{0}}, true, notice.UnlikeCPUs},
		"the sender's other CPU": {record.Placement{CPUs: []int{0}}, false, ""},
	} {
		run := onLinks(record.Path{Queue: record.NoQueue, Ring: c.ring}, synth.Software())
		run.Series = append(run.Series, synth.Layer(record.TCP, 64))
		run.Edit = func(round *record.Round) {
			round.Batches[0].Placement.Add(record.Reflector, usual)
			round.Batches[1].Placement.Add(record.Reflector, c.tcp)
		}
		summary := summarize(t, run)
		for _, warning := range []record.Code{notice.UnlikeInterfaces, notice.UnlikeCPUs} {
			if hasCode(summary, warning) != (warning == c.want) {
				t.Errorf("%s: the warnings are %q", name, summary.Warnings)
			}
		}
	}
}

func TestProbesThatNoAdapterReceivedNeverLeftAKernelThatBothEndsShare(t *testing.T) {
	for _, farKernel := range []string{"same", "other"} {
		for _, noRing := range []bool{false, true} {
			run := onLinks(record.Path{Queue: record.NoQueue}, synth.Software())
			run.Header.Hosts[0].BootID, run.Header.Hosts[1].BootID = "same", farKernel
			run.Edit = func(round *record.Round) {
				for _, role := range []record.Role{record.Prober, record.Reflector} {
					round.Batches[0].Placement.Add(role, record.Placement{CPUs: []int{0}, NoRing: noRing})
				}
			}
			if summary := summarize(t, run); hasCode(summary, notice.NeverLeft) != (noRing && farKernel == "same") {
				t.Errorf("%s kernel, no ring %v: %q", farKernel, noRing, summary.Warnings)
			}
		}
	}
}
