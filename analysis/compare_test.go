package analysis_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// setUp is a path that can be measured again and again, each run at its own speed.
type setUp struct {
	sizes    []record.Size // 64
	path     []synth.Leg   // synth.Software
	crossing time.Duration // added by the switch
	perByte  float64
	edit     func(*synth.Run)
}

func (u setUp) runs(t *testing.T, random *rand.Rand, n int) (runs []*analysis.Summary) {
	if u.sizes == nil {
		u.sizes = []record.Size{64}
	}
	if u.path == nil {
		u.path = synth.Software()
	}
	for range n {
		run := synth.Run{Rounds: 6, PerRound: 20, Seed: random.Uint64()}
		speed := math.Exp(0.02 * random.NormFloat64())
		for _, size := range u.sizes {
			series := synth.Layer(record.UDP, size)
			series.Path = u.path
			series.Vary = func(random *rand.Rand, round int, leg synth.Leg) time.Duration {
				takes := time.Duration(speed * float64(synth.Jitter(random, round, leg)))
				if leg.To.Host == record.Observer && leg.To.Point == record.QueueOut {
					takes += u.crossing + time.Duration(u.perByte*float64(size))
				}
				return takes
			}
			run.Series = append(run.Series, series)
		}
		if u.edit != nil {
			u.edit(&run)
		}
		runs = append(runs, summarize(t, run))
	}
	return runs
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(5, 6)) }

func compared(t *testing.T, a, b []*analysis.Summary) *compare.Comparison {
	t.Helper()
	comparison, err := compare.Runs(a, b)
	if err == nil {
		_, err = json.Marshal(comparison)
	}
	if err != nil {
		t.Fatal(err)
	}
	return comparison
}

func isolate(t *testing.T, a, b []*analysis.Summary, options compare.SwitchOptions) *compare.SwitchLatency {
	t.Helper()
	latency, err := compare.IsolateSwitch(a, b, options)
	if err == nil {
		_, err = json.Marshal(latency)
	}
	if err != nil {
		t.Fatal(err)
	}
	return latency
}

func TestADifferenceLandsInItsComponent(t *testing.T) {
	random := seeded()
	a, b := setUp{}.runs(t, random, 5), setUp{crossing: 2 * time.Microsecond}.runs(t, random, 5)
	d := compared(t, a, b).Series[0]
	got := []compare.Verdict{d.P50.Verdict, d.Components[analysis.Network].Verdict, d.Components[analysis.Stack].Verdict}
	if !slices.Equal(got, []compare.Verdict{compare.Slower, compare.Slower, compare.NoDifference}) || !near(d.P50.Change.Value, 4000, 400) {
		t.Errorf("%+v", d)
	}
	if back := compared(t, b, a).Series[0].P50; back.Verdict != compare.Faster || back.Change.Low != -d.P50.Change.High {
		t.Errorf("the other way round: %+v", back)
	}
}

func TestIdenticalSetUpsAreRarelyCalledDifferent(t *testing.T) {
	const tries = 1000
	random := seeded()
	runs := setUp{sizes: []record.Size{64, 128, 256, 512}}.runs(t, random, 100)
	for _, n := range []int{2, 3, 5} {
		alarms := 0
		for range tries {
			random.Shuffle(len(runs), func(i, j int) { runs[i], runs[j] = runs[j], runs[i] })
			c, err := compare.Runs(runs[:n], runs[n:2*n])
			if err != nil {
				t.Fatal(err)
			}
			if slices.ContainsFunc(c.Series, func(d compare.SeriesDifference) bool {
				different := d.P50.Verdict != compare.NoDifference
				for _, component := range d.Components {
					different = different || component.Verdict != compare.NoDifference
				}
				return different
			}) {
				alarms++
			}
		}
		t.Logf("%d runs a side: %d false alarms in %d", n, alarms, tries)
		if alarms > tries/20 {
			t.Error("too many")
		}
	}
}

