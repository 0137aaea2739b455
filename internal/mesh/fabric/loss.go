package fabric

import "time"

// shortestResend is the least that TCP waits before it resends a lone packet. An RDMA device waits longer.
const shortestResend = 200 * time.Millisecond

// stalled reports whether an exchange took as long as a resent packet does. On
// a reliable layer that is all there is to see of a loss: the median does not move.
func stalled(p *Pair) bool {
	return p.RTT.Max-p.Median() >= shortestResend && p.RTT.Max/10 > p.Median()
}

func lossy(p *Pair) bool { return p.Lost > 0 || stalled(p) }

// lossShare estimates the share of exchanges that were lost or stalled.
func (p *Pair) lossShare() float64 {
	share := float64(p.Lost) / float64(max(p.Sent, 1))
	if stalled(p) {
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
