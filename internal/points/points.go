// Package points is the one table of rawlat's own stamp points: their order, and
// the name and component of what follows each. A run writes the paths that it
// makes into its header, and a file without any is read by them.
package points

import (
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	prober, reflector = record.Prober, record.Reflector
	request, reply    = record.Request, record.Reply
)

// The names that warnings and notes refer to.
const (
	SendLag    = "send lag"
	Turnaround = "turnaround"
	Wire       = "wire + switch" // only hardware stamps isolate it
)

// For returns the paths of a series through the given boxes, the better one first.
func For(series *record.Series, boxes []record.Role) []*record.StampPath {
	paths := []*record.StampPath{build(series, boxes, false)}
	if series.Answerer != record.ByKernel && series.Answerer != record.ByPeer && series.Layer != record.AFXDP {
		paths = append(paths, build(series, boxes, true))
	}
	return paths
}

// InKernel reports whether a point lies between a program and its adapter.
func InKernel(point record.Point) bool {
	return slices.Contains([]record.Point{record.QueueOut, record.DevOut, record.DriverIn, record.DevIn,
		record.SocketIn}, point)
}

// builder makes one path. A polled path is that of RDMA verbs without kernel
// stamps, where posting and polling are all that a host can see.
type builder struct {
	*record.Series
	hosts  []record.Role // from the prober to the reflector
	polled bool

	stops []record.Stop
	// zones holds the zone of each stop's stretch, and zone that of the next. They
	// count from 0 in the prober: its driver, a link, a box, a link and so on.
	zones []int
	zone  int
}

func build(series *record.Series, boxes []record.Role, polled bool) *record.StampPath {
	b := &builder{
		Series: series, hosts: slices.Concat([]record.Role{prober}, boxes, []record.Role{reflector}), polled: polled,
	}
	b.add(prober, request, record.Due, SendLag, record.Userspace).Basic = true
	b.travel(request, +1)
	b.travel(reply, -1)
	last := &b.stops[len(b.stops)-1]
	last.Segment, last.Component, last.Within = "", "", nil
	b.nameStretches()
	return &record.StampPath{Stops: b.stops, Spans: b.spans()}
}

// add returns the new stop, which is valid until the next is added.
func (b *builder) add(host record.Role, d record.Direction, p record.Point, segment string, c record.Component) *record.Stop {
	place := record.Place{Host: host, Direction: d, Point: p}
	b.stops = append(b.stops, record.Stop{
		Place: place, Clock: place.Clock(), Segment: label(host) + " " + segment, Component: c,
	})
	b.zones = append(b.zones, b.zone)
	return &b.stops[len(b.stops)-1]
}

// join gives the last two stretches one name, for where the point between them has no stamps.
func (b *builder) join(name string) {
	for i := len(b.stops) - 2; i < len(b.stops); i++ {
		b.stops[i].Within = append(b.stops[i].Within, name)
	}
}

// label is what segments call a host. The boxes are "switch", "switch2" and so on.
func label(host record.Role) string {
	return strings.Replace(string(host), string(record.Observer), "switch", 1)
}

// travel adds one half of the exchange, whose zones rise or fall by step.
func (b *builder) travel(d record.Direction, step int) {
	hosts := slices.Clone(b.hosts)
	if d == reply {
		slices.Reverse(hosts)
	}
	b.send(hosts[0], d, step)
	b.link(hosts[0], d, record.NICOut, step)
	for _, box := range hosts[1 : len(hosts)-1] {
		b.zone += step
		b.add(box, d, record.DriverIn, string(d)+" driver", record.Network).Optional = true
		b.add(box, d, record.DevIn, string(d), record.Network).Needed = true
		b.add(box, d, record.QueueOut, string(d)+" queue", record.Network)
		b.join(label(box) + " " + string(d))
		out := b.link(box, d, record.DevOut, step)
		out.Needed, out.StandIn = true, record.QueueOut
	}
	b.receive(hosts[len(hosts)-1], d, step)
}

// runsProgram reports whether a program, and not the kernel or the adapter, handles a host's messages.
func (b *builder) runsProgram(host record.Role) bool {
	return host == prober || b.Answerer != record.ByKernel && b.Answerer != record.ByAdapter
}

// isPeer reports whether a host runs no rawlat. All that it may give is the two stamps in a STAMP reply.
func (b *builder) isPeer(host record.Role) bool {
	return host == reflector && b.Answerer == record.ByPeer
}

func (b *builder) send(host record.Role, d record.Direction, step int) {
	switch {
	case b.isPeer(host):
		b.zone += step
		sent := b.driver(host, d, record.UserSend)
		sent.Basic, sent.InReply = true, true
		// STAMP does not say where its stamps are taken.
		sent.Holds = []record.Unstamped{{Host: host, Name: "stack"}}
	case b.Layer == record.AFXDP:
		// The kernel hands such a frame to the driver by a way that has neither tc nor a tracepoint.
		b.zone += step
		sent := b.driver(host, d, record.UserSend)
		sent.Basic, sent.Holds = true, []record.Unstamped{{Host: host, Name: "AF_XDP send"}}
	case !b.polled:
		if b.runsProgram(host) {
			b.add(host, d, record.UserSend, "send stack", record.Stack).Basic = true
		}
		b.add(host, d, record.QueueOut, "queue", record.Stack)
		b.join(b.stops[len(b.stops)-2].Segment)
		b.zone += step
		b.driver(host, d, record.DevOut).StandIn = record.QueueOut
	case b.runsProgram(host):
		b.add(host, d, record.UserSend, "post", record.Userspace).Basic = true
		b.zone += step
		b.driver(host, d, record.SendDone)
	default:
		b.zone += step
	}
}

