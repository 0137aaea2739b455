package verbs

import (
	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// kernelEndpoint is an endpoint whose packets cross a network interface, where a Stamper can see them.
type kernelEndpoint struct{ *endpoint }

func (e kernelEndpoint) Flow(b *probe.Batch) probe.Flow {
	send, receive := e.origin.of(b, func() (send, receive roce.PSN) { return e.sendPSN, e.receivePSN })
	flow := roceFlow(b, e.spec.Token, e.peer.packets(send), e.own.packets(receive))
	if e.onOnePort() {
		return flow // which no hook will see
	}
	flow.Interface = e.netdev.Interface
	switch {
	case e.answeredByDevice():
		flow.Reply.PSN = flow.Request.PSN // a response bears its request's number
		if b.Role == record.Prober {
			flow.Completion = e.mark | uint64(b.First)
		}
	case oneSided(e.spec.Operation):
	case e.origin.Load() != nil:
		flow.Completion = e.mark | uint64(b.First+e.takenLead.Load())
	default:
		flow.Completion = e.mark | uint64(e.taken)
	}
	return flow
}

// packets describes those that go to an end, from a PSN on.
func (a *address) packets(first roce.PSN) probe.Packets {
	return probe.Packets{To: a.GID, QPN: a.QPN, PSN: uint32(first)}
}

// roceFlow describes a batch by the packets that this host sends and receives.
func roceFlow(b *probe.Batch, token probe.Token, out, in probe.Packets) probe.Flow {
	if b.Role == record.Reflector {
		out, in = in, out
	}
	return probe.Flow{Match: probe.MatchRoCE, Token: token, First: b.First, Count: b.Count, Request: out, Reply: in}
}
