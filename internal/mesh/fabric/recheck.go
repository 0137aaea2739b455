package fabric

import (
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The limits on measuring again, for each series. Each costs as much time as a whole step.
const (
	MaxTries = 2 // of one pair

	outliersRechecked = 20
	nodesRechecked    = 10
	pairsOfANode      = 3
	controlsOfAKind   = 5 // near and far
)

// Verdict is what measuring a suspect alone has shown.
type Verdict string

// The verdicts.
const (
	Fault      Verdict = "fault"      // it is slow or lossy alone too
	Contention Verdict = "contention" // it is ordinary alone
	Transient  Verdict = "transient"  // it was alone both times, and is ordinary now
	Unchecked  Verdict = "unchecked"
)

// Rechecks lists what is to be measured alone next: at first the suspects, and then those that still look like
// faults. Ordinary pairs are measured among them each time, so that a drift of the whole fabric is no fault.
func (m *Mesh) Rechecks() (wanted []record.Pair) {
	for _, s := range m.Series {
		s.analyse(len(m.Names), m.oneAtATime())
		var suspects []*Pair
		suspect := func(verdict Verdict, pairs ...*Pair) {
			suspects = append(suspects, keep(pairs, func(p *Pair) bool {
				tries := len(s.alone[p.ends()])
				return tries == 0 || verdict == Fault && tries < MaxTries
			})...)
		}
		for _, n := range s.SlowNodes[:min(len(s.SlowNodes), nodesRechecked)] {
			suspect(n.Verdict, n.sample()...)
		}
		for _, outlier := range s.Outliers[:min(len(s.Outliers), outliersRechecked)] {
			suspect(outlier.Verdict, outlier.Pair)
		}
		// Without suspects, the controls serve once: to set concurrent against isolated.
		controls := keep(s.controls(), func(p *Pair) bool {
			return suspects != nil || !m.oneAtATime() && len(s.alone[p.ends()]) == 0
		})
		// A pair of two slow nodes may be in the sample of both.
		for _, p := range interleave(controls, list.Distinct(suspects)) {
			wanted = append(wanted, record.Pair{
				Client: int(p.Client), Server: int(p.Server),
				Layer: s.Layer, Operation: s.Operation, Size: s.Size, Rail: s.Rail,
			})
		}
	}
	return wanted
}

// interleave spreads two lists evenly over one.
func interleave(a, b []*Pair) (all []*Pair) {
	for i, j := 0, 0; i < len(a) || j < len(b); {
		if j == len(b) || i < len(a) && (2*i+1)*len(b) <= (2*j+1)*len(a) {
			all, i = append(all, a[i]), i+1
		} else {
			all, j = append(all, b[j]), j+1
		}
	}
	return all
}

// oneAtATime reports whether every pair was alone from the start, as it is among three nodes.
func (m *Mesh) oneAtATime() bool { return m.Header.Mesh.Isolated || len(m.Names) <= 3 }

func (s *Series) isNear(p *Pair) bool {
	_, wider := s.blocks(p)
	return wider == nearBlock
}

// controls returns the ordinary pairs that are measured again, as a baseline for the suspects.
func (s *Series) controls() []*Pair {
	near, far := keep(s.ordinary, s.isNear), keep(s.ordinary, func(p *Pair) bool { return !s.isNear(p) })
	return append(spaced(near, controlsOfAKind), spaced(far, 2*controlsOfAKind-min(len(near), controlsOfAKind))...)
}

// sample returns the pairs of a slow node that are measured again.
func (n SlowNode) sample() []*Pair { return spaced(n.pairs, pairsOfANode) }

// usualOf returns, for each pair, a stand-in whose components are those of its baseline.
func (s *Series) usualOf(pairs []*Pair) (usual []*Pair) {
	for _, p := range pairs {
		usual = append(usual, &Pair{Typical: s.baselineOf(p).split})
	}
	return usual
}