func (b *builder) receive(host record.Role, d record.Direction, step int) {
	b.zone += step
	b.driver(host, d, record.NICIn)
	b.zone += step
	if b.isPeer(host) {
		// Nothing says whether a program, a kernel or a chip spends the time between its two stamps.
		received := b.add(host, d, record.UserRecv, Turnaround, "")
		received.Basic, received.InReply = true, true
		return
	}
	if !b.polled && b.Layer != record.AFXDP {
		b.add(host, d, record.DriverIn, "receive driver", record.Stack).Optional = true
	}
	switch {
	case !b.runsProgram(host):
		if !b.polled {
			b.add(host, d, record.DevIn, "kernel answer", record.Stack)
		}
		return
	case b.Layer == record.AFXDP:
		b.add(host, d, record.SocketIn, "wake-up", record.Userspace)
	case b.polled:
		b.add(host, d, record.PollStart, "poll", record.Userspace)
	case b.Answerer == record.ByKernel:
		// On a virtual link the last ACK crosses the network, and the far kernel, before connect() returns.
		b.add(host, d, record.DevIn, "receive stack", record.Stack)
		b.add(host, d, record.SocketIn, "last ACK", "")
		b.add(host, request, record.SendDone, "wake-up", record.Userspace).Overlaps = true
		b.join("prober wake-up")
	default:
		b.add(host, d, record.DevIn, "receive stack", record.Stack)
		b.add(host, d, record.SocketIn, "wake-up", record.Userspace)
	}
	b.add(host, d, record.UserRecv, Turnaround, record.Userspace).Basic = true
}

func (b *builder) driver(host record.Role, d record.Direction, p record.Point) *record.Stop {
	switch {
	case !b.polled:
		return b.add(host, d, p, "driver + NIC", record.Network)
	case b.Bypass:
		return b.add(host, d, p, "post to NIC + NIC to poll", record.Network)
	}
	return b.add(host, d, p, "post to NIC + NIC to poll", "") // a software device: the kernel is in there
}

func (b *builder) link(host record.Role, d record.Direction, p record.Point, step int) *record.Stop {
	b.zone += step
	stop := b.add(host, d, p, "", record.Network)
	stop.Segment = b.linkName(b.zone)
	return stop
}

func (b *builder) linkName(zone int) string {
	if len(b.hosts) == 2 {
		return Wire
	}
	return "links " + label(b.hosts[zone/2-1]) + "-" + label(b.hosts[zone/2])
}

// nameStretches names the runs of zones that one segment covers when inner clocks are missing.
func (b *builder) nameStretches() {
	const nearDriver, firstLink = 1, 2
	lastLink := 2 * (len(b.hosts) - 1)
	farDriver, farHost := lastLink+1, lastLink+2
	name := func(name string, from, to int) {
		for i, zone := range b.zones {
			if from <= zone && zone <= to && slices.Contains(b.zones, to) {
				b.stops[i].Within = append(b.stops[i].Within, name)
			}
		}
	}
	network := "network"
	if b.polled {
		network = "NIC + network"
		name("near NIC + "+Wire, nearDriver, lastLink)
		name(Wire+" + far NIC", firstLink, farDriver)
	}
	name(network, nearDriver, farDriver)
	name(network+" + far host", nearDriver, farHost)
	name(Wire+" + far host", firstLink, farHost)
	if lastLink > firstLink {
		name(Wire, firstLink, lastLink)
		name(b.linkName(firstLink), nearDriver, firstLink)
		name(b.linkName(lastLink), lastLink, farDriver)
		name("wire + far host", lastLink, farHost)
	}
}

func (b *builder) spans() []record.Span {
	at := func(host record.Role, d record.Direction, p record.Point) record.Place {
		return record.Place{Host: host, Direction: d, Point: p}
	}
	spans := []record.Span{
		{Name: SendLag, From: at(prober, request, record.Due), To: at(prober, request, record.UserSend)},
		{Name: Turnaround, From: at(reflector, request, record.UserRecv), To: at(reflector, reply, record.UserSend)},
	}
	if b.Answerer == record.ByKernel {
		return append(spans, record.Span{
			Name: "SYN to SYN-ACK", From: at(prober, request, record.DevOut), To: at(prober, reply, record.DevIn),
		})
	}
	return append(spans,
		record.Span{
			Name: "prober post", From: at(prober, request, record.UserSend), To: at(prober, request, record.SendDone),
		},
		record.Span{
			Name: "reflector poll", From: at(reflector, request, record.PollStart),
			To: at(reflector, request, record.UserRecv),
		},
		record.Span{
			Name: "reflector post", From: at(reflector, reply, record.UserSend),
			To: at(reflector, reply, record.SendDone),
		},
		record.Span{
			Name: "prober poll", From: at(prober, reply, record.PollStart), To: at(prober, reply, record.UserRecv),
		})
}
