package verbs

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// wordSize is that of an atomic, and of the mark that ends a WRITE.
const wordSize = 8

func (e *endpoint) Traits() probe.Traits {
	traits := probe.Traits{
		MinSize: probe.HeaderSize, MaxSize: min(maxMessage, record.Size(e.port.MaxMessage)), PacketSize: e.MTU,
		Title: "RDMA", Transport: record.OverRDMA, Headers: roceHeaders(e.own.GID),
		Answerer: record.ByProgram, Caveat: e.caveat(), Settings: slices.Clip(e.described), OwnPath: !e.onOnePort(),
		// A completion event is an interrupt, which the kernel takes.
		Bypass: e.own.Bypass && e.peer.Bypass && !e.blocks(),
		DSCP:   e.dscp(e.spec), Adapter: e.adapter, Steady: true, Reliable: e.spec.Operation != UDSend,
		RDMA: &record.RDMAEnd{
			Device: e.device.Name, Port: e.port.Number, InfiniBand: e.kind() == rail.InfiniBand,
			PartitionIndex: e.keyIndex, GIDIndex: e.gid.Index,
			MTU: e.MTU, ServiceLevel: e.ServiceLevel, TrafficClass: e.TrafficClass,
		},
	}
	switch e.spec.Operation {
	case UDSend:
		traits.MaxSize = e.MTU
	case RCWrite:
		traits.MinSize = wordSize
	case RCRead:
		traits.MinSize, traits.Answerer, traits.OneWay = wordSize, record.ByAdapter, true
	case RCFetchAdd:
		traits.MinSize, traits.MaxSize, traits.Answerer = wordSize, wordSize, record.ByAdapter
	}
	return traits
}

// dscp returns the plan's DSCP, unless a traffic class that was asked for overrides it.
func (l link) dscp(spec probe.Spec) uint8 {
	if l.TrafficClass>>2 != spec.DSCP {
		return 0
	}
	return spec.DSCP
}

// roceHeaders is IP, UDP, the base transport header and the invariant checksum.
func roceHeaders(address netip.Addr) record.Size { return socket.IPHeader(address) + 8 + 12 + 4 }

// blocks reports whether the flow sleeps until a message comes. A WRITE raises no event.
func (e *endpoint) blocks() bool { return e.spec.Wait == record.Block && e.spec.Operation != RCWrite }

func (e *endpoint) onOnePort() bool { return e.own.GID == e.peer.GID && e.own.LID == e.peer.LID }

// reason says what led to this end's port.
func (e *endpoint) reason() rail.Reason {
	switch {
	case e.spec.Port.Reason != "":
		return rail.Reason(fmt.Sprintf("%.64s", e.spec.Port.Reason))
	case e.config.flagged():
		return rail.ByFlags
	case e.fit == fitsRoute:
		return rail.ByRoute
	}
	return rail.ByOrder
}

// offRoute reports whether rawlat itself chose a port that the other layers do not use.
func (e *endpoint) offRoute() bool {
	return e.fit != fitsRoute && !e.config.flagged() && e.reason() != rail.ByRails
}

func (e *endpoint) caveat() string {
	var caveats []string
	if e.own.Software || e.peer.Software {
		caveats = append(caveats, "Soft-RoCE (rxe) in the kernel, not the latency of an RDMA adapter")
	}
	if e.onOnePort() {
		caveats = append(caveats, "both ends are on one port, so no message reached the wire")
	} else if e.netdev.Virtual && e.inKernel() {
		caveats = append(caveats, e.netdev.Interface+" is a virtual link")
	}
	if e.offRoute() && !e.onOnePort() {
		caveats = append(caveats, "the route to the peer does not cross this RDMA port, "+
			"so other layers take another network (name the peer by its address on the fabric)")
	}
	if e.spec.Wait == record.Block && !e.blocks() {
		caveats = append(caveats, "a WRITE raises no event, so both ends spin")
	}
	return strings.Join(caveats, "; ")
}

func (e *endpoint) settings() []record.Fact {
	chosen := record.Fact{Name: "chosen by", Value: string(e.reason())}
	facts := []record.Fact{
		{Name: "device", Value: e.device.Name}, {Name: "port", Value: strconv.Itoa(int(e.port.Number))},
		{Name: "GID", Value: describeGID(e.gid)}, chosen, {Name: "driver", Value: e.device.Driver},
	}
	if !e.inKernel() {
		relaxed := map[bool]string{true: "asked for", false: "off"}[e.inbox.memory.Relaxed]
		facts = append(facts,
			record.Fact{Name: "firmware", Value: e.device.Firmware},
			record.Fact{Name: "rate", Value: units.BitRate(e.rate())},
			record.Fact{Name: "relaxed ordering", Value: relaxed})
		facts = append(facts, e.numaFacts()...)
	}
	if e.kind() == rail.InfiniBand {
		facts = append(facts, record.Fact{Name: "LID", Value: strconv.Itoa(int(e.port.LID))},
			record.Fact{Name: "partition key", Value: e.own.Key.String()},
			record.Fact{Name: "partition index", Value: strconv.Itoa(e.keyIndex)})
	} else if e.netdev.Interface != "" {
		facts = append(facts, record.Fact{Name: "interface", Value: e.netdev.Interface})
	}
	facts = append(facts, e.facts()...)
	facts = append(facts,
		record.Fact{Name: "service level", Value: strconv.Itoa(int(e.ServiceLevel))},
		record.Fact{Name: "inline bytes", Value: strconv.Itoa(int(e.inline))})
	switch {
	case e.stamping == ibv.InRealTime:
		facts = append(facts, record.Fact{Name: "completion timestamps", Value: "real time"})
	case e.receives.Timed():
		facts = append(facts, record.Fact{Name: "completion timestamps", Value: fmt.Sprintf("%d kHz", e.device.Clock.KHz)})
	case e.untimed != nil:
		facts = append(facts, record.Fact{Name: "completion timestamps", Value: "refused: " + e.untimed.Error()})
	}
	return facts
}

func (l link) facts() []record.Fact {
	return []record.Fact{
		{Name: "MTU", Value: strconv.Itoa(int(l.MTU))},
		{Name: "traffic class", Value: strconv.Itoa(int(l.TrafficClass))},
	}
}

// netdevOf describes the network interface behind a GID, if this namespace has one.
func netdevOf(gid ibv.GID) (path record.Path) {
	if link, err := net.InterfaceByIndex(gid.Interface); err == nil {
		path, _ = host.Link(link.Name)
	}
	return path
}
