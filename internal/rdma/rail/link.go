package rail

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Host is one host's ports.
type Host struct {
	Name  string
	Ports []Port
}

// Link is a port of each of two hosts.
type Link struct {
	Near, Far Port
	Key       Key // the partition that they share; 0 where they list none
	Reason    Reason
	Fault     error // why it cannot work
}

// Ends returns what the near and the far host are to open.
func (l Link) Ends() [2]End {
	return [2]End{{l.Near.Device, l.Near.Number, l.Key, l.Reason}, {l.Far.Device, l.Far.Number, l.Key, l.Reason}}
}

// Rate is that of the slower port.
func (l Link) Rate() record.BitRate { return min(l.Near.Rate, l.Far.Rate) }

// Join links two ports in the wanted partition, or in the best that they share if that is 0.
func Join(nearHost string, near Port, farHost string, far Port, wanted Key) Link {
	l := Link{Near: near, Far: far}
	switch {
	case near.Fault != "":
		l.Fault = fmt.Errorf("on %s: %.400s", nearHost, near.Fault)
	case far.Fault != "":
		l.Fault = fmt.Errorf("on %s: %.400s", farHost, far.Fault)
	case near.Kind != far.Kind:
		l.Fault = fmt.Errorf("%s of %s and %s of %s cannot talk to each other: "+
			"choose ports of one kind with --device on each host", near, nearHost, far, farHost)
	case near.GID.Is4() != far.GID.Is4():
		l.Fault = fmt.Errorf("%s's GID %s does not match %s's %s: choose GIDs of one kind with --gid-index on each host",
			nearHost, near.GID, farHost, far.GID)
	default:
		var shared bool
		if l.Key, shared = sharedKey(near.Keys, far.Keys, wanted); !shared {
			l.Fault = fmt.Errorf("%s of %s has the partition keys %v and %s of %s has %v, and they need %s with a full "+
				"member (0x8000 set): choose with --pkey, or have the subnet manager add one",
				near.Name(), nearHost, near.Keys, far.Name(), farHost, far.Keys, describeWanted(wanted))
		}
	}
	return l
}

func describeWanted(key Key) string {
	if key == 0 {
		return "a partition in common"
	}
	return "the partition " + key.String()
}

// sharedKey keeps the near port's order, as that has the route's partition first.
func sharedKey(near, far []Key, wanted Key) (key Key, shared bool) {
	if len(near) == 0 || len(far) == 0 {
		return wanted, true
	}
	for _, key := range near {
		if (wanted == 0 || key.Partition() == wanted.Partition()) && slices.ContainsFunc(far, key.Reaches) {
			return key, true
		}
	}
	return 0, false
}

func onePort(a, b Port) bool { return a.GID.IsValid() && a.GID == b.GID && a.LID == b.LID }

// alike scores how surely two ports have the same place in two hosts. The PCI
// address counts for more than the name, which shifts when an adapter is missing.
func alike(a, b Port) (score int) {
	if onePort(a, b) || a.Number != b.Number {
		return 0
	}
	if a.Bus != "" && a.Bus == b.Bus {
		score += 2
	}
	if a.Device == b.Device {
		score++
	}
	return score
}

func oneSubnet(a, b Port) bool { return a.Subnet.IsValid() && a.Subnet == b.Subnet }

// apart reports whether two InfiniBand ports show that they have different subnet managers.
func apart(a, b Port) bool {
	return a.Kind == InfiniBand && (a.Subnet != b.Subnet || a.Manager != b.Manager || sameLID(a, b))
}

// sameLID reports a LID that two ports have, which one subnet never allows.
func sameLID(a, b Port) bool {
	return a.LID != 0 && a.LID == b.LID && a.GID != b.GID && !a.SharesLID && !b.SharesLID
}

// withoutBridges leaves out the management bridges. Only root can read an adapter's mark of
// one, but it shows otherwise: each host numbers its own private subnet, and like hosts do so alike.
func withoutBridges(ports, peers []Port) []Port {
	return slices.DeleteFunc(slices.Clone(ports[:min(len(ports), MaxPorts)]), func(p Port) bool {
		twin := func(peer Port) bool {
			return !peer.Named && alike(p, peer) > 0 && sameLID(p, peer) && p.Manager == peer.Manager
		}
		return p.Bridge || !p.Named && slices.ContainsFunc(peers, twin)
	})
}

func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

// merit is compared from left to right, and more is better.
func (l Link) merit() []float64 {
	a, b := l.Near, l.Far
	routed, rate := a.OnRoute && b.OnRoute, l.Rate()
	if a.Named || b.Named {
		rate = 0 // the user wants this port's own peer, slow or not
	}
	is := func(holds bool) float64 { return float64(count(holds)) }
	return []float64{
		// A route by IPoIB is the user's choice of a fabric. One by Ethernet may be the management network.
		is(routed && a.Kind == InfiniBand), is(!apart(a, b)), float64(rate), is(routed), is(a.Kind == InfiniBand),
		is(oneSubnet(a, b)), float64(alike(a, b)), float64(count(a.OnRoute, b.OnRoute)),
	}
}

