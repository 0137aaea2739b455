package fabric

import (
	"cmp"
	"slices"
	"time"
)

const (
	// To stand out, a figure must be this share above the usual, and this many robust standard deviations.
	notable = 0.25
	sigmas  = 5
	// fewestPeers is how many a node needs before it can be told from its pairs.
	fewestPeers = 3
)

// SlowNode is a node that is slow to everyone, or loses exchanges or stalls with most.
type SlowNode struct {
	Node  int           `json:"node"`
	RTT   time.Duration `json:"rtt_ns"` // the median over its pairs
	Lossy bool          `json:"lossy,omitempty"`
	Cause Cause         `json:"cause,omitzero"`
	// Alone and UsualAlone are the medians over its rechecked pairs, as measured and as a sound node's would be.
	Alone      time.Duration `json:"alone_ns,omitempty"`
	UsualAlone time.Duration `json:"usual_alone_ns,omitempty"`
	Verdict    Verdict       `json:"verdict"`

	pairs []*Pair
}

func byNode(pairs []*Pair, nodes int) [][]*Pair {
	rows := make([][]*Pair, nodes)
	for _, p := range pairs {
		rows[p.Client], rows[p.Server] = append(rows[p.Client], p), append(rows[p.Server], p)
	}
	return rows
}

func (p *Pair) peerOf(node int) int { return int(p.Client+p.Server) - node }

// slowNodes returns the slowest first.
func slowNodes(rows [][]*Pair, lossIsRare bool) (found []SlowNode) {
	slow, slowAtBest := slowBy(byMedian, rows), slowBy(byFastest, rows)
	for node, row := range rows {
		loses := lossIsRare && len(row) >= fewestPeers && 2*len(keep(row, lossy)) > len(row)
		if loses || slow[node] || slowAtBest[node] {
			found = append(found, SlowNode{
				Node: node, RTT: time.Duration(median(view(byMedian).of(row))), Lossy: loses, pairs: row,
			})
		}
	}
	slices.SortStableFunc(found, func(a, b SlowNode) int { return cmp.Compare(b.RTT, a.RTT) })
	return found
}

// slowBy marks a node as slow if both of these hold: its peers take longer to reach
// it than to reach others, and even its nearest peer is unusually far. The second
// test clears a sound node that is only in a small or distant group.
func slowBy(distance view, rows [][]*Pair) []bool {
	usual, nearest := make([]float64, len(rows)), make([]float64, len(rows))
	for node, row := range rows {
		if values := distance.of(row); len(values) > 0 {
			usual[node] = median(values)
			nearest[node] = slices.Min(values)
		}
	}
	var judged []int
	var excesses, nearests, usuals []float64
	for node, row := range rows {
		if len(row) >= fewestPeers {
			excess := view(func(p *Pair) float64 { return distance(p) - usual[p.peerOf(node)] })
			judged, excesses = append(judged, node), append(excesses, median(excess.of(row)))
			nearests, usuals = append(nearests, nearest[node]), append(usuals, usual[node])
		}
	}
	typical := median(usuals)
	_, excessSigma := centre(excesses)
	typicalNearest, nearestSigma := centre(nearests)
	slow := make([]bool, len(rows))
	for i, node := range judged {
		slow[node] = excesses[i] > max(notable*typical, sigmas*excessSigma) &&
			nearests[i]-typicalNearest > max(notable*typicalNearest, sigmas*nearestSigma)
	}
	return slow
}
