package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/gonum/stat/combin"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Flow is the exchanges of a series that left from one source port, in rounds of both kinds.
type Flow struct {
	Port    uint16 `json:"port"`
	FarPort uint16 `json:"far_port,omitempty"`
	Sent    int    `json:"sent"`
	Lost    int    `json:"lost"`
	RTT     *Stats `json:"rtt_ns"`
	// Slow and Lossy mean that other flows did better, by more than chance and by enough to matter.
	Slow  bool `json:"slow"`
	Lossy bool `json:"lossy"`
}

// Timed reports whether the flow has enough replies to be compared with others.
func (f Flow) Timed() bool { return f.Sent-f.Lost >= stats.Few && f.RTT != nil }

// FlowGroup is flows that cannot be told apart, and so may share a route.
type FlowGroup struct {
	Ports []uint16 `json:"ports"`
	Sent  int      `json:"sent"`
	Lost  int      `json:"lost"`
	P50   Nanos    `json:"p50_ns"` // unknown for flows with too few replies
	Slow  bool     `json:"slow"`
	Lossy bool     `json:"lossy"`
}

// mostFlowSets bounds the memory for connections that were opened anew, on other ports, after an outage.
const mostFlowSets = 4

// flowGatherer holds each set of ports that a series has used.
type flowGatherer struct{ sets []*flowSet }

// flowSet is flows that took turns, and so met the same drift and the same busy moments.
type flowSet struct {
	ports []uint16
	flows []*flowSample
	sent  int
}

type flowSample struct {
	Flow
	stats.Sample
	speed int // 0 for the fastest flows, 1 for the next, and -1 for one with too few replies
}

func (g *flowGatherer) add(whole breakdown.Interval, batch *record.Batch) {
	if batch.Flows == nil {
		return
	}
	i := slices.IndexFunc(g.sets, func(set *flowSet) bool { return slices.Equal(set.ports, batch.Flows.Ports) })
	if i < 0 {
		if len(g.sets) == mostFlowSets {
			least := slices.Index(g.sets, slices.MinFunc(g.sets, bySent))
			g.sets = slices.Delete(g.sets, least, least+1)
		}
		i, g.sets = len(g.sets), append(g.sets, newFlowSet(batch.Flows))
	}
	set := g.sets[i]
	set.sent += batch.Sent
	for row, turn := range batch.Flows.Turns {
		if batch.Failed(row, record.Unsent) {
			continue
		}
		f := set.flows[turn]
		f.Sent++
		if !whole.Stamped(row) {
			f.Lost++
		} else if rtt := whole.At(row); rtt >= 0 && !batch.SetAside() {
			f.Add(rtt)
		}
	}
	for _, f := range set.flows {
		f.EndRound(batch.Offset)
	}
}

func bySent(a, b *flowSet) int { return cmp.Compare(a.sent, b.sent) }

func newFlowSet(flows *record.Flows) *flowSet {
	set := &flowSet{ports: flows.Ports}
	for k, port := range flows.Ports {
		set.flows = append(set.flows, &flowSample{Flow: Flow{Port: port}, speed: -1})
		if k < len(flows.FarPorts) {
			set.flows[k].FarPort = flows.FarPorts[k]
		}
	}
	return set
}

// finish lists every flow, and groups those of the set that carried most.
func (g *flowGatherer) finish() (flows []Flow, groups []FlowGroup) {
	for _, set := range g.sets {
		for _, f := range set.flows {
			f.RTT = f.Stats()
			f.RTT.Miss(stats.Missing{Lost: float64(f.Lost) / float64(max(f.Sent, 1))})
		}
		set.findSlow()
		set.findLossy()
		if set == slices.MaxFunc(g.sets, bySent) {
			groups = set.groups()
		}
		first := len(flows)
		for _, f := range set.flows {
			flows = append(flows, f.Flow)
		}
		slices.SortFunc(flows[first:], func(a, b Flow) int { return cmp.Compare(a.Port, b.Port) })
	}
	return flows, groups
}

// Turns are shuffled exchange by exchange, so on one route all flows draw from one distribution, however that
// drifts. Flows can then be compared by counting: how many of their exchanges were lost, or were under some time.

// beyondChance is the evidence at which a cut between flows stands: odds of 10,000 to 1.
var beyondChance = math.Log(10_000)

// frequency is how often something happened to a flow, and how often it could have.
type frequency struct{ hits, tries int }

// evidenceOfCut returns the log-likelihood that is gained by giving the first k counts a share of their
// own and the rest another, less what chance gains by choosing the best k of them. It also returns the shares.
func evidenceOfCut(counts []frequency, k int) (evidence, first, rest float64) {
	fit := func(counts []frequency) (logLikelihood, share float64) {
		var hits, tries float64
		for _, t := range counts {
			hits, tries = hits+float64(t.hits), tries+float64(t.tries)
		}
		share = hits / tries
		if hits == 0 || hits == tries {
			return 0, share
		}
		return hits*math.Log(share) + (tries-hits)*math.Log1p(-share), share
	}
	alike, _ := fit(counts)
	ofFirst, first := fit(counts[:k])
	ofRest, rest := fit(counts[k:])
	return ofFirst + ofRest - alike - combin.LogGeneralizedBinomial(float64(len(counts)), float64(k)), first, rest
}

func (s *flowSet) findSlow() {
	timed := slices.DeleteFunc(slices.Clone(s.flows), func(f *flowSample) bool { return !f.Timed() })
	for speed, flows := range bySpeed(timed) {
		for _, f := range flows {
			f.speed, f.Slow = speed, speed > 0
		}
	}
}

