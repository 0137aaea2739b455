package fabric

import (
	"math"
	"slices"
	"time"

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

// Rechecks lists what is to be measured alone next: at first the suspects and
// some ordinary pairs to hold them against, and then those that still look like faults.
func (m *Mesh) Rechecks() (wanted []record.Pair) {
	for _, s := range m.Series {
		s.analyse(len(m.Names), m.oneAtATime())
		listed := map[*Pair]bool{} // a pair of two slow nodes may be in the sample of both
		want := func(pairs []*Pair, verdict Verdict) {
			for _, p := range pairs {
				if tries := s.alone[p.ends()].tries; !listed[p] && (tries == 0 || verdict == Fault && tries < MaxTries) {
					listed[p] = true
					wanted = append(wanted, record.Pair{Client: int(p.Client), Server: int(p.Server), Layer: s.Layer, Operation: s.Operation, Size: s.Size, Rail: s.Rail})
				}
			}
		}
		if !m.oneAtATime() {
			want(s.controls(), "")
		}
		for _, n := range s.SlowNodes[:min(len(s.SlowNodes), nodesRechecked)] {
			want(n.sample(), n.Verdict)
		}
		for _, outlier := range s.Outliers[:min(len(s.Outliers), outliersRechecked)] {
			want([]*Pair{outlier.Pair}, outlier.Verdict)
		}
	}
	return wanted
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

// gain describes how much faster ordinary pairs, near or far, are when measured
// alone. middle and sigma are of log(time alone / usual time).
type gain struct {
	middle, sigma float64
	networkSigma  float64      // of the change in the network component, in nanoseconds
	split         record.Split // their components alone, but Network as a change, since it differs between groups
}

// judge holds each suspect's time alone against that of ordinary pairs alone.
// On a loaded fabric every pair is faster alone, a faulty one too.
func (s *Series) judge(isolated bool) {
	controls := keep(s.controls(), func(p *Pair) bool { return s.Alone(p) != nil })
	alone := view(func(p *Pair) float64 { return byMedian(s.Alone(p)) })
	s.Controls = len(controls)
	s.Together, s.Apart = time.Duration(median(view(byMedian).of(controls))), time.Duration(median(alone.of(controls)))
	networkChange := view(func(p *Pair) float64 { return byNetwork(s.Alone(p)) - float64(s.baselineOf(p).split.Network) })
	gains := map[bool]gain{}
	for _, near := range []bool{true, false} {
		kind := keep(controls, func(p *Pair) bool { return s.isNear(p) == near })
		if len(kind) == 0 {
			kind = controls
		}
		middle, sigma := centre(view(func(p *Pair) float64 { return math.Log(alone(p) / s.baselineOf(p).rtt) }).of(kind))
		split := typicalSplit(s.allAlone(kind))
		split.Network -= typicalSplit(s.usualOf(kind)).Network
		_, networkSigma := centre(networkChange.of(kind))
		gains[near] = gain{middle, sigma, networkSigma, split}
	}
	// A fault's cause is read from its measurement alone, which contention has not inflated.
	causeAlone := func(pairs ...*Pair) Cause {
		usual := s.usualOf(pairs)
		for i := 0; i < len(pairs) && len(controls) > 0; i++ {
			split := gains[s.isNear(pairs[i])].split
			split.Network += usual[i].Typical.Network
			usual[i].Typical = split
		}
		return causeOf(s.allAlone(pairs), usual)
	}
	usualAlone := view(func(p *Pair) float64 { return s.baselineOf(p).rtt * math.Exp(gains[s.isNear(p)].middle) })
	faulty := func(p *Pair) bool {
		const fewer = 3 // deviations, not the usual five: the pair has stood out once already
		// Contention can make sigma so large that nothing exceeds it, so twice the slowest control counts too.
		glaring := len(controls) > 0 && alone(p) > 2*max(usualAlone(p), slices.Max(alone.of(controls)))
		// Busy CPUs scatter the round trips of pairs that are alone too, but leave the network component as it is.
		g := gains[s.isNear(p)]
		inNetwork := len(controls) > 0 && byNetwork(s.Alone(p)) > 0 && s.baselineOf(p).split.Network > 0 &&
			networkChange(p)-float64(g.split.Network) > max(notable*usualAlone(p), fewer*g.networkSigma)
		return s.Loses(p) || glaring || inNetwork || math.Log(alone(p)/usualAlone(p)) > max(math.Log1p(notable), fewer*g.sigma)
	}
	verdict := func(checked []*Pair) Verdict {
		switch {
		case len(checked) == 0:
			return Unchecked
		case 2*len(keep(checked, faulty)) > len(checked):
			return Fault
		case isolated:
			return Transient
		}
		return Contention
	}
	checked := func(pairs ...*Pair) []*Pair { return keep(pairs, func(p *Pair) bool { return s.Alone(p) != nil }) }
	for i := range s.SlowNodes {
		n := &s.SlowNodes[i]
		sample := checked(n.sample()...)
		n.Verdict, n.Cause = verdict(sample), causeOf(n.pairs, s.usualOf(n.pairs))
		if n.Verdict == Fault {
			n.Lossy, n.Cause = 2*len(keep(sample, s.Loses)) > len(sample), causeAlone(sample...)
		}
		n.Alone, n.UsualAlone = time.Duration(median(alone.of(sample))), time.Duration(median(usualAlone.of(sample)))
	}
	for i := range s.Outliers {
		p := &s.Outliers[i]
		if p.Verdict = verdict(checked(p.Pair)); p.Verdict == Fault {
			p.Cause = causeAlone(p.Pair)
		}
	}
	for i, p := range s.Slowest {
		if at := slices.IndexFunc(s.Outliers, func(o SlowPair) bool { return o.Pair == p.Pair }); at >= 0 {
			s.Slowest[i] = s.Outliers[at]
		}
	}
}

// allAlone returns the pairs as they were alone.
func (s *Series) allAlone(pairs []*Pair) (alone []*Pair) {
	for _, p := range pairs {
		alone = append(alone, s.Alone(p))
	}
	return alone
}

// usualOf returns, for each pair, a stand-in whose components are those of its baseline.
func (s *Series) usualOf(pairs []*Pair) (usual []*Pair) {
	for _, p := range pairs {
		usual = append(usual, &Pair{Typical: s.baselineOf(p).split})
	}
	return usual
}
