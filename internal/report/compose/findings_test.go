package compose

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func summarize(t *testing.T, seed uint64, series ...synth.Series) *analysis.Summary {
	t.Helper()
	summary, err := analysis.Summarize(synth.Run{Series: series, Rounds: 12, PerRound: 200, Seed: seed}.Reader())
	if err != nil {
		t.Fatal(err)
	}
	return summary
}

// steady takes 10 us, and the given time more in the prober's send stack.
func steady(layer record.Layer, more time.Duration) synth.Series {
	series := synth.Layer(layer, 64)
	series.Path, series.Vary = synth.Delayed(synth.Software(), record.Prober, record.QueueOut, more), synth.Exact
	return series
}

// stalling is steady, but one exchange in twenty wakes the reflector 40 us late.
func stalling(layer record.Layer) synth.Series {
	series := steady(layer, 0)
	series.Vary = func(random *rand.Rand, _ int, leg synth.Leg) time.Duration {
		if leg.To.Host == record.Reflector && leg.To.Point == record.UserRecv && random.IntN(20) == 0 {
			return leg.Takes + 40*time.Microsecond
		}
		return leg.Takes
	}
	return series
}

// drifting takes twice as long from the middle of the run on.
func drifting(series synth.Series) synth.Series {
	series.Vary = func(_ *rand.Rand, round int, leg synth.Leg) time.Duration {
		return leg.Takes * time.Duration(1+round/6)
	}
	return series
}

func wantSaid(t *testing.T, findings []string, said, unsaid []string) {
	t.Helper()
	all := strings.Join(findings, "\n")
	for _, phrase := range slices.Concat(said, unsaid) {
		if strings.Contains(all, phrase) != slices.Contains(said, phrase) {
			t.Errorf("wrong about %q:\n%s", phrase, all)
		}
	}
}

// An interruption hits each stretch by its length. The network is the longest segment, and the stack the longest component.
func TestAPeriodicInterruptionIsNotPutDownToTheNetwork(t *testing.T) {
	series := steady(record.UDP, 2000)
	var now, next time.Duration
	series.Vary = func(random *rand.Rand, _ int, leg synth.Leg) time.Duration {
		takes := leg.Takes + time.Duration(random.IntN(50))
		if now+takes >= next {
			takes, next = takes+100*time.Microsecond, next+500*time.Microsecond
		}
		now += takes
		return takes
	}
	summary, err := analysis.Summarize(synth.Run{Series: []synth.Series{series}, Rounds: 8, PerRound: 4000}.Reader())
	if err != nil {
		t.Fatal(err)
	}
	wantSaid(t, findings(summary), []string{"of it in the kernel stack", "recur every 500 µs"}, []string{"“network”"})
}

func TestFindingsFollowTheData(t *testing.T) {
	udp, emulated, silent := steady(record.UDP, 0), steady(record.RoCEEmu, 0), steady(record.UDP, 0)
	emulated.Caveat, silent.Loss = "not RDMA latency", 1
	for name, c := range map[string]struct {
		series       []synth.Series
		said, unsaid []string
	}{
		"a dearer layer": {[]synth.Series{udp, steady(record.TCP, 2100)}, []string{
			"UDP round trip of 64 B takes 10.0 µs", "45% is in the kernel stack, 40% in the network and 15% in userspace",
			"TCP costs 2.10 µs more than UDP", "all of it in the kernel stack", "No exchange was lost",
		}, []string{"near p99"}},
		"a cheaper layer":   {[]synth.Series{udp, steady(record.TCP, -500)}, []string{"TCP takes 500 ns less than UDP"}, []string{"costs"}},
		"equal layers":      {[]synth.Series{udp, steady(record.TCP, 0)}, []string{"cannot tell TCP from UDP"}, []string{"costs"}},
		"a gap under drift": {[]synth.Series{drifting(udp), drifting(steady(record.TCP, 500))}, []string{"TCP costs 750 ns more than UDP"}, []string{"cannot tell"}},
		"a tail":            {[]synth.Series{stalling(record.UDP)}, []string{"40.0 µs longer", "all of it in userspace, where the segment “reflector wake-up”"}, nil},
		"a caveat":          {[]synth.Series{emulated}, []string{"Note: not RDMA latency"}, nil},
		"a caveat left out": {[]synth.Series{emulated, udp}, []string{"UDP"}, []string{"roce-emu"}},
		"no reply":          {[]synth.Series{silent}, []string{"No series has", "2,400 of 2,400"}, []string{"takes"}},
	} {
		t.Run(name, func(t *testing.T) { wantSaid(t, Run(summarize(t, 0, c.series...)).Findings, c.said, c.unsaid) })
	}
}

func TestAComparisonSpeaksOfATailThatGrewAlone(t *testing.T) {
	side := func(series synth.Series) []*analysis.Summary {
		return []*analysis.Summary{summarize(t, 1, series), summarize(t, 2, series)}
	}
	comparison, err := compare.Runs(side(steady(record.UDP, 0)), side(stalling(record.UDP)))
	if err != nil {
		t.Fatal(err)
	}
	wantSaid(t, Comparison(comparison, "a", "b").Findings, []string{"no detectable difference in 1 of 1", "At p99", "from 10.0 µs to 50.0 µs"}, nil)
}

func TestASelectionSetsLikeBesideLike(t *testing.T) {
	all := strings.Fields("a1 b1 a2 b2 a3 b3 a4 b4 a5 b5")
	for n, want := range map[int]string{1: "a1", 3: "a1 b1", 6: "a1 a3 a5 b1 b3 b5", 10: strings.Join(all, " ")} {
		if got := strings.Join(balanced(all, n, func(item string) byte { return item[0] }), " "); got != want {
			t.Errorf("%d of them are %s, want %s", n, got, want)
		}
	}
}
