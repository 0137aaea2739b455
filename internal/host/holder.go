package host

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/rawlat/rawlat/internal/sys/tc"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Holder is software of this host that can hold or redirect a packet.
// A stretch is network only if it has none: see docs/reference/method.md.
type Holder struct {
	Kind   HolderKind
	Device string // empty for what applies to the whole host
	// Unseen means that it could not be inspected, which is no evidence that it is absent.
	Unseen bool
}

// HolderKind is what a report calls a Holder. Those of tunnels and unknown devices are made from the device's kind.
type HolderKind string

// The kinds of holder that are not devices.
const (
	DeferredInterrupts HolderKind = "deferred interrupts"
	ThreadedInterrupts HolderKind = "threaded interrupts"
	ThreadedNAPI       HolderKind = "threaded NAPI"
	XDPProgram         HolderKind = "XDP program"
	GROTimer           HolderKind = "GRO timer"
	Steering           HolderKind = "packet steering"
	Tap                HolderKind = "packet tap"
	TCProgram          HolderKind = "tc program"
	Firewall           HolderKind = "firewall"
	IPsec              HolderKind = "IPsec"
	Proxy              HolderKind = "proxy"
	Qdisc              HolderKind = "queue"
)

// Unstamped names some holders as a result file does, each kind once. Those that are unseen share one name.
func Unstamped(role record.Role, holders []Holder) (all []record.Unstamped) {
	var sure, possible []string
	for _, h := range holders {
		names := &sure
		if h.Unseen {
			names = &possible
		}
		if !slices.Contains(*names, string(h.Kind)) {
			*names = append(*names, string(h.Kind))
		}
	}
	const enough = 2 // to say what kind of thing it may be
	if possible != nil {
		sure = append(sure, "possible "+strings.Join(possible[:min(len(possible), enough)], " or "))
	}
	for _, name := range sure {
		all = append(all, record.Unstamped{Host: role, Name: name})
	}
	return all
}

// Reach is where a host's outermost stamps are taken.
type Reach struct {
	Out Departure
	In  Arrival
	// Followed means that the stamps are known to be those of the edges, under any tunnel or Open vSwitch.
	Followed bool
	// OwnPrograms is how many of the tc programs on each hook of an edge are the caller's.
	OwnPrograms int
}

// MostlyStamped reports whether a point has stamps for at least half of the packets that an inner one has.
// If not, it is better done without, and the inner one is the host's outermost.
func MostlyStamped(outer, inner []record.Stamp) bool {
	surplus := 0
	for row, stamp := range inner {
		if stamp != record.Missing && outer[row] != record.Missing {
			surplus++
		} else if stamp != record.Missing {
			surplus--
		}
	}
	return surplus >= 0
}

// Departure is a place on the way out.
type Departure int

// The departures, from the wire inwards.
const (
	AtDriver Departure = iota // net_dev_start_xmit, or the driver's software timestamp
	AtQueue                   // before tc egress and the qdisc
)

// Arrival is a place on the way in.
type Arrival int

// The arrivals, from the wire inwards. On a Handoff the first four are one place, netif_rx.
const (
	AtRing      Arrival = iota // as the packet is put into the receive ring, which only a veth shows
	AtInterrupt                // the interrupt that asks for a poll
	AtHandover                 // as the driver hands the packet to GRO or the stack
	AtTimestamp                // the software timestamp of SO_TIMESTAMPING, after GRO
	AtCore                     // the tracepoint netif_receive_skb, after steering
	AtTC                       // the first program of tc ingress
	AtTransport                // after the input firewall
)

