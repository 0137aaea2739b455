package fabric

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	slowestShown = 10
	// A block of pairs between two groups is its own baseline if it has so many.
	fewestInBlock = 5
)

// Findings is what one series shows.
type Findings struct {
	// Measured is the pairs with a median that cross the network, or where none does, those within a host.
	Measured []*Pair
	Failed   int
	// Of the pairs with too few exchanges for a median, Crawling are slow even at
	// their fastest, and so are in Measured. Unranked are the rest.
	Crawling, Unranked int
	// Distribution is of Measured's medians, in rising order.
	Distribution []float64
	Typical      record.Split // over the pairs of sound nodes

	SlowNodes []SlowNode
	Groups    []Group
	// Outliers is the pairs of sound nodes that stand out from their baseline, the worst first.
	Outliers []SlowPair
	// Slowest is the pairs of sound nodes with the highest medians, whether or not they stand out.
	Slowest []SlowPair
	// Together and Apart are the medians over the ordinary pairs that were measured both ways.
	Together, Apart time.Duration
	Controls        int

	lossIsRare bool  // at most half of the pairs lose, so loss makes a pair a suspect
	groupOf    []int // nil without groups
	ordinary   []*Pair
	usual      map[block]baseline
}

// SlowPair is a pair, and how it compares with its baseline.
type SlowPair struct {
	*Pair
	Usual   time.Duration // the median of the pairs between the same groups
	Cause   Cause
	Verdict Verdict // empty unless it is an outlier
}

// block is the pairs between two groups.
type block struct{ a, b int }

var nearBlock, farBlock = block{-2, -2}, block{-2, -3}

type baseline struct {
	rtt   float64
	split record.Split
}

// Quantile returns the median round trip that a share of the pairs keep to.
func (f *Findings) Quantile(q float64) time.Duration {
	return time.Duration(quantile(f.Distribution, q))
}

// analyse goes through all the pairs only if there are new ones. A recheck changes no more than the verdicts.
func (s *Series) analyse(nodes int, isolated bool) {
	if s.surveyed != len(s.Pairs) {
		s.survey(nodes)
		s.surveyed, s.unjudged = len(s.Pairs), s.Findings
	}
	s.Findings = s.unjudged
	s.SlowNodes, s.Outliers, s.Slowest = slices.Clone(s.SlowNodes), slices.Clone(s.Outliers), slices.Clone(s.Slowest)
	if len(s.Measured) > 0 {
		s.judge(isolated)
	}
}

// survey finds all that does not depend on rechecks.
func (s *Series) survey(nodes int) {
	s.Findings = Findings{}
	s.choosePairs()
	if len(s.Measured) == 0 {
		return
	}
	s.Distribution = view(byMedian).of(s.Measured)
	sortByTime(s.Distribution, func(rtt float64) float64 { return rtt })
	s.lossIsRare = 2*len(keep(s.Measured, lossy)) <= len(s.Measured)
	s.SlowNodes = slowNodes(byNode(s.Measured, nodes), s.lossIsRare)
	slow := make([]bool, nodes)
	for _, n := range s.SlowNodes {
		slow[n.Node] = true
	}
	sound := keep(s.Measured, func(p *Pair) bool { return !slow[p.Client] && !slow[p.Server] })
	if len(sound) == 0 {
		s.SlowNodes, sound = nil, s.Measured
	}
	s.Typical = typicalSplit(sound)
	s.group(sound, nodes)
	s.rank(sound)
}

// choosePairs sets Measured. It keeps a slow pair that lacks a median, because the
// worst links are those that make the fewest exchanges.
func (s *Series) choosePairs() {
	var local, remote []*Pair
	for i := range s.Pairs {
		switch p := &s.Pairs[i]; {
		case p.Failure() != "":
			s.Failed++
		case p.Loopback:
			local = append(local, p)
		default:
			remote = append(remote, p)
		}
	}
	if len(remote) == 0 {
		remote = local
	}
	hasMedian := func(p *Pair) bool { return p.RTT.P50 > 0 }
	ranked := keep(remote, hasMedian)
	s.Measured = ranked
	if len(ranked) < len(remote) && len(ranked) > 0 {
		usual := median(view(byMedian).of(ranked))
		s.Measured = keep(remote, func(p *Pair) bool { return hasMedian(p) || byFastest(p) > (1+notable)*usual })
	}
	s.Crawling, s.Unranked = len(s.Measured)-len(ranked), len(remote)-len(s.Measured)
}