func TestOneRunOrItsCopiesGiveNoVerdict(t *testing.T) {
	random := seeded()
	a, b := setUp{}.runs(t, random, 1), setUp{crossing: 20 * time.Microsecond}.runs(t, random, 3)
	c := compared(t, slices.Repeat(a, 3), b)
	if d := c.Series[0].P50; d.Verdict != compare.TooFewRuns || d.Change.Bounded() || !near(d.Change.Value, 40e3, 1e3) {
		t.Errorf("%+v", d)
	}
	if !mentions(c.Notes, "several runs a side") || !mentions(c.Warnings, "copies") {
		t.Errorf("notes %q, warnings %q", c.Notes, c.Warnings)
	}
}

func TestTheRunsWarningsArePassedOnOnce(t *testing.T) {
	random := seeded()
	busy := setUp{edit: func(run *synth.Run) {
		cpu := record.Scheduled{Wall: 100, RunQueue: time.Duration(30 + random.IntN(60))}
		run.Edit = func(round *record.Round) { round.Batches[0].CPU = map[record.Role]record.Scheduled{record.Prober: cpu} }
	}}
	c := compared(t, setUp{}.runs(t, random, 2), append(busy.runs(t, random, 3), setUp{}.runs(t, random, 1)...))
	if len(c.Warnings) != 1 || !mentions(c.Warnings, "B, in 3 of 4 runs", "waiting for a CPU") {
		t.Errorf("warnings: %q", c.Warnings)
	}
}

func hosts(edit func(reflector *record.Host)) func(*synth.Run) {
	return func(run *synth.Run) {
		run.Header.Hosts = synth.Hosts()
		edit(&run.Header.Hosts[1])
	}
}