// bySpeed cuts flows into groups, the fastest first. It tries the order of their medians, which shows a
// route with a queue, and that of their fastest tenths, which shows a longer route even between busy hosts.
func bySpeed(flows []*flowSample) [][]*flowSample {
	var fast, slow []*flowSample
	best := beyondChance
	for _, q := range []float64{0.1, 0.5} {
		at := map[*flowSample]float64{}
		for _, f := range flows {
			at[f] = f.Histogram().Quantile(q)
		}
		order := slices.SortedFunc(slices.Values(flows), func(a, b *flowSample) int {
			return cmp.Compare(at[a], at[b])
		})
		for k := 1; k < len(order); k++ {
			// Flows on one route differ a little too, by the queues and CPUs that they are hashed to.
			below, above := at[order[k-1]], at[order[k]]
			if above-below <= max(2e3, min(0.15*below, 25e3), 4*stats.Resolution*below) {
				continue
			}
			var quick []frequency
			for _, f := range order {
				quick = append(quick, frequency{f.Histogram().CountBelow((below + above) / 2), f.Count()})
			}
			// A quantile on a cliff between two humps jumps with a small change of their shares.
			if evidence, first, rest := evidenceOfCut(quick, k); evidence > best && first > 1.5*rest {
				best, fast, slow = evidence, order[:k], order[k:]
			}
		}
	}
	if fast == nil {
		return [][]*flowSample{flows}
	}
	return append(bySpeed(fast), bySpeed(slow)...)
}

// findLossy marks the flows that lose at least twice the share of the rest.
func (s *flowSet) findLossy() {
	share := func(f *flowSample) float64 { return float64(f.Lost) / float64(f.Sent) }
	flows := slices.DeleteFunc(slices.Clone(s.flows), func(f *flowSample) bool { return f.Sent == 0 })
	slices.SortFunc(flows, func(a, b *flowSample) int { return cmp.Compare(share(b), share(a)) })
	// It cuts again, so that a route that loses a little is found beside one that loses all.
	for cut := -1; cut != 0; flows = flows[cut:] {
		var losses []frequency
		for _, f := range flows {
			losses = append(losses, frequency{f.Lost, f.Sent})
		}
		cut = 0
		for k, best := 1, beyondChance; k < len(flows); k++ {
			if evidence, first, rest := evidenceOfCut(losses, k); evidence > best && first >= 2*rest {
				cut, best = k, evidence
			}
		}
		for _, f := range flows[:cut] {
			f.Lossy = true
		}
	}
}

// groups lists the fastest first.
func (s *flowSet) groups() (groups []FlowGroup) {
	rank := func(f *flowSample) uint {
		if f.Lossy {
			return 2*uint(f.speed) + 1
		}
		return 2 * uint(f.speed)
	}
	flows := slices.SortedFunc(slices.Values(s.flows), func(a, b *flowSample) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Port, b.Port))
	})
	var pooled stats.Histogram
	for i, f := range flows {
		if i == 0 || rank(f) != rank(flows[i-1]) {
			groups = append(groups, FlowGroup{Slow: f.Slow, Lossy: f.Lossy, P50: stats.Unknown})
			pooled = stats.Histogram{}
		}
		g := &groups[len(groups)-1]
		g.Ports, g.Sent, g.Lost = append(g.Ports, f.Port), g.Sent+f.Sent, g.Lost+f.Lost
		pooled.Merge(f.Histogram())
		if pooled.Count >= stats.Few {
			g.P50 = Nanos(pooled.Quantile(0.5))
		}
	}
	return groups
}

// warnOfFlows names the flows that did worse than the others of their series.
func (s *Summary) warnOfFlows() {
	of := func(picks func(FlowGroup) bool, describe func(best, g FlowGroup) string) func(*Series) (string, bool) {
		return func(series *Series) (string, bool) {
			var details []string
			for _, g := range series.FlowGroups {
				if picks(g) {
					details = append(details, listPorts(g.Ports)+": "+describe(series.FlowGroups[0], g))
				}
			}
			return strings.Join(details, "; "), details != nil
		}
	}
	s.warnOf(notice.SlowFlows, "some flows are slower than the rest, as on a slower route, and the series' "+
		"figures mix them",
		of(func(g FlowGroup) bool { return g.Slow }, func(best, g FlowGroup) string {
			return units.Time(g.P50.Duration()) + " against " + units.Time(best.P50.Duration())
		}))
	s.warnOf(notice.LossyFlows, "some flows lose more than the rest, as on a faulty route",
		of(func(g FlowGroup) bool { return g.Lossy }, func(_, g FlowGroup) string {
			return units.Percent(float64(g.Lost)/float64(g.Sent)) + " lost"
		}))
	s.warnOf(notice.Flows, fmt.Sprintf("some flows have under %d replies, too few to tell whether they are slow: "+
		"raise --count", stats.Few),
		func(series *Series) (string, bool) {
			return "", len(series.Flows) > 1 && slices.ContainsFunc(series.Flows, func(f Flow) bool {
				return !f.Timed() && !f.Lossy
			})
		})
}

func listPorts(ports []uint16) string {
	if len(ports) == 1 {
		return fmt.Sprint("port ", ports[0])
	}
	return "ports " + strings.Join(list.Keys(ports, func(port uint16) string { return strconv.Itoa(int(port)) }), ", ")
}
