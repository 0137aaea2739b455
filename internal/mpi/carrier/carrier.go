// Package carrier says what carried the messages between two ranks, from the evidence that
// watch gathers and by watch's reasoning. It reads nothing but its arguments.
package carrier

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// SharedMemory is the Via of messages that crossed no link.
const SharedMemory = "shared memory"

// Carrier is an interface, an RDMA device or shared memory, as one rank knows it.
type Carrier struct {
	Via   string
	Share float64
	// Layer is rawlat's own that is like it, or empty. Operation is the one of verbs that is.
	Layer     record.Layer
	Operation record.Operation
	Evidence  record.Evidence
	Link      record.Link
	Peer      netip.Addr // the other rank's address, over TCP
}

// Rank is one rank's host, and what was seen of its library there.
type Rank struct {
	Host record.Host
	record.MPIRank
}

// Finding is what the evidence of both ranks shows.
type Finding struct {
	// Carriers has each rank's, the largest share first. Two hosts may name one link differently.
	Carriers [2][]Carrier
	// Doubt says what may have carried messages without being counted, if anything may.
	Doubt   string
	Verdict findings.Verdict // empty unless a link was expected
	Advice  *findings.Advice
}

// Find weighs the evidence of rank 0 and rank 1 on some traffic between them.
func Find(ranks [2]Rank, traffic Traffic) (found Finding) {
	parts := make([]findings.Part, len(ranks))
	for i, rank := range ranks {
		parts[i] = findings.Part{Host: rank.Host, Watch: rank.Watch, Library: rank.Library.Version, Finished: true}
		parts[i].Rank = &record.Rank{Launcher: rank.Launcher, Rank: i, Size: len(ranks)}
	}
	job, _ := findings.Merge(parts) // which refuses only ranks that are not of one job
	for i := range parts {
		parts[i].Watch = traffic.sift(parts[i].Watch, job.MapsSharedMemory())
	}
	job, _ = findings.Merge(parts)
	found.Verdict, found.Advice = job.Verdict, job.Advice
	for i, part := range parts {
		if job.Payload.SharedMemory {
			found.Carriers[i] = []Carrier{{Via: SharedMemory, Share: 1, Evidence: record.Inferred}}
			continue
		}
		for _, path := range findings.Of(part).Payload.Paths {
			found.Carriers[i] = append(found.Carriers[i], carrierOf(path, part.Watch))
		}
	}
	if !job.Payload.Complete || len(found.Carriers[0]) == 0 || len(found.Carriers[1]) == 0 {
		found.Doubt = doubtOf(slices.Concat(parts[0].Transfers, parts[1].Transfers))
	}
	return found
}

func carrierOf(path findings.Path, seen record.Watch) Carrier {
	c := Carrier{Via: path.Via, Share: path.Share, Evidence: path.Evidence}
	if i := slices.IndexFunc(seen.Links, func(link record.Link) bool { return link.Name == path.Via }); i >= 0 {
		c.Link = seen.Links[i]
	}
	// A path has at least one transfer. Of RDMA's, only a measured one knows the kind of queue pair.
	weight := func(t record.Transfer) uint64 {
		if t.Via != path.Via || t.Launcher || t.Evidence != record.Measured {
			return 0
		}
		return t.Bytes.Total() + t.Packets.Total()
	}
	largest := slices.MaxFunc(seen.Transfers, func(a, b record.Transfer) int {
		return cmp.Compare(weight(a), weight(b))
	})
	switch {
	case slices.Equal(path.Protocols, []record.Protocol{record.ProtocolTCP}):
		c.Layer, c.Peer = record.TCP, largest.Peer
	case slices.Equal(path.Protocols, []record.Protocol{record.ProtocolUDP}):
		c.Layer = record.UDP
	case slices.Equal(path.Protocols, []record.Protocol{record.ProtocolRDMA}):
		c.Layer, c.Operation = record.Verbs, ReliableSend
		if largest.Datagrams && largest.Via == path.Via {
			c.Operation = DatagramSend
		}
	}
	return c
}

// The operations of verbs that, like MPI_Send and MPI_Recv, take a program at each end.
const (
	ReliableSend record.Operation = "rc-send"
	DatagramSend record.Operation = "ud-send"
)

func doubtOf(transfers []record.Transfer) string {
	for _, t := range transfers {
		if t.Evidence == record.Unknown && t.Basis != "" {
			return t.Basis
		}
	}
	return "the library's sockets, RDMA devices and shared memory do not account for the messages"
}

// Speed returns what the named links can carry together, or 0 if that is not known. A virtual link has no limit.
// A name that the host lacks is taken for another host's name of one of them.
func Speed(links []record.Link, names []string) (speed record.BitRate) {
	for _, link := range links {
		if !slices.Contains(names, link.Name) {
			continue
		}
		if link.Virtual || link.Loopback || link.Speed == 0 {
			return 0
		}
		speed += link.Speed
	}
	return speed
}
