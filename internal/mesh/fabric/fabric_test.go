package fabric

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// model is a cluster with 6 us of network within a leaf and 11 us in the hosts.
type model struct {
	leaves []int   // their sizes
	hop    float64 // what leaving a leaf adds, in nanoseconds
	noise  float64 // of each pair, and of each node, as a share
	// extra is a pair's own trouble.
	extra  func(a, b int, alone bool) (network float64, lost int)
	sample float64 // the share of pairs left out
	// crowding makes each pair wait for a CPU in proportion to its network time, unless it is alone.
	crowding float64
	// waiting is a pair's own wait for a CPU, unless it is alone.
	waiting func(a, b int) float64
	// busy is the longest that other work makes a pair wait for a CPU when it is alone.
	busy float64
	// drift is the factor on every time, by the number of measurements alone so far.
	drift func(rechecks int) float64
	// hidden is the node whose network the stamps cannot isolate, plus one.
	hidden int
}

func (c model) leafOf() (leafOf []int) {
	for leaf, size := range c.leaves {
		leafOf = append(leafOf, slices.Repeat([]int{leaf}, size)...)
	}
	return leafOf
}

// run measures as a coordinator does, rechecks included.
func (c model) run(t *testing.T, seed uint64) *Series {
	random, leafOf := rand.New(rand.NewPCG(seed, 0)), c.leafOf()
	about := func(ns float64) float64 { return ns * (1 + c.noise*random.NormFloat64()) }
	hosts := make([]float64, len(leafOf))
	for i := range hosts {
		hosts[i] = about(1)
	}
	m, err := New(record.Header{Kind: record.KindMesh, Mesh: &record.Mesh{Nodes: make([]record.Node, len(leafOf))}})
	if err != nil {
		t.Fatal(err)
	}
	rechecks := 0
	measure := func(a, b int, alone bool) {
		network, lost := about(3000*(hosts[a]+hosts[b])), 0
		if leafOf[a] != leafOf[b] {
			network += about(c.hop)
		}
		if c.extra != nil {
			var more float64
			more, lost = c.extra(a, b, alone)
			network += more
		}
		split := record.Split{Network: time.Duration(network), Stack: time.Duration(about(5500 * (hosts[a] + hosts[b])))}
		if !alone {
			split.Userspace = time.Duration(c.crowding * network)
		}
		if alone && c.busy > 0 {
			split.Userspace = time.Duration(c.busy * random.Float64())
		}
		if !alone && c.waiting != nil {
			split.Userspace += time.Duration(c.waiting(a, b))
		}
		rtt := split.Network + split.Stack + split.Userspace
		if alone && c.drift != nil {
			rechecks++
			rtt = time.Duration(c.drift(rechecks) * float64(rtt))
		}
		pair := record.Pair{Client: a, Server: b, Layer: record.TCP, Sent: 2000, Lost: lost, Typical: split, RTT: &record.Spread{Min: rtt * 9 / 10, P50: rtt}}
		if a == c.hidden-1 || b == c.hidden-1 {
			pair.Bound, pair.Typical.Unattributed, pair.Typical.Network = "network + reflector's firewall", split.Network, 0
		}
		if err := m.Add(&record.Step{Recheck: alone, Pairs: []record.Pair{pair}}); err != nil {
			t.Fatal(err)
		}
	}
	for a := range leafOf {
		for b := range a {
			if random.Float64() >= c.sample {
				measure(a, b, false)
			}
		}
	}
	for range MaxTries {
		for _, p := range m.Rechecks() {
			measure(p.Client, p.Server, true)
		}
	}
	m.Series[0].analyse(len(leafOf), false)
	return m.Series[0]
}

