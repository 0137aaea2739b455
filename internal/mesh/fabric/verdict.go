package fabric

import (
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// gain describes how much faster ordinary pairs, near or far, are when measured
// alone. middle and sigma are of log(time alone / usual time).
type gain struct {
	middle, sigma float64
	networkSigma  float64      // of the change in the network component, in nanoseconds
	split         record.Split // their components alone, but Network as a change, since it differs between groups
}

// trial holds suspects, measured alone, against the ordinary pairs that were measured among them.
// On a loaded fabric every pair is faster alone, a faulty one too.
type trial struct {
	*Series
	alone    func(*Pair) *Pair // nil for a pair that was not measured
	controls []*Pair
	gains    map[bool]gain // by whether the pairs are near
}

func (s *Series) newTrial(alone func(*Pair) *Pair) *trial {
	t := &trial{Series: s, alone: alone, gains: map[bool]gain{}}
	t.controls = t.measured(s.controls())
	for _, near := range []bool{true, false} {
		kind := keep(t.controls, func(p *Pair) bool { return s.isNear(p) == near })
		if len(kind) == 0 {
			kind = t.controls
		}
		var g gain
		g.middle,
			g.sigma = centre(view(func(p *Pair) float64 { return math.Log(t.rtt(p) / s.baselineOf(p).rtt) }).of(kind))
		_, g.networkSigma = centre(view(t.networkChange).of(kind))
		g.split = typicalSplit(list.Map(kind, alone))
		g.split.Network -= typicalSplit(s.usualOf(kind)).Network
		t.gains[near] = g
	}
	return t
}

func (t *trial) measured(pairs []*Pair) []*Pair {
	return keep(pairs, func(p *Pair) bool { return t.alone(p) != nil })
}

func (t *trial) rtt(p *Pair) float64 { return byMedian(t.alone(p)) }

// usualRTT is what a sound pair in its place would take alone.
func (t *trial) usualRTT(p *Pair) float64 {
	return t.baselineOf(p).rtt * math.Exp(t.gains[t.isNear(p)].middle)
}

func (t *trial) networkChange(p *Pair) float64 {
	return byNetwork(t.alone(p)) - float64(t.baselineOf(p).split.Network)
}

// slow reports whether a pair stands out from the controls.
func (t *trial) slow(p *Pair) bool {
	const fewer = 3 // deviations, not the usual five: the pair has stood out once already
	g := t.gains[t.isNear(p)]
	if math.Log(t.rtt(p)/t.usualRTT(p)) > max(math.Log1p(notable), fewer*g.sigma) {
		return true
	}
	if len(t.controls) == 0 {
		return false
	}
	// Contention can make sigma so large that nothing exceeds it, so twice the slowest control counts too.
	glaring := t.rtt(p) > 2*max(t.usualRTT(p), slices.Max(view(t.rtt).of(t.controls)))
	// Busy CPUs scatter the round trips of pairs that are alone too, but leave the network component as it is.
	inNetwork := byNetwork(t.alone(p)) > 0 && t.baselineOf(p).split.Network > 0 &&
		t.networkChange(p)-float64(g.split.Network) > max(notable*t.usualRTT(p), fewer*g.networkSigma)
	return glaring || inNetwork
}

// cause reads a fault's cause from its measurements alone, which contention has not inflated.
func (t *trial) cause(pairs ...*Pair) Cause {
	usual := t.usualOf(pairs)
	for i := 0; i < len(pairs) && len(t.controls) > 0; i++ {
		split := t.gains[t.isNear(pairs[i])].split
		split.Network += usual[i].Typical.Network
		usual[i].Typical = split
	}
	return causeOf(list.Map(pairs, t.alone), usual)
}

// trials returns one for each try.
func (s *Series) trials() (all []*trial) {
	for try := range MaxTries {
		all = append(all, s.newTrial(func(p *Pair) *Pair {
			tries := s.alone[p.ends()]
			if len(tries) == 0 {
				return nil
			}
			return tries[min(try, len(tries)-1)] // an old file has its controls only once
		}))
	}
	return all
}

// judge gives each suspect its verdict. A fault is slow in every try, or lossy in every one.
func (s *Series) judge(isolated bool) {
	best, trials := s.newTrial(s.Alone), s.trials()
	if !isolated {
		first := trials[0]
		s.Controls, s.Together = len(first.controls), view(byMedian).middle(first.controls)
		s.Apart = view(first.rtt).middle(first.controls)
	}
	faulty := func(p *Pair) bool {
		return s.Loses(p) || !slices.ContainsFunc(trials, func(t *trial) bool {
			return t.alone(p) != nil && !t.slow(p)
		})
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
	for i := range s.SlowNodes {
		n := &s.SlowNodes[i]
		sample := best.measured(n.sample())
		n.Verdict, n.Cause = verdict(sample), causeOf(n.pairs, s.usualOf(n.pairs))
		if n.Verdict == Fault {
			n.Lossy, n.Cause = 2*len(keep(sample, s.Loses)) > len(sample), best.cause(sample...)
		}
		n.Alone, n.UsualAlone = view(best.rtt).middle(sample), view(best.usualRTT).middle(sample)
	}
	for i := range s.Outliers {
		p := &s.Outliers[i]
		p.Verdict = verdict(best.measured([]*Pair{p.Pair}))
		if p.Verdict == Fault {
			p.Cause = best.cause(p.Pair)
		}
	}
	for i, p := range s.Slowest {
		if at := slices.IndexFunc(s.Outliers, func(o SlowPair) bool { return o.Pair == p.Pair }); at >= 0 {
			s.Slowest[i] = s.Outliers[at]
		}
	}
}
