package meshreport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/mesh/hostlist"
	"github.com/rawlat/rawlat/internal/units"
)

const maxListed = 5 // findings of one kind

// findings returns sentences: faults and gaps first, and then how the fabric is laid out.
func (r reporter) findings() []string {
	found := slices.Concat(some(r.slowRails(), "slow rails"), some(r.slowNodes(), "slow nodes"),
		some(r.faultyPairs(), "faulty pairs"), some(r.gaps(), "gaps"), some(r.failures(), "kinds of failure"))
	if len(r.Series) == 0 {
		return found
	}
	s := r.Series[0]
	if len(found) == 0 && !r.Partial && len(s.Distribution) >= 6 && !slices.ContainsFunc(r.Series, undecided) {
		found = append(found, "No node or pair stands out as a fault.")
	}
	if i := slices.IndexFunc(r.Series, func(s *fabric.Series) bool { return len(s.Groups) > 0 }); i >= 0 {
		found = append(found, r.groups(r.Series[i])...)
	}
	for _, s := range r.Series {
		if s.Controls > 0 && (s == r.Series[0] || s.Together > s.Apart*5/4) {
			found = append(found, fmt.Sprintf("%s: ordinary pairs take %s all at once and %s alone (medians "+
				"of %d pairs).",
				s.Name(), units.Time(s.Together), units.Time(s.Apart), s.Controls))
		}
		if cleared := countOf(s, fabric.Contention) + countOf(s, fabric.Transient); cleared > 0 {
			found = append(found, fmt.Sprintf("%s: %s stood out at first but not when measured again alone, which "+
				"points to contention "+
				"or a passing disturbance, not a fault.", s.Name(),
				units.Counted(cleared, "pair or node", "pairs or nodes")))
		}
		if unchecked := countOf(s, fabric.Unchecked); unchecked > 0 {
			found = append(found, fmt.Sprintf("%s: %s stood out and went without a second measurement.", s.Name(),
				units.Counted(unchecked, "pair or node", "pairs or nodes")))
		}
	}
	return found
}

func undecided(s *fabric.Series) bool {
	return countOf(s, fabric.Unchecked) > 0 || s.Lossy() || s.Unranked > 0
}

func countOf(s *fabric.Series, verdict fabric.Verdict) (n int) {
	for _, node := range s.SlowNodes {
		if node.Verdict == verdict {
			n++
		}
	}
	for _, pair := range s.Outliers {
		if pair.Verdict == verdict {
			n++
		}
	}
	return n
}

func some(sentences []string, kind string) []string {
	if len(sentences) <= maxListed+1 {
		return sentences
	}
	return append(sentences[:maxListed], fmt.Sprintf("There are %d more %s; --json has them all.",
		len(sentences)-maxListed, kind))
}

func blame(cause fabric.Cause) string {
	switch cause.Component {
	case "":
		return ""
	case "unattributed":
		if cause.Segment != "" {
			return fmt.Sprintf(" The largest part of the excess, %s, lies in “%s”, which the stamps cannot divide.",
				units.Time(cause.Excess), cause.Segment)
		}
		return fmt.Sprintf(" The largest part of the excess, %s, lies between stamps that cannot divide it.",
			units.Time(cause.Excess))
	}
	return fmt.Sprintf(" The largest part of the excess, %s, is %s.", units.Time(cause.Excess), cause.Component)
}

// slowNodes makes one finding of a host, whatever the number of its ranks and series.
func (r reporter) slowNodes() (found []string) {
	toldOn := map[string]map[int]bool{} // by rail, as each has ports of its own
	for _, s := range r.Series {
		if toldOn[s.Rail] == nil {
			toldOn[s.Rail] = map[int]bool{}
		}
		told := toldOn[s.Rail]
		suspects := slices.DeleteFunc(slices.Clone(s.SlowNodes), func(n fabric.SlowNode) bool {
			return n.Verdict != fabric.Fault && n.Verdict != fabric.Unchecked
		})
		for _, n := range suspects {
			if told[n.Node] {
				continue
			}
			var ranks []int
			for _, other := range suspects {
				if r.Header.Mesh.Nodes[other.Node].Name == r.Header.Mesh.Nodes[n.Node].Name {
					told[other.Node], ranks = true, append(ranks, other.Node)
				}
			}
			slices.Sort(ranks)
			sentence := fmt.Sprintf("%s is slow to everyone: %s at %s, where the median pair takes %s.",
				r.list(ranks), units.Time(n.RTT), s.Name(), units.Time(s.Quantile(0.5)))
			if names, own := n.Counted(); n.Lossy && names != nil {
				sentence = fmt.Sprintf("%s has a lossy link: with most of its peers at %s, %s moved at %s.",
					r.list(ranks), s.Name(),
					strings.Join(names, ", "), map[bool]string{true: "its port", false: "their ports"}[own])
			} else if n.Lossy && n.Stall() > 0 {
				sentence = fmt.Sprintf("%s stalls with most of its peers at %s, for up to %s, as when lost "+
					"packets are resent.", r.list(ranks), s.Name(), units.Time(n.Stall()))
			} else if n.Lossy {
				sentence = fmt.Sprintf("%s loses exchanges with most of its peers at %s.", r.list(ranks), s.Name())
			}
			sentence += r.portOn(s.Rail, n.Node)
			if n.Verdict == fabric.Fault && n.Lossy {
				sentence += " It does so alone too, so this is a fault, not contention."
			} else if n.Verdict == fabric.Fault {
				sentence += fmt.Sprintf(" Alone it takes %s against %s, so this is a fault, not contention.",
					units.Time(n.Alone), units.Time(n.UsualAlone))
			}
			if !n.Lossy {
				sentence += blame(n.Cause)
			}
			if len(found) <= maxListed {
				if differences := r.Peculiar(n.Node); len(differences) > 0 {
					sentence += " Its " + strings.Join(differences[:min(len(differences), 3)], "; its ") + "."
				}
			}
			found = append(found, sentence)
		}
	}
	return found
}