func (s *Series) verdicts() string {
	var words []string
	for _, n := range s.SlowNodes {
		words = append(words, fmt.Sprint(n.Node, ":", n.Verdict))
	}
	for _, p := range s.Outliers {
		words = append(words, fmt.Sprint(p.Client, "-", p.Server, ":", p.Verdict))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func (s *Series) groupSizes() (sizes []int) {
	for _, group := range s.Groups {
		sizes = append(sizes, len(group.Nodes))
	}
	return sizes
}

const seeds = 100

func when(applies bool, ns float64) float64 { return map[bool]float64{true: ns}[applies] }

func TestAnEvenClusterShowsNothing(t *testing.T) {
	for _, nodes := range []int{2, 3, 4, 5, 6, 8, 16, 40} {
		for _, noise := range []float64{0.01, 0.05} {
			wrong := 0
			for seed := range uint64(seeds) {
				if s := (model{leaves: []int{nodes}, noise: noise}).run(t, seed); len(s.Groups) > 0 || strings.Contains(s.verdicts(), "fault") {
					wrong++
				}
			}
			if wrong > 1 {
				t.Errorf("%d nodes with a noise of %v: %d of %d clusters have groups or faults", nodes, noise, wrong, seeds)
			}
		}
	}
}

func TestBusyHostsAreNotTakenForLeaves(t *testing.T) {
	for _, nodes := range []int{4, 5, 6, 8, 16} {
		wrong := 0
		for seed := range uint64(seeds) {
			random := rand.New(rand.NewPCG(seed, 1))
			busy := func(int, int, bool) (float64, int) { return 6000 * random.ExpFloat64(), 0 }
			if s := (model{leaves: []int{nodes}, noise: 0.02, extra: busy}).run(t, seed); len(s.Groups) > 0 {
				wrong++
			}
		}
		// Among six pairs, chance alone now and then makes two stand well apart.
		if wrong > 3 && nodes > 4 || wrong > 8 {
			t.Errorf("%d of %d even clusters of %d nodes have groups", wrong, seeds, nodes)
		}
	}
}

func TestLeavesAreFound(t *testing.T) {
	for _, leaves := range [][]int{{2, 2}, {3, 3}, {8, 8}, {12, 4}, {14, 2}, {5, 5, 5, 5, 5, 5}, {16, 3, 9, 2}, {8, 8, 1}} {
		want, wrong := slices.DeleteFunc(slices.Clone(leaves), func(size int) bool { return size == 1 }), 0
		for seed := range uint64(seeds) {
			if s := (model{leaves: leaves, hop: 2500, noise: 0.03}).run(t, seed); !slices.Equal(s.groupSizes(), want) || s.verdicts() != "" {
				wrong++
			}
		}
		if wrong > 1 {
			t.Errorf("leaves of %v: wrong in %d of %d clusters", leaves, wrong, seeds)
		}
	}
}

func TestLuckyCouplesDoNotHideLeaves(t *testing.T) {
	lucky := func(a, b int, _ bool) (float64, int) {
		if a/2 == b/2 {
			return -2000, 0
		}
		return 0, 0
	}
	if s := (model{leaves: []int{8, 8}, hop: 80e3, noise: 0.01, extra: lucky}).run(t, 1); !slices.Equal(s.groupSizes(), []int{8, 8}) {
		t.Errorf("the groups have %v nodes", s.groupSizes())
	}
}

func TestBusyHostsDoNotMakeTheirLeafDistant(t *testing.T) {
	s := model{leaves: slices.Repeat([]int{5}, 6), hop: 5000, noise: 0.01,
		extra:   func(a, b int, _ bool) (float64, int) { return when(a/5 == 5 && b/5 != 5, 20e3), 0 },
		waiting: func(a, b int) float64 { return when(a/5 != 0 && b/5 == 0, 20e3) },
	}.run(t, 1)
	var distant []bool
	for _, group := range s.Groups {
		distant = append(distant, group.Distant)
	}
	if !slices.Equal(distant, []bool{5: true}) {
		t.Errorf("distant groups: %v", distant)
	}
}

func TestUnevenCrowdingDoesNotExcuseAGlaringFault(t *testing.T) {
	s := model{leaves: slices.Repeat([]int{4}, 5), hop: 5000, noise: 0.01,
		extra: func(a, b int, _ bool) (float64, int) { return when(a == 5 || b == 5, 60e3), 0 },
		// The wait differs with the two leaves, and so does what a sound pair gains alone.
		waiting: func(a, b int) float64 { return []float64{0, 5e3, 15e3, 40e3, 80e3}[(a/4+b/4)%5] },
	}.run(t, 1)
	if got := s.verdicts(); got != "5:fault" {
		t.Errorf("the verdicts are %s", got)
	}
}

func TestASampleFindsLeavesOrNone(t *testing.T) {
	for _, left := range []float64{0.5, 0.7, 0.9} {
		found := 0
		for seed := range uint64(20) {
			c := model{leaves: []int{16, 16, 16, 16}, hop: 2500, noise: 0.03, sample: left}
			s := c.run(t, seed)
			if len(s.Groups) == len(c.leaves) {
				found++
			}
			for _, group := range s.Groups {
				if c.leafOf()[group.Nodes[0]] != c.leafOf()[group.Nodes[len(group.Nodes)-1]] {
					t.Errorf("without %v of the pairs, a group spans leaves: %v", left, group.Nodes)
				}
			}
		}
		if left <= 0.5 && found < 20 {
			t.Errorf("without %v of the pairs, the leaves are found in %d of 20 clusters", left, found)
		}
	}
}

func TestTroubleIsNamed(t *testing.T) {
	for _, c := range []struct {
		name, want string
		extra      func(a, b int, alone bool) (float64, int)
	}{
		{"a small, distant group is sound", "", nil},
		{"slow nodes", "13:fault 2:fault", func(a, b int, _ bool) (float64, int) {
			return when(a == 2 || b == 2, 10e3) + when(a == 13 || b == 13, 30e3), 0
		}},
		{"a bad path, though faster than the far pairs", "7-3:fault", func(a, b int, _ bool) (float64, int) { return when(a == 7 && b == 3, 9e3), 0 }},
		{"a hot path", "14-3:contention", func(a, b int, alone bool) (float64, int) { return when(a == 14 && b == 3 && !alone, 30e3), 0 }},
		{"a bad path under a load that hides it", "14-3:fault", func(a, b int, alone bool) (float64, int) {
			return when(a == 14 && b == 3, 40e3) + when(!alone, 60e3), 0
		}},
		{"a lossy cable", "5:fault", func(a, b int, _ bool) (float64, int) { return 0, int(when(a == 5 || b == 5, 3)) }},
		{"a hot path where all lose", "14-3:contention", func(a, b int, alone bool) (float64, int) { return when(a == 14 && b == 3 && !alone, 30e3), 1 }},
		{"one drop", "9-1:contention", func(a, b int, alone bool) (float64, int) { return 0, int(when(a == 9 && b == 1 && !alone, 1)) }},
	} {
		for seed := range uint64(20) {
			s := model{leaves: []int{12, 4}, hop: 20e3, noise: 0.02, extra: c.extra}.run(t, seed)
			if got := s.verdicts(); got != c.want || !slices.Equal(s.groupSizes(), []int{12, 4}) {
				t.Errorf("%s, seed %d: %q in groups of %v, want %q", c.name, seed, got, s.groupSizes(), c.want)
				break
			}
		}
	}
}

func TestTheCauseOfAFaultIsTakenAlone(t *testing.T) {
	const delay = 40 * time.Microsecond
	s := model{leaves: []int{8, 8}, hop: 9000, noise: 0.01, crowding: 3, extra: func(a, b int, _ bool) (float64, int) {
		if a == 5 || b == 5 || a == 14 && b == 3 {
			return float64(delay), 0
		}
		return 0, 0
	}}.run(t, 1)
	if got := s.verdicts(); got != "14-3:fault 5:fault" {
		t.Fatalf("the verdicts are %s", got)
	}
	for _, cause := range []Cause{s.SlowNodes[0].Cause, s.Outliers[0].Cause} {
		if cause.Component != "network" || (cause.Excess-delay).Abs() > time.Microsecond {
			t.Errorf("a delay of %v in the network is put down to %+v", delay, cause)
		}
	}
}

func TestBusyCPUsNeitherHideNorMakeAFault(t *testing.T) {
	for seed := range uint64(20) {
		s := model{leaves: []int{8, 8}, hop: 9000, noise: 0.02, busy: 60e3, extra: func(a, b int, alone bool) (float64, int) {
			return when(a == 5 || b == 5, 30e3) + when((a == 9 || b == 9) && !alone, 30e3), 0
		}}.run(t, seed)
		if got := s.verdicts(); got != "5:fault 9:contention" {
			t.Errorf("seed %d: the verdicts are %s", seed, got)
		}
	}
}

func TestStrayDropsDoNotHideABadPath(t *testing.T) {
	s := model{leaves: []int{16}, noise: 0.02, extra: func(a, b int, alone bool) (float64, int) {
		if a == 7 && b == 3 {
			return 20e3, 0
		} else if !alone && (a+b)%4 == 0 {
			return 0, 1
		}
		return 0, 0
	}}.run(t, 1)
	if got := s.verdicts(); len(s.Outliers) <= outliersRechecked || !strings.Contains(got, "7-3:fault") {
		t.Errorf("the verdicts are %s", got)
	}
}

func TestASlowNodeThatLosesOnlyUnderLoadIsNotCalledLossy(t *testing.T) {
	s := model{leaves: []int{8}, noise: 0.02, extra: func(a, b int, alone bool) (float64, int) {
		if a != 5 && b != 5 {
			return 0, 0
		} else if alone {
			return 20e3, 0
		}
		return 20e3, 4
	}}.run(t, 1)
	if s.verdicts() != "5:fault" || s.SlowNodes[0].Lossy {
		t.Errorf("the slow nodes are %+v", s.SlowNodes)
	}
}

func TestDamagedFiles(t *testing.T) {
	header := record.Header{Kind: record.KindMesh, Mesh: &record.Mesh{Nodes: make([]record.Node, 2)}}
	for want, step := range map[string]record.Step{
		"pairs nodes 0 and 2":  {Pairs: []record.Pair{{Server: 2}}},
		"pairs nodes 1 and 1":  {Pairs: []record.Pair{{Client: 1, Server: 1}}},
		"a gap at node -1":     {Gaps: []record.Gap{{Node: -1}}},
		"it has no round trip": {Pairs: []record.Pair{{Server: 1, RTT: &record.Spread{Min: -1}}}},
	} {
		var file bytes.Buffer
		writer, _ := record.NewWriter(&file, header)
		_ = writer.Write(record.Entry{Step: &step})
		reader, err := record.NewReader(&file)
		if err != nil {
			t.Fatal(err)
		}
		m, err := Read(reader)
		got := fmt.Sprint(err)
		if err == nil {
			got = m.Series[0].Pairs[0].Failure()
		}
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestADriftDuringTheRechecksIsNoFault(t *testing.T) {
	for from := range 25 {
		for _, fault := range []bool{false, true} {
			s := model{
				leaves: []int{12}, noise: 0.01,
				extra: func(a, b int, alone bool) (float64, int) {
					if a == 7 && b == 3 && (fault || !alone) {
						return 60e3, 0
					}
					return 0, 0
				},
				drift: func(rechecks int) float64 { return 1 + 0.6*float64(min(max(rechecks-from, 0), 1)) },
			}.run(t, uint64(from))
			if got := s.verdicts(); (got == "7-3:fault") != fault {
				t.Errorf("with all pairs slower from recheck %d, and a fault %t: %s", from, fault, got)
			}
		}
	}
}

func TestANodesOwnSoftwareIsNotBlamedOnItsNetwork(t *testing.T) {
	s := model{leaves: []int{8}, noise: 0.01, hidden: 3, extra: func(a, b int, _ bool) (float64, int) {
		if a == 2 || b == 2 {
			return 40e3, 0
		}
		return 0, 0
	}}.run(t, 1)
	if s.verdicts() != "2:fault" {
		t.Fatal(s.verdicts())
	}
	c := s.SlowNodes[0].Cause
	if c.Component != "unattributed" || !strings.Contains(c.Segment, "firewall") || (c.Excess-40e3).Abs() > 2e3 {
		t.Errorf("the cause is %+v", c)
	}
}