func TestMismatchesAreNamed(t *testing.T) {
	random := seeded()
	a := setUp{}.runs(t, random, 2)
	for want, b := range map[string]setUp{
		"sizes differ (A: 64; B: 1K)":         {sizes: []record.Size{1024}},
		"layers differ (A: udp; B: tcp)":      {edit: func(run *synth.Run) { run.Series[0].Layer = record.TCP }},
		"udp 64 spin, and B has udp 64 block": {edit: func(run *synth.Run) { run.Series[0].Conditions.Wait = record.Block }},
		"B holds no answered exchange":        {edit: func(run *synth.Run) { run.Series[0].Loss = 1 }},
		"differ (A: 10 Gbit/s; B: 1 Gbit/s)":  {edit: hosts(func(h *record.Host) { h.Path.Speed = 1e9 })},
	} {
		if _, err := compare.IsolateSwitch(a, b.runs(t, random, 2), compare.SwitchOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	b := setUp{
		sizes: []record.Size{64, 1024}, path: synth.Without(synth.Software(), record.SocketIn),
		edit: hosts(func(h *record.Host) { h.Facts = []record.Fact{{Name: "governor", Value: "powersave"}} }),
	}.runs(t, random, 2)
	c := compared(t, a, b)
	if !slices.Equal(c.Settings, []compare.Setting{{Name: "reflector governor", A: "none", B: "powersave"}}) || len(c.Series[0].Components) > 0 ||
		!mentions(c.Warnings, "only in B", "udp 1K") || !mentions(c.Warnings, "not stamped alike") {
		t.Errorf("%+v", c)
	}
	if s := isolate(t, a, b, compare.SwitchOptions{}); s.Series[0].Basis != compare.FromRoundTrip || !mentions(s.Warnings, "more than the switch", "governor") {
		t.Errorf("%+v", s)
	}
	if c := compared(t, a, slices.Concat(a, b)); !mentions(c.Warnings, "B: its runs are not of one set-up") {
		t.Errorf("warnings: %q", c.Warnings)
	}
}

func TestACrossingUnderEachConvention(t *testing.T) {
	random := seeded()
	direct, switched := setUp{}.runs(t, random, 5), setUp{crossing: 5 * time.Microsecond}.runs(t, random, 5)
	c := isolate(t, direct, switched, compare.SwitchOptions{CableMetres: 30}).Series[0]
	if c.Basis != compare.FromNetwork || c.FIFO.Low > 4850 || c.FIFO.High < 4850 || c.FIFO.High-c.FIFO.Low > 300 {
		t.Errorf("%+v", c)
	}
	// 64 bytes of UDP are a frame of 110, which takes 88 ns at 10G.
	if !near(c.FILO.Value-c.FIFO.Value, 88, 1e-6) || !near(c.FIFO.Low-c.LIFO.Low, 88, 1e-6) {
		t.Errorf("%+v", c)
	}
	if c := isolate(t, direct[:1], switched, compare.SwitchOptions{Link: 1e9}).Series[0]; c.FIFO.Bounded() || !near(c.FILO.Value-c.FIFO.Value, 880, 1e-6) {
		t.Errorf("one run at 1G: %+v", c)
	}
	if warnings := isolate(t, switched, direct, compare.SwitchOptions{}).Warnings; !mentions(warnings, "negative") {
		t.Errorf("swapped: %q", warnings)
	}
}

func TestForwardingIsToldFromASweep(t *testing.T) {
	random := seeded()
	sizes := []record.Size{64, 256, 512, 1024, 64 << 10}
	for _, n := range []int{1, 3} {
		direct := setUp{sizes: sizes}.runs(t, random, n)
		for want, perByte := range map[compare.Mode]float64{compare.CutThrough: 0, compare.StoreAndForward: 0.8} {
			switched := setUp{sizes: sizes, crossing: time.Microsecond, perByte: perByte}.runs(t, random, n)
			f := isolate(t, direct, switched, compare.SwitchOptions{}).Forwarding[0]
			if f.Mode != want || !near(f.PerByte.Value, perByte, 0.05) || f.ByteTime != 0.8 {
				t.Errorf("%d runs of %s: %+v", n, want, f)
			}
		}
	}
	// Two bytes apart, the sizes say nothing about the slope.
	narrow := setUp{sizes: []record.Size{64, 66}}
	if f := isolate(t, narrow.runs(t, random, 3), narrow.runs(t, random, 3), compare.SwitchOptions{}).Forwarding[0]; f.Mode != compare.Undecided {
		t.Errorf("%+v", f)
	}
}

func TestAcrossRuns(t *testing.T) {
	run := func(value analysis.Nanos) analysis.Estimate {
		return analysis.Estimate{Value: value, Low: value - 1, High: value + 1}
	}
	// The standard error is 57.7, and Student's t for two degrees of freedom 4.303.
	if e := stats.Across([]analysis.Estimate{run(900), run(1000), run(1100)}); e.Value != 1000 || !near(e.High, 1248.4, 0.1) {
		t.Errorf("%+v", e)
	}
	if e := stats.Across([]analysis.Estimate{run(analysis.Nanos(math.NaN())), run(900)}); e != run(900) {
		t.Errorf("%+v", e)
	}
}

func TestAComparisonThatCouldSeeNothingSaysSo(t *testing.T) {
	random := seeded()
	erratic := func() []*analysis.Summary {
		return append(setUp{}.runs(t, random, 1), setUp{crossing: 2 * time.Microsecond}.runs(t, random, 1)...)
	}
	if c := compared(t, erratic(), erratic()); c.Series[0].P50.Verdict != compare.NoDifference || !mentions(c.Warnings, "udp 64", "could not detect") {
		t.Errorf("of erratic runs: %+v", c)
	}
	if c := compared(t, setUp{}.runs(t, random, 5), setUp{}.runs(t, random, 5)); mentions(c.Warnings, "could not detect") {
		t.Errorf("of steady runs: %q", c.Warnings)
	}
}

func TestAnOldFileIsNotSaidToHaveNothingInstalled(t *testing.T) {
	random := seeded()
	old := setUp{}.runs(t, random, 1)
	told := setUp{edit: hosts(func(h *record.Host) {
		h.Facts = []record.Fact{
			{Name: "firewall rules", Value: "7", Installed: true}, {Name: "conntrack", Value: "none", Installed: true},
		}
	})}.runs(t, random, 1)
	want := compare.Setting{Name: "reflector firewall rules", A: "not recorded", B: "7"}
	if got := compared(t, old, told).Settings; !slices.Equal(got, []compare.Setting{want}) {
		t.Errorf("the settings that differ are %v", got)
	}
	want.A, want.B = want.B, want.A
	if got := compared(t, told, old).Settings; !slices.Equal(got, []compare.Setting{want}) {
		t.Errorf("the other way round they are %v", got)
	}
}
