package fabric

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/rawlat/record"
)

// shortestResend is the least that TCP waits before it resends a lone packet. An RDMA
// adapter may wait only microseconds, so its losses are known by its counters.
const shortestResend = 200 * time.Millisecond

// stalled reports whether an exchange took as long as a resent packet does. On
// TCP that is all that a file shows of a loss, unless it counts retransmissions.
func stalled(p *Pair) bool {
	return p.RTT.Max-p.Median() >= shortestResend && p.RTT.Max/10 > p.Median()
}

func lossy(p *Pair) bool { return p.Lost+p.Retransmitted > 0 || stalled(p) || p.Counted().Change > 0 }

// Counters returns the error counters that moved at the pair's RDMA ports. The client is the prober.
func (p *Pair) Counters() []record.CounterChange {
	if p.counters == nil {
		return nil
	}
	return *p.counters
}

// Counted returns the counter of damaged, dropped or resent packets that moved most. It is zero if none did.
func (p *Pair) Counted() (most record.CounterChange) {
	for _, c := range p.Counters() {
		if counter.ShowsLoss(c) && c.Change > most.Change {
			most = c
		}
	}
	return most
}

// Counted names the counters of loss that moved at a node's own port, or failing that at its peers'.
// It returns nil unless some moved in most of the node's pairs.
func (n SlowNode) Counted() (names []string, own bool) {
	if 2*len(keep(n.pairs, func(p *Pair) bool { return p.Counted().Change > 0 })) <= len(n.pairs) {
		return nil, false
	}
	byEnd := map[bool][]string{}
	for _, p := range n.pairs {
		for _, c := range p.Counters() {
			own := (c.Host == record.Prober) == (int(p.Client) == n.Node)
			if counter.ShowsLoss(c) && !slices.Contains(byEnd[own], c.Name) {
				byEnd[own] = append(byEnd[own], c.Name)
			}
		}
	}
	own = len(byEnd[true]) > 0
	return slices.Sorted(slices.Values(byEnd[own])), own
}

// lossShare estimates the share of exchanges that were lost or stalled.
func (p *Pair) lossShare() float64 {
	share := max(float64(p.Lost+p.Retransmitted),
		min(float64(p.Counted().Change), float64(p.Sent))) / float64(max(p.Sent, 1))
	if stalled(p) && p.Retransmitted == 0 {
		share += float64(max(p.RTT.Mean-p.Median(), 0)) / float64(shortestResend)
	}
	return share
}

// Lossy reports whether most pairs lost exchanges or stalled.
func (s *Series) Lossy() bool { return len(s.Measured) > 0 && !s.lossIsRare }

// Loses reports whether a pair is singled out by loss or stalls, alone too.
func (s *Series) Loses(p *Pair) bool {
	return s.lossIsRare && lossy(p) && s.Alone(p) != nil && lossy(s.Alone(p))
}

// Stall returns the median over a node's pairs of their longest exchange, or 0 if most of them lost exchanges outright.
func (n SlowNode) Stall() time.Duration {
	if 2*len(keep(n.pairs, func(p *Pair) bool { return p.Lost > 0 })) > len(n.pairs) {
		return 0
	}
	return time.Duration(median(view(func(p *Pair) float64 { return float64(p.RTT.Max) }).of(keep(n.pairs, stalled))))
}

// LostShare is the share of all pairs' exchanges that got no reply.
func (s *Series) LostShare() float64 {
	var lost, sent float64
	for i := range s.Pairs {
		lost, sent = lost+float64(s.Pairs[i].Lost), sent+float64(s.Pairs[i].Sent)
	}
	return lost / max(sent, 1)
}
