package watch

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rawlat/rawlat/internal/watch/procs"
	"github.com/rawlat/rawlat/internal/watch/rdma"
	"github.com/rawlat/rawlat/internal/watch/sockets"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	rocePort    = 4791
	maxDatagram = 1 << 16
)

// sums adds up the bytes of transfers that are otherwise equal.
type sums map[record.Transfer]record.Volume

func (s sums) add(t record.Transfer, bytes record.Volume) { s[t] = s[t].Plus(bytes) }

func (s sums) list() []record.Transfer {
	var list []record.Transfer
	for transfer, bytes := range s {
		transfer.Bytes = bytes
		if bytes.Total() > 0 {
			list = append(list, transfer)
		}
	}
	slices.SortFunc(list, func(a, b record.Transfer) int {
		return cmp.Or(cmp.Compare(b.Bytes.Total(), a.Bytes.Total()), cmp.Compare(a.Via, b.Via), a.Peer.Compare(b.Peer))
	})
	return list
}

func (w *watcher) countedPackets(overRDMA []record.Transfer, devices []record.Link) []record.Transfer {
	counted, uncounted, err := w.counter.Read()
	if err != nil {
		return []record.Transfer{unseen("", record.ProtocolOther, record.Unbounded,
			"the eBPF counts could not be read: "+err.Error())}
	}
	// Soft-RoCE sends from a kernel socket in the job's cgroup, but that is RDMA traffic and counted as such.
	softRoCE := map[string]bool{}
	for _, device := range devices {
		if device.Virtual &&
			slices.ContainsFunc(overRDMA, func(t record.Transfer) bool { return t.Via == device.Name }) {
			for _, iface := range device.Over {
				softRoCE[iface] = true
			}
		}
	}
	total := sums{}
	for flow, bytes := range counted {
		via := w.network.name(flow.Device)
		if softRoCE[via] && flow.Protocol == record.ProtocolUDP && flow.Peer.Port() == rocePort {
			continue
		}
		// The program cannot tell the namespace of a socket that the kernel made, such as MPTCP's.
		if w.tree.HasRemote && !w.network.isOwn(flow.Local.Addr()) {
			continue
		}
		total.add(record.Transfer{
			Via: via, Protocol: flow.Protocol, Peer: flow.Peer.Addr(), Launcher: w.ledger.IsLaunchers(flow),
			Evidence: record.Measured, Scope: record.JobOnly,
		}, bytes)
	}
	total.add(unseen("", record.ProtocolOther, 0, "there were too many peers to list"), uncounted)
	return total.list()
}

func (w *watcher) countedSockets(usages []sockets.Usage) []record.Transfer {
	total := sums{}
	for _, usage := range usages {
		if usage.Protocol != record.ProtocolTCP {
			continue
		}
		t := record.Transfer{
			Via: w.network.route(usage.Flow), Protocol: usage.Protocol, Peer: usage.Peer.Addr(),
			Launcher: usage.Owner == sockets.Launcher, Evidence: record.Measured, Scope: record.JobOnly,
		}
		switch usage.Owner {
		case sockets.JobByPeer:
			t.Evidence = record.Inferred
			t.Basis = "connections too brief to be seen open, to a port that only the job is known to have called"
		case sockets.Unclaimed:
			t.Evidence, t.Scope = record.Unknown, record.HostWide
			t.Basis = "connections too brief to be seen open, which may be anyone's, or another rank's"
		}
		total.add(t, usage.Bytes)
	}
	transfers := total.list()
	for _, link := range w.network.links {
		if w.network.contradicts(link, transfers) {
			for i, t := range transfers {
				if t.Via == link.Name {
					transfers[i].Via, transfers[i].Evidence = "", record.Unknown
					transfers[i].Basis = "the route is by " + link.Name +
						", but its counters show that the bytes took another interface"
				}
			}
		}
	}
	return transfers
}