// Outside lists what lies between some stamps and the wire. It looks only at what could, so that it is quick.
func (in *Inspection) Outside(reach Reach) []Holder {
	var f findings
	if !reach.Followed {
		f = slices.Clone(in.passed)
	}
	if reach.In == AtTransport {
		f.add(Firewall, "", firewall())
		for _, link := range in.devices {
			f.add(XDPProgram, link.Attrs().Name, presentIf(hasXDP(link, nl.XDP_ATTACHED_SKB)))
			f.add(TCProgram, link.Attrs().Name, tcPrograms(link, ingress, reach.OwnPrograms))
		}
		f.add(IPsec, "", ipsec())
	}
	if reach.Out == AtQueue {
		for _, link := range in.devices {
			f.add(Qdisc, link.Attrs().Name, presentIf(len(queuesOf(link)) > 0))
			f.add(TCProgram, link.Attrs().Name, tcPrograms(link, egress, reach.OwnPrograms))
		}
	}
	if reach.Out == AtQueue && !reach.Followed { // a socket's stamp also precedes netfilter's egress hook
		f.add(Firewall, "", firewall())
	}
	for _, edge := range in.Edges {
		if edge.Kind == Opaque {
			f = append(f, deviceHolder(edge.link))
		} else {
			f.beforeStamp(edge, reach.In)
		}
	}
	if reach.In == AtTimestamp {
		f.detours(in.devices)
	}
	if reach.In >= AtTC || reach.Out == AtQueue {
		f.add(Tap, "", in.tapped())
	}
	// What is surely there says more than a list of all that might be.
	if sure := slices.DeleteFunc(slices.Clone(f), func(h Holder) bool { return h.Unseen }); len(sure) > 0 {
		return sure
	}
	return f
}

// presence is the result of looking for something.
type presence int

const (
	absent presence = iota
	unseen
	present
)

func presentIf(found bool) presence {
	if found {
		return present
	}
	return absent
}

type findings []Holder

func (f *findings) add(kind HolderKind, device string, p presence) {
	if p != absent {
		*f = append(*f, Holder{Kind: kind, Device: device, Unseen: p == unseen})
	}
}

// beforeStamp adds what a packet meets between an edge's wire and a place on the way in, as far as tc.
func (f *findings) beforeStamp(e Edge, at Arrival) {
	if at > AtRing && e.Kind != Handoff {
		for _, n := range pollingOf(e.link) {
			if !n.known {
				f.add(DeferredInterrupts, e.Name, unseen)
			}
			f.add(DeferredInterrupts, e.Name, presentIf(n.defers()))
			f.add(ThreadedNAPI, e.Name, presentIf(at > AtInterrupt && n.threaded))
			f.add(GROTimer, e.Name, presentIf(at > AtHandover && n.flushNanos > 0 && !n.defers()))
		}
		f.add(XDPProgram, e.Name, presentIf(at > AtInterrupt && e.NativeXDP))
	}
	if at > AtInterrupt && e.Kind == Adapter || at >= AtCore {
		f.add(ThreadedInterrupts, "", presentIf(machine.threadsInterrupts()))
	}
	stampedLate := at == AtTimestamp && machine.text("proc/sys/net/core/netdev_tstamp_prequeue") == "0"
	if at >= AtCore || stampedLate {
		f.add(Steering, e.Name, steering(e.link))
	}
	f.add(XDPProgram, e.Name, presentIf(at >= AtTC && e.GenericXDP))
}

// detours adds what may send a packet through another device, which then takes its timestamp anew. Programs of tcx
// cannot be listed without privilege, but the ifb with which they would shape it can.
func (f *findings) detours(devices []netlink.Link) {
	for _, link := range devices {
		for _, hook := range []tcHook{ingress, egress} {
			filters, _ := netlink.FilterList(link, hook.parent)
			f.add(TCProgram, link.Attrs().Name, presentIf(slices.ContainsFunc(filters, mayRedirect)))
		}
	}
	links, _ := Links()
	for _, link := range links {
		if link.Type() == "ifb" && link.Attrs().Flags&net.FlagUp != 0 {
			*f = append(*f, deviceHolder(link))
		}
	}
}

// mayRedirect is true of any filter but those of another rawlat, which only watch.
func mayRedirect(filter netlink.Filter) bool { return !tc.IsOwn(filter) }

// Threaded reports whether the kernel hands an edge's interrupts or polls to a thread, or may do so.
func (e Edge) Threaded() bool {
	mayBe := func(n napi) bool { return n.threaded || !n.known }
	return machine.threadsInterrupts() || slices.ContainsFunc(pollingOf(e.link), mayBe)
}

var deviceNames = map[string]HolderKind{
	"wireguard": "WireGuard tunnel", "openvswitch": "Open vSwitch", "tuntap": "tun device", "macsec": "MACsec",
	"xfrm": IPsec, "vti": IPsec, "vti6": IPsec,
}

func deviceHolder(link netlink.Link) Holder {
	kind := link.Type()
	if name := tunnels[kind]; name != "" {
		return Holder{Kind: HolderKind(name + " tunnel"), Device: link.Attrs().Name}
	}
	return Holder{Kind: cmp.Or(deviceNames[kind], HolderKind(kind+" device")), Device: link.Attrs().Name}
}