// Choose returns the links that may work between two hosts, the best first. No port is in two of them.
func Choose(near, far Host, wanted Key) ([]Link, error) {
	var all []Link
	farPorts := withoutBridges(far.Ports, near.Ports)
	for _, a := range withoutBridges(near.Ports, far.Ports) {
		for _, b := range farPorts {
			l := Join(near.Name, a, far.Name, b, wanted)
			switch l.Reason = BySpeed; {
			case a.Named || b.Named:
				l.Reason = ByFlags
			case a.OnRoute && b.OnRoute:
				l.Reason = ByRoute
			}
			all = append(all, l)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("the hosts share no RDMA fabric, as a management bridge leads to no other host: "+
			"%s has %s, and %s has %s; --device overrides this", near.Name, List(near.Ports), far.Name, List(far.Ports))
	}
	slices.SortStableFunc(all, func(x, y Link) int { return slices.Compare(y.merit(), x.merit()) })
	if links := disjoint(slices.DeleteFunc(slices.Clone(all), func(l Link) bool { return l.Fault != nil })); links != nil {
		return links, nil
	}
	// The pair that came nearest to working has the fault that is worth telling.
	progress := func(l Link) int { return count(l.Near.Usable(), l.Far.Usable(), l.Near.Kind == l.Far.Kind) }
	return nil, slices.MaxFunc(all, func(x, y Link) int { return cmp.Compare(progress(x), progress(y)) }).Fault
}

// disjoint keeps each link whose ports are in no earlier one.
func disjoint(links []Link) (kept []Link) {
	near, far := map[string]bool{}, map[string]bool{}
	for _, l := range links {
		if !near[l.Near.Name()] && !far[l.Far.Name()] {
			near[l.Near.Name()], far[l.Far.Name()], kept = true, true, append(kept, l)
		}
	}
	return kept
}

// Fallbacks cuts the links of Choose down to those worth trying in turn: two of the
// best fabric, in case one rail is dead, and one of each other fabric.
func Fallbacks(links []Link) (tries []Link) {
	const most = 4
	seen := map[string]int{links[0].Near.Class(): -1}
	for _, l := range links {
		seen[l.Near.Class()]++
		if seen[l.Near.Class()] > 1 && l.Reason != ByRoute || len(tries) == most {
			continue
		}
		if len(tries) > 0 {
			l.Reason = ByReply
		}
		// A port that was asked for is never replaced by another.
		tries = append(tries, l)
		if l.Reason == ByFlags {
			break
		}
	}
	return tries
}

// All returns every rail of the hosts' best kind of fabric, dead ones too, in the order of the near host's ports.
// A rail is two matching ports of which at least one has the top rate. If the far host has the only one, Near is zero.
func All(near, far Host, wanted Key) ([]Link, error) {
	best, err := Choose(near, far, wanted)
	if err != nil {
		return nil, err
	}
	kind, top := best[0].Near.Kind, record.BitRate(0)
	for _, l := range best {
		if l.Near.Kind == kind {
			top = max(top, l.Rate())
		}
	}
	ofKind := func(ports, peers []Port) []Port {
		return slices.DeleteFunc(withoutBridges(ports, peers), func(p Port) bool { return p.Kind != kind })
	}
	nearPorts, farPorts := ofKind(near.Ports, far.Ports), ofKind(far.Ports, near.Ports)
	matched := match(near.Name, nearPorts, far.Name, farPorts, wanted)
	isRail := func(p Port) bool { return p.Usable() && p.Rate >= top || p.Named }
	var rails []Link
	for _, p := range nearPorts {
		i := slices.IndexFunc(matched, func(l Link) bool { return l.Near.Name() == p.Name() })
		if i >= 0 && (isRail(p) || isRail(matched[i].Far)) {
			rails = append(rails, matched[i])
		} else if i < 0 && isRail(p) && (p.Named || !farPorts[0].Named) {
			rails = append(rails, Link{Near: p, Fault: noPeer(near.Name, p, far)})
		}
	}
	for _, p := range farPorts {
		alone := !slices.ContainsFunc(matched, func(l Link) bool { return l.Far.Name() == p.Name() })
		if alone && isRail(p) && !nearPorts[0].Named {
			rails = append(rails, Link{Far: p, Fault: noPeer(far.Name, p, near)})
		}
	}
	return rails, nil
}

func noPeer(name string, p Port, other Host) error {
	if p.Fault != "" {
		return fmt.Errorf("on %s: %.400s", name, p.Fault)
	}
	return errors.New(other.Name + " has no port to match " + p.Name() + " of " + name + ": it has " + List(other.Ports))
}

// match pairs ports by IP subnet, by their place in the host, and failing both in their order.
func match(nearHost string, near []Port, farHost string, far []Port, wanted Key) []Link {
	affinity := func(a, b Port) int {
		return 8*count(a.Kind == RoCE && oneSubnet(a, b) && !onePort(a, b)) + 2*alike(a, b) +
			count(a.Usable() && b.Usable() && a.Rate == b.Rate && !apart(a, b))
	}
	var links []Link
	for _, a := range near {
		for _, b := range far {
			if affinity(a, b) > 0 {
				l := Join(nearHost, a, farHost, b, wanted)
				l.Reason = ByRails
				links = append(links, l)
			}
		}
	}
	slices.SortStableFunc(links, func(x, y Link) int { return affinity(y.Near, y.Far) - affinity(x.Near, x.Far) })
	return disjoint(links)
}
