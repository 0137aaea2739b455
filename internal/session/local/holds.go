package local

import (
	"slices"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// addHolds says what of this host lies outside the timestamps that its endpoints took themselves.
// A Stamper says that of its own.
func (j *Job) addHolds(result *wire.Result) {
	var interfaces []string
	var reach host.Reach
	stamped, arrived := false, 0
	for pair := range j.loops {
		own := &result.Pairs[pair]
		interfaces = slices.Concat(interfaces, own.Placement.Out, own.Placement.In)
		devIn := j.ownColumn(own, record.DevIn)
		stamped = stamped || devIn != nil
		arrived += len(list.Where(devIn, func(stamp record.Stamp) bool { return stamp != record.Missing }))
		// Some drivers give no transmit stamp, and bnxt_en gives a short frame one only while its ring holds others.
		devOut, queueOut := j.ownColumn(own, record.DevOut), j.ownColumn(own, record.QueueOut)
		if devOut != nil && !host.MostlyStamped(devOut, queueOut) {
			clear(devOut)
			reach.Out = host.AtQueue
		}
	}
	if !stamped {
		return
	}
	h, flow := j.host, j.loops[0].flow
	// Without eBPF nothing shows which way a packet took, so every way that it may have taken counts.
	interfaces = list.Distinct(slices.Concat(interfaces, h.interfaces(), host.MarkedRoutes(h.Peer)))
	j.stamps.arrived += arrived
	interfaces = append(interfaces, j.stamps.received.Carriers(j.stamps.arrived, interfaces)...)
	inspection := host.Inspect(h.Peer, slices.Sorted(slices.Values(interfaces))...)

	// A TCP segment that has not left its kernel carries its time of departure in the field for the receive stamp,
	// which is then not filled in until skb_clear_delivery_time.
	packets, _ := flow.Packets(&probe.Batch{Role: h.Role})
	stream := packets.Match == probe.MatchStream
	virtual := slices.ContainsFunc(inspection.Edges, func(e host.Edge) bool { return e.Kind != host.Adapter })
	reach.In = host.AtTimestamp
	if stream && virtual && h.SameKernel {
		reach.In = host.AtTransport
	}
	holders := inspection.Outside(reach)
	if stream && !h.Path.Loopback && flow.isProxied(packets.Socket) {
		holders = append(holders, host.Holder{Kind: host.Proxy})
	}
	result.Pairs[0].Holds = slices.Concat(result.Pairs[0].Holds, host.Unstamped(h.Role, holders))
}

func (j *Job) ownColumn(pair *wire.PairResult, point record.Point) []record.Stamp {
	for _, column := range pair.Own {
		if column.Host == j.host.Role && column.Point == point {
			return column.Stamps
		}
	}
	return nil
}

// isProxied asks only once, since that lists every connection of the host.
func (f *Flow) isProxied(socket int) bool {
	if f.proxied == nil {
		f.proxied = new(host.EndsHere(socket))
	}
	return *f.proxied
}
