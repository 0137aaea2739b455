package mesh

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestEveryPairOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes, isolated := rapid.IntRange(2, 150).Draw(t, "nodes"), rapid.Bool().Draw(t, "isolated")
		sample := rapid.OneOf(rapid.Just(0), rapid.IntRange(1, 160)).Draw(t, "sample")
		plan := newSchedule(nodes, sample, rapid.Uint64().Draw(t, "seed"))
		met, probes, peers, steps := map[pairing]bool{}, make([]int, nodes), make([]int, nodes), 0
		for step := range plan.steps(isolated) {
			steps++
			if isolated && len(step) != 1 || !isolated && len(step) != nodes/2 {
				t.Fatalf("a step has %d pairs", len(step))
			}
			busy := map[int]bool{}
			for _, p := range step {
				if p.client == p.server || busy[p.client] || busy[p.server] || met[p] {
					t.Fatalf("%v repeats a node or a pair", p)
				}
				busy[p.client], busy[p.server], met[p], met[pairing{p.server, p.client}] = true, true, true, true
				probes[p.client], peers[p.client], peers[p.server] = probes[p.client]+1, peers[p.client]+1, peers[p.server]+1
			}
		}
		if len(met) != 2*plan.pairs() {
			t.Fatalf("%d pairs met, and %d were planned", len(met)/2, plan.pairs())
		}
		if sample > 0 && sample < nodes-1+nodes%2 {
			if slices.Max(peers) > sample || slices.Min(peers) < sample-nodes%2 {
				t.Fatalf("the nodes met %v peers", peers)
			}
			return
		}
		if len(met) != nodes*(nodes-1) || !isolated && steps > nodes || slices.Max(probes)-slices.Min(probes) > 1 {
			t.Fatalf("%d pairs in %d steps, with the nodes probing %v times", len(met)/2, steps, probes)
		}
	})
}

func TestRanksOfOneHostGetDifferentCores(t *testing.T) {
	seats, crowded := matchCPUs([]offer{{"a", []int{1, 2, 0}}, {"b", []int{1, 0}}, {"a", []int{1}}, {"a", []int{1, 2, 0}}})
	if !slices.Equal(seats, []int{2, 1, 1, 0}) || crowded != -1 {
		t.Errorf("the seats are %v, and %d has none", seats, crowded)
	}
	if _, crowded := matchCPUs([]offer{{"a", []int{3}}, {"b", []int{3}}, {"a", []int{3}}}); crowded != 2 {
		t.Errorf("node %d has no seat, want 2", crowded)
	}
}

func TestOnlyNodesWithADeadLinkArePutOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := rapid.IntRange(12, 60).Draw(t, "nodes")
		dead := rapid.SliceOfNDistinct(rapid.IntRange(0, nodes-1), 1, nodes/4, rapid.ID).Draw(t, "dead")
		p := &pass{failures: map[int]int{}, strikes: map[int]int{}, out: map[int]string{}}
		for step := range newSchedule(nodes, 0, 0).steps(false) {
			for _, pair := range step {
				failure := ""
				if slices.Contains(dead, pair.client) || slices.Contains(dead, pair.server) {
					failure = "no route"
				}
				if p.out[pair.client] == "" && p.out[pair.server] == "" {
					p.score(new(record.Step), pair, failure)
				}
			}
		}
		for node := range nodes {
			if (p.out[node] != "") != slices.Contains(dead, node) {
				t.Fatalf("the nodes put out are %v", p.out)
			}
		}
	})
}

func TestOnlyANodeThatDragsWithEveryoneHasItsCountCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const planned = 2000
		nodes := rapid.IntRange(6, 40).Draw(t, "nodes")
		bad := rapid.IntRange(0, nodes-1).Draw(t, "bad")
		usual := rapid.SampledFrom([]time.Duration{30 * time.Microsecond, time.Millisecond}).Draw(t, "usual")
		p, met := newPace(), 0
		for step := range newSchedule(nodes, 0, 0).steps(false) {
			var outcomes []agent.Outcome
			for _, pair := range step {
				count, want, each := p.count(pair, planned), planned, usual
				if pair.client == bad || pair.server == bad {
					met, each = met+1, 10*time.Millisecond
					if met > 2 {
						want = 100
					}
				}
				if count != want {
					t.Fatalf("%v gets %d exchanges, want %d", pair, count, want)
				}
				outcomes = append(outcomes, agent.Outcome{Pair: &record.Pair{Sent: count, Elapsed: time.Duration(count) * each}})
			}
			p.observe(step, outcomes)
		}
	})
}