// contradicts reports whether a link carried far less than the routes say, and another
// enough to make up for it, as when two interfaces share a subnet and answer each other's ARP.
func (n *network) contradicts(link *record.Link, transfers []record.Transfer) bool {
	if link.Before == nil || link.After == nil {
		return false
	}
	routed, moved := ownBytes(transfers, link.Name), link.After.Since(*link.Before).Bytes
	for _, other := range n.links {
		if other.Before != nil && other.After != nil {
			instead := other.After.Since(*other.Before).Bytes
			if moved.Sent < routed.Sent/2 && instead.Sent > routed.Sent/2 ||
				moved.Received < routed.Received/2 && instead.Received > routed.Received/2 {
				return true
			}
		}
	}
	return false
}

func ownBytes(transfers []record.Transfer, via string) (sum record.Volume) {
	for _, t := range transfers {
		if t.Via == via && t.Evidence != record.Unknown {
			sum = sum.Plus(t.Bytes)
		}
	}
	return sum
}

func unseen(via string, protocol record.Protocol, atMost uint64, why string) record.Transfer {
	return record.Transfer{
		Via: via, Protocol: protocol, AtMost: atMost, Evidence: record.Unknown, Scope: record.HostWide, Basis: why,
	}
}

// blindSpots lists the traffic that the job may have had and nothing counted,
// each bounded by what the host-wide counters leave unexplained.
func (w *watcher) blindSpots(seen *record.Watch, usages []sockets.Usage) []record.Transfer {
	var spots []record.Transfer
	for _, file := range slices.Sorted(maps.Keys(w.bypass)) {
		spots = append(spots,
			unseen("", record.ProtocolOther, record.Unbounded, "the job opened "+file+", which bypasses the kernel"))
	}
	blind := w.blindness(seen.EBPF)
	if blind != "" && len(seen.Links) == 0 {
		spots = append(spots, unseen("", record.ProtocolOther, record.Unbounded, blind))
	}
	for _, link := range seen.Links {
		if link.RDMA {
			spots = append(spots, unseen(link.Name, record.ProtocolRDMA, rdma.Bound(link), w.tree.Unreadable))
			continue
		}
		rest := uint64(record.Unbounded)
		if link.Before != nil {
			rest = link.After.Since(*link.Before).Bytes.Total()
			rest -= min(rest, ownBytes(seen.Transfers, link.Name).Total())
		}
		spots = append(spots, unseen(link.Name, record.ProtocolOther, rest, blind))
		if !seen.EBPF {
			spots = append(spots, unseen(link.Name, record.ProtocolUDP, min(rest, w.network.datagrams*maxDatagram),
				w.udpOn(link.Name, usages)))
		}
	}
	return slices.DeleteFunc(spots, func(t record.Transfer) bool { return t.Basis == "" || t.AtMost == 0 })
}

// blindness says why any interface may have carried uncounted traffic of the job, or "".
func (w *watcher) blindness(eBPF bool) string {
	switch {
	case w.kinds[procs.LinkLevel]:
		return "the job had a socket whose bytes are not counted, such as a packet socket"
	case w.tree.Strayed != "":
		return w.tree.Strayed + " left the cgroup in which eBPF counts: pass --no-ebpf"
	case eBPF:
		return ""
	case w.kinds[procs.OtherIP]:
		return "the job had a raw or SCTP socket, whose bytes only eBPF counts"
	}
	return cmp.Or(w.tree.Unreadable, w.ledger.Incomplete)
}

// udpOn says why an interface may have carried the job's UDP, or "".
func (w *watcher) udpOn(iface string, usages []sockets.Usage) (why string) {
	for _, usage := range usages {
		if usage.Protocol != record.ProtocolUDP || usage.Owner == sockets.Launcher {
			continue
		}
		flow := usage.Flow
		if flow.Local.Addr().IsLoopback() {
			flow.Peer = flow.Local
		}
		if !flow.Peer.Addr().IsUnspecified() && w.network.route(flow) != iface {
			continue
		}
		if usage.Owner == sockets.Job {
			return "the job had a UDP socket, whose bytes only watch counts, by eBPF and as root"
		}
		why = "a UDP socket too brief to be seen open, which may be anyone's"
	}
	return why
}