func (r reporter) faultyPairs() (found []string) {
	type link struct {
		client, server int32
		rail           string
	}
	told := map[link]bool{}
	for _, s := range r.Series {
		for _, p := range s.Outliers {
			ends := link{p.Client, p.Server, s.Rail}
			if p.Verdict != fabric.Fault || told[ends] {
				continue
			}
			told[ends] = true
			switch alone := s.Alone(p.Pair); {
			case s.Loses(p.Pair) && p.Lost == 0 && p.Counted().Change > 0:
				found = append(found, fmt.Sprintf("%s is lossy at %s, and is so alone too: %s moved by %d at "+
					"the %s's port.",
					r.pairName(p.Pair), s.Name(), p.Counted().Name, p.Counted().Change, p.Counted().Host))
			case s.Loses(p.Pair) && p.Lost == 0 && p.Retransmitted > 0:
				found = append(found, fmt.Sprintf("%s retransmitted in %d of %s exchanges at %s, and in %d when "+
					"measured alone.",
					r.pairName(p.Pair), p.Retransmitted, units.Count(int(p.Sent)), s.Name(), alone.Retransmitted))
			case s.Loses(p.Pair) && p.Lost == 0:
				found = append(found, fmt.Sprintf("%s stalls at %s, for up to %s, as when lost packets are "+
					"resent, and does so alone too.",
					r.pairName(p.Pair), s.Name(), units.Time(p.RTT.Max)))
			case s.Loses(p.Pair):
				found = append(found, fmt.Sprintf("%s lost %d of %s exchanges at %s, and %d when measured alone.",
					r.pairName(p.Pair), p.Lost, units.Count(int(p.Sent)), s.Name(), alone.Lost))
			default:
				found = append(found, fmt.Sprintf("%s takes %s at %s, where such pairs take %s, and is slow "+
					"alone too (%s).%s",
					r.pairName(p.Pair), units.Time(p.Median()), s.Name(), units.Time(p.Usual),
					units.Time(alone.Median()), blame(p.Cause)))
			}
		}
	}
	return found
}

// gaps makes one finding of the nodes that are out for the same reason.
func (r reporter) gaps() (found []string) {
	nodesOf := map[string][]int{}
	var reasons []string
	for _, gap := range r.Gaps {
		reason := ": " + gap.Reason
		if gap.Layer != "" {
			reason = " at " + (&fabric.Series{Layer: gap.Layer, Operation: gap.Operation, Size: gap.Size,
				Rail: gap.Rail}).Name() + reason
		}
		if nodesOf[reason] == nil {
			reasons = append(reasons, reason)
		}
		nodesOf[reason] = append(nodesOf[reason], gap.Node)
	}
	for _, reason := range reasons {
		slices.Sort(nodesOf[reason])
		found = append(found, sentence("Gap at "+r.list(nodesOf[reason])+reason))
	}
	return found
}

func sentence(words string) string {
	if strings.HasSuffix(words, "?") || strings.HasSuffix(words, ".") {
		return words
	}
	return words + "."
}

// failures tells of the pairs that failed although neither node is a gap.
func (r reporter) failures() (found []string) {
	for _, s := range r.Series {
		out := map[int32]bool{}
		for _, gap := range r.Gaps {
			out[int32(gap.Node)] = out[int32(gap.Node)] || gap.Layer == "" ||
				gap.Layer == s.Layer && gap.Operation == s.Operation && gap.Size == s.Size && gap.Rail == s.Rail
		}
		var first *fabric.Pair
		failed := 0
		for i := range s.Pairs {
			if p := &s.Pairs[i]; p.Failure() != "" && !out[p.Client] && !out[p.Server] {
				first, failed = cmp.Or(first, p), failed+1
			}
		}
		if first != nil {
			found = append(found, sentence(fmt.Sprintf("%s: %s failed, first %s: %s", s.Name(),
				units.Counted(failed, "pair", "pairs"), r.pairName(first), first.Failure())))
		}
	}
	return found
}

func (r reporter) groups(s *fabric.Series) []string {
	var within, outward []time.Duration
	for _, group := range s.Groups {
		within, outward = append(within, group.Within), append(outward, group.Outward)
	}
	slices.Sort(within)
	slices.Sort(outward)
	usual := outward[(len(outward)-1)/2]
	found := []string{fmt.Sprintf("The nodes fall into %d groups that are near each other, as under leaf "+
		"switches: %s takes %s within a group and %s between two.",
		len(s.Groups), s.Name(), units.Time(within[(len(within)-1)/2]), units.Time(usual))}
	var distant []string
	for i, group := range s.Groups {
		if group.Distant {
			distant = append(distant, fmt.Sprintf("Group %d (%s) is further from the rest than others are, at %s: "+
				"look at its uplink.",
				i+1, r.list(group.Nodes), units.Time(group.Outward)))
		}
	}
	return append(found, some(distant, "distant groups")...)
}

func (r reporter) pairName(p *fabric.Pair) string {
	return r.Names[p.Client] + " to " + r.Names[p.Server]
}

func (r reporter) list(nodes []int) string {
	const longest = 400
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = r.Names[node]
	}
	list := hostlist.Fold(names)
	if len(list) > longest {
		list = fmt.Sprintf("%.*s... (%d nodes)", longest, list, len(nodes))
	}
	return list
}
