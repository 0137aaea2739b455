package fabric

import (
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Past this share of run-queue wait, a pair's figures include waiting for a CPU.
const contended = 0.05

// warn adds whatever may make a figure misleading.
func (m *Mesh) warn(trailer *record.Trailer) {
	if trailer == nil {
		m.Warnf(notice.Partial, "partial result: the file was cut short, and holds the steps that were finished")
	} else if trailer.Stopped != "" {
		m.Warnf(notice.Partial, "partial result: the mesh stopped early: %s", trailer.Stopped)
	}
	var measured, waiting, local, crawling, unranked int
	mixedSources := false
	for _, s := range m.Series {
		counted := keep(s.Measured, func(p *Pair) bool { return p.Counted().Change > 0 })
		if s.Lossy() && len(counted) > 0 {
			first := counted[0]
			m.Warnf(notice.PortErrors, "%s: the RDMA ports counted damaged, dropped or resent packets in %s of "+
				"the pairs, first %s +%d from %s to %s",
				s.Name(), units.Percent(float64(len(counted))/float64(len(s.Measured))),
				first.Counted().Name, first.Counted().Change, m.Names[first.Client], m.Names[first.Server])
		}
		if s.Lossy() {
			m.Warnf(notice.MostPairsLose,
				"%s: %s of the pairs lost exchanges or stalled as on a resent packet, which medians do not show; "+
					"as most did, no pair or node is named for it",
				s.Name(), units.Percent(float64(len(keep(s.Measured, lossy)))/float64(len(s.Measured))))
		}
		crawling, unranked = crawling+s.Crawling, unranked+s.Unranked
		sourceOfSeries := ""
		for i := range s.Pairs {
			p := &s.Pairs[i]
			if p.Failure() != "" {
				continue
			}
			measured++
			if p.RunQueue > contended {
				waiting++
			}
			if p.Loopback {
				local++
			}
			if sourceOfSeries != "" && p.Stamps() != sourceOfSeries {
				mixedSources = true
			}
			sourceOfSeries = p.Stamps()
		}
	}
	switch {
	case local > 0 && local == measured:
		m.Warnf(notice.SameHost, "the traffic never left one host: loopback carried it, and no NIC, cable or "+
			"switch was measured")
	case m.oneKernel():
		m.Warnf(notice.SameHost, "the traffic never left one host: all nodes share one kernel, and their "+
			"links are virtual")
	case local > 0:
		m.Note(notice.LoopbackPairs,
			"Pairs of ranks on one host use loopback. They are in the matrices, but not in the distribution or "+
				"the findings.")
	}
	if waiting > 0 && 10*waiting >= measured {
		m.Warnf(notice.WaitForCPU, "%s of the pairs spent part of their time waiting for a CPU, which can be "+
			"taken for network latency; "+
			"give each rank an idle core, or use --isolated", units.Percent(float64(waiting)/float64(measured)))
	}
	if crawling > 0 {
		m.Warnf(notice.CrawlingPairs, "%s pairs were too slow to make the exchanges for a median, so the findings "+
			"give their fastest exchange in its place", units.Count(crawling))
	}
	if unranked > 0 {
		m.Warnf(notice.UnrankedPairs, "%s pairs have too few exchanges for a median, and are left out of the "+
			"findings: raise --count", units.Count(unranked))
	}
	if mixedSources {
		m.Warnf(notice.MixedStamps, "the nodes have different stamp sources, which cost and split time "+
			"differently; --stamps socket makes them alike")
	}
}

func (m *Mesh) oneKernel() bool {
	nodes := slices.DeleteFunc(slices.Clone(m.Header.Mesh.Nodes), func(n record.Node) bool { return n.BootID == "" })
	return len(nodes) > 0 && !slices.ContainsFunc(nodes, func(n record.Node) bool {
		return n.BootID != nodes[0].BootID || !n.Path.Virtual && !n.Path.Loopback
	})
}

// Peculiar lists the settings in which a node differs from most others.
func (m *Mesh) Peculiar(node int) (differences []string) {
	nodes := m.Header.Mesh.Nodes
	settings := func(n record.Node) []record.Fact {
		return append([]record.Fact{{Name: "kernel", Value: n.Kernel}}, n.Facts...)
	}
	const maxFacts = 64
	own := settings(nodes[node])
	for _, fact := range own[:min(len(own), maxFacts)] {
		uses := map[string]int{}
		for _, n := range nodes {
			for _, other := range settings(n) {
				if other.Name == fact.Name {
					uses[other.Value]++
				}
			}
		}
		for value, count := range uses {
			if value != fact.Value && 2*count > len(nodes) {
				differences = append(differences,
					fmt.Sprintf("%s is %q where most have %q", fact.Name, fact.Value, value))
			}
		}
	}
	return differences
}
