package analysis

import (
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Component is the part of the system that a segment's time is charged to.
type Component string

// The components.
const (
	Network      Component = "network"
	Stack        Component = "stack"
	Userspace    Component = "userspace"
	Unattributed Component = "unattributed" // a segment that spans two of the others
)

var components = [...]Component{Network, Stack, Userspace, Unattributed}

// gap is the stretch between two neighbouring points of a fully stamped path.
type gap struct {
	host      record.Role // empty on the wire
	label     string
	component Component
}

// stop is a point of the path and the gap that follows it.
type stop struct {
	record.Place
	next gap
}

const (
	labelSend   = "send stack"
	labelQueue  = "queue"
	labelDriver = "driver + NIC"
	labelWire   = "wire"
)

// pathOf lists every place where an exchange may be stamped, in the order in
// which it passes them. A polled path is that of RDMA verbs with no kernel
// stamps, where posting and polling are all that a host can see.
func pathOf(series *record.Series, polled bool) []stop {
	var path []stop
	add := func(host record.Role, direction record.Direction, point record.Point, label string, component Component) {
		next := gap{host, label, component}
		switch {
		case label == labelWire:
			next.host = ""
		case host != record.Reflector || component == Network || label == labelQueue:
		case polled && series.Answerer == record.ByAdapter:
			next.label, next.component = labelDriver, Network
		case !byProgram(series):
			next.label, next.component = "kernel answer", Stack
		}
		if polled && !series.Bypass && next.label == labelDriver {
			next.component = Unattributed // a software device: the kernel is in there
		}
		path = append(path, stop{record.Place{Host: host, Direction: direction, Point: point}, next})
	}
	send := func(host record.Role, direction record.Direction) {
		if polled {
			add(host, direction, record.UserSend, "post", Userspace)
			add(host, direction, record.SendDone, labelDriver, Network)
		} else {
			add(host, direction, record.UserSend, labelSend, Stack)
			add(host, direction, record.QueueOut, labelQueue, Stack)
			add(host, direction, record.DevOut, labelDriver, Network)
		}
		add(host, direction, record.NICOut, labelWire, Network)
		add(record.Observer, direction, record.DevIn, string(direction), Network)
		add(record.Observer, direction, record.QueueOut, string(direction)+" "+labelQueue, Network)
		add(record.Observer, direction, record.DevOut, labelWire, Network)
	}
	receive := func(host record.Role, direction record.Direction) {
		add(host, direction, record.NICIn, labelDriver, Network)
		if polled {
			add(host, direction, record.PollStart, "poll", Userspace)
		} else {
			add(host, direction, record.DevIn, "receive stack", Stack)
			add(host, direction, record.SocketIn, "wake-up", Userspace)
		}
		add(host, direction, record.UserRecv, "turnaround", Userspace)
	}
	add(record.Prober, record.Request, record.Due, "send lag", Userspace)
	send(record.Prober, record.Request)
	receive(record.Reflector, record.Request)
	send(record.Reflector, record.Reply)
	receive(record.Prober, record.Reply)
	return path
}

// describe names the segment that covers some gaps, and finds whose time it is.
func describe(gaps []gap, polled bool) Segment {
	segment := Segment{Host: gaps[0].host, Component: gaps[0].component}
	for _, gap := range gaps {
		if gap.host != segment.Host {
			segment.Host = ""
		}
		if gap.component != segment.Component {
			segment.Component = Unattributed
		}
	}
	var parts []string
	host := record.Role("")
	for _, gap := range abridge(gaps, polled) {
		part := gap.label
		if gap.host == record.Observer && host != gap.host {
			part = "switch " + part
		} else if gap.host != "" && host != gap.host {
			part = string(gap.host) + " " + part
		}
		parts, host = append(parts, part), gap.host
	}
	segment.Name = strings.Join(parts, " + ")
	return segment
}

// abridge drops repeats from a list of gaps and gives well-known runs of them one name.
func abridge(gaps []gap, polled bool) []gap {
	has := func(host record.Role, labels ...string) bool {
		return slices.ContainsFunc(gaps, func(g gap) bool { return g.host == host && slices.Contains(labels, g.label) })
	}
	near, far := has(record.Prober, labelDriver), has(record.Reflector, labelDriver)
	crossesSwitch := has("", labelWire) && has(record.Observer, string(record.Request))
	wholeReflector := has("", labelWire) && has(record.Reflector, "turnaround", "kernel answer")
	var short []gap
	for _, g := range gaps {
		onWire := g.host == "" || g.host == record.Observer
		switch {
		case (onWire || g.label == labelDriver) && near && far && polled:
			g = gap{label: "NIC + network"}
		case (onWire || g.label == labelDriver) && near && far:
			g = gap{label: "network"}
		case onWire && crossesSwitch:
			g = gap{label: "wire + switch"}
		case g.host == "" || g.label == labelDriver && has("", labelWire) && !crossesSwitch:
			g = gap{label: labelWire}
		case g.host == record.Reflector && wholeReflector:
			g = gap{label: "far host"}
		case g.label == labelQueue && has(g.host, labelSend, "kernel answer"),
			g.host == record.Observer && has(g.host, strings.TrimSuffix(g.label, " "+labelQueue)) && strings.HasSuffix(g.label, labelQueue):
			continue
		case g.label == labelDriver && polled && has("", labelWire):
			g = gap{label: map[record.Role]string{record.Prober: "near NIC", record.Reflector: "far NIC"}[g.host]}
		case g.label == labelDriver && polled:
			g.label = "post to NIC + NIC to poll"
		}
		if g.component = ""; !slices.Contains(short, g) {
			short = append(short, g)
		}
	}
	return short
}