// group goes by the network component where it can, which leaves the hosts' own differences out.
func (s *Series) group(sound []*Pair, nodes int) {
	distance := view(byNetwork)
	if slices.ContainsFunc(sound, func(p *Pair) bool { return p.Typical.Network <= 0 || p.Bound() != "" }) {
		distance = byFastest
	}
	s.groupOf = cluster(linksOf(sound, distance), nodes)
	if s.groupOf == nil {
		return
	}
	for _, n := range s.SlowNodes {
		adopt(s.groupOf, n.Node, n.pairs, distance)
	}
	s.Groups = describeGroups(s.groupOf, sound, distance)
}

// blocks returns a pair's own block, and the wider one of all near or all far pairs.
func (s *Series) blocks(p *Pair) (own, wider block) {
	if s.groupOf == nil {
		return farBlock, farBlock
	}
	a, b := s.groupOf[p.Client], s.groupOf[p.Server]
	if a == b && a != noGroup {
		return block{a, b}, nearBlock
	}
	return block{min(a, b), max(a, b)}, farBlock
}

// baselineOf returns what is usual for pairs between the same groups, or failing that for near or far pairs.
func (s *Series) baselineOf(p *Pair) baseline {
	own, wider := s.blocks(p)
	if usual, known := s.usual[own]; known {
		return usual
	}
	if usual, known := s.usual[wider]; known {
		return usual
	}
	return baseline{float64(s.Quantile(0.5)), s.Typical}
}

func (s *Series) rank(sound []*Pair) {
	members := map[block][]*Pair{}
	for _, p := range sound {
		own, wider := s.blocks(p)
		members[wider] = append(members[wider], p)
		if own != wider {
			members[own] = append(members[own], p)
		}
	}
	s.usual = map[block]baseline{}
	for b, pairs := range members {
		if len(pairs) >= fewestInBlock || b == nearBlock || b == farBlock {
			s.usual[b] = baseline{median(view(byMedian).of(pairs)), typicalSplit(pairs)}
		}
	}
	residuals := view(func(p *Pair) float64 { return math.Log(byMedian(p) / s.baselineOf(p).rtt) }).of(sound)
	_, sigma := centre(residuals)
	for i, p := range sound {
		if residuals[i] > max(math.Log1p(notable), sigmas*sigma) || s.lossIsRare && lossy(p) {
			s.Outliers = append(s.Outliers, s.slowPair(p))
		} else {
			s.ordinary = append(s.ordinary, p)
		}
	}
	slices.SortStableFunc(s.Outliers, func(a, b SlowPair) int { return cmp.Compare(b.badness(), a.badness()) })
	threshold := nth(view(byMedian).of(sound), max(0, len(sound)-slowestShown))
	slowest := keep(sound, func(p *Pair) bool { return byMedian(p) >= threshold })
	slices.SortStableFunc(slowest, func(a, b *Pair) int { return cmp.Compare(b.Median(), a.Median()) })
	for _, p := range slowest[:min(len(slowest), slowestShown)] {
		s.Slowest = append(s.Slowest, s.slowPair(p))
	}
}

// badness counts a loss of 1% as much as a doubled round trip, so that stray
// drops do not take all the second measurements from a slow path.
func (p SlowPair) badness() float64 {
	return byMedian(p.Pair)/float64(p.Usual) + 100*p.lossShare()
}

func (s *Series) slowPair(p *Pair) SlowPair {
	pairs := []*Pair{p}
	return SlowPair{Pair: p, Usual: time.Duration(s.baselineOf(p).rtt), Cause: causeOf(pairs, s.usualOf(pairs))}
}
