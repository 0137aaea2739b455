// Package rdma tells which RDMA devices a job used. Their traffic bypasses the
// kernel, so the evidence is the job's queue pairs, whose packet sequence
// numbers (PSNs) advance with traffic, and the devices' counters.
package rdma

import (
	"math"
	"path"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxPacket = 4096 + 128 // the largest RDMA MTU, with headers
	// CounterLifespan is how long the kernel serves hw_counters from a cache.
	CounterLifespan = 12 * time.Millisecond
)

type device struct {
	record.Link
	ports []host.RDMAPort
	index uint32

	opened   bool // by the job
	held     bool // the job had a queue pair or a protection domain on it
	shared   bool // so had someone else, or that could not be told
	pairs    map[uint32]queuePair
	advanced record.Volume
	datagram uint64 // of advanced.Sent, the packets of datagram queue pairs
	ip       uint64 // bytes of IPoIB: at first before the job, and at last during it
}

// Tracker follows the RDMA devices of this host.
type Tracker struct {
	devices []*device
	due     time.Time
}

// Open reads the counters before the job starts.
func Open() *Tracker {
	t := &Tracker{}
	for _, port := range host.RDMAPorts() {
		d := t.device(port.Device)
		if d == nil {
			d = &device{Link: record.Link{Name: port.Device, RDMA: true, Virtual: port.Software}}
			t.devices = append(t.devices, d)
		}
		d.ports = append(d.ports, port)
		if port.State == "ACTIVE" {
			d.Speed += port.Speed // a library may use them all at once, and the counters add them up too
		}
		if port.Interface != "" {
			d.Over = append(d.Over, port.Interface)
		}
	}
	for _, d := range t.devices {
		d.ip = ipBytes(d.ports)
		d.Before, d.index = readCounters(d.ports), math.MaxUint32
		if link, err := netlink.RdmaLinkByName(d.Name); err == nil {
			d.index = link.Attrs.Index
		}
	}
	return t
}

func (t *Tracker) device(name string) *device {
	if i := slices.IndexFunc(t.devices, func(d *device) bool { return d.Name == name }); i >= 0 {
		return t.devices[i]
	}
	return nil
}

// Poll looks at the queue pairs of the devices that the job has open, given its
// open files in /dev. It returns those of the files that it cannot account for.
func (t *Tracker) Poll(files []string, inJob func(pid int) bool, now time.Time) (others []string) {
	var open []*device
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		if d := t.device(readText("/sys/class/infiniband_verbs", path.Base(file), "ibdev")); d != nil {
			d.opened, open = true, append(open, d)
		} else {
			others = append(others, file)
		}
	}
	if now.Before(t.due) {
		return others
	}
	began := time.Now()
	for _, d := range open {
		pairs, err := queuePairs(d.index)
		d.shared = d.shared || err != nil
		d.observe(pairs, inJob)
		owners, err := domainOwners(d.index)
		d.shared = d.shared || err != nil
		d.observeOwners(owners, inJob)
	}
	// On an adapter each queue pair costs a firmware command, which uses no CPU time here.
	const restFactor = 10
	t.due = now.Add(restFactor * time.Since(began))
	return others
}

func (d *device) observeOwners(pids []int, inJob func(pid int) bool) {
	for _, pid := range pids {
		if inJob(pid) {
			d.held = true
		} else {
			d.shared = true
		}
	}
}

func (d *device) observe(pairs []queuePair, inJob func(pid int) bool) {
	own := map[uint32]queuePair{}
	for _, pair := range pairs {
		if !inJob(pair.pid) {
			d.shared = d.shared || !pair.housekeeping()
			continue
		}
		d.held, own[pair.number] = true, pair
		// Connecting sets the PSNs, so only a change between two ready states is traffic.
		if last := d.pairs[pair.number]; last.ready && pair.ready && last.pid == pair.pid {
			sent := uint64((pair.sendPSN - last.sendPSN) & psnMask)
			if pair.kind == typeDatagram {
				d.datagram += sent
			}
			d.advanced.Sent += sent
			d.advanced.Received += uint64((pair.receivePSN - last.receivePSN) & psnMask)
		}
	}
	d.pairs = own
}

// Finish returns the devices and what the job did with them.
func (t *Tracker) Finish() (links []record.Link, transfers []record.Transfer) {
	if slices.ContainsFunc(t.devices, func(d *device) bool { return d.opened }) {
		time.Sleep(CounterLifespan)
	}
	for _, d := range t.devices {
		d.After = readCounters(d.ports)
		if d.Before == nil || d.After == nil {
			d.Before, d.After = nil, nil
		}
		d.ip = max(ipBytes(d.ports), d.ip) - d.ip
		links, transfers = append(links, d.Link), append(transfers, d.transfers()...)
	}
	return links, transfers
}

// Bound returns the most bytes that a device can have carried, both ways together.
func Bound(link record.Link) uint64 {
	if link.Before == nil {
		return record.Unbounded
	}
	moved := link.After.Since(*link.Before)
	if moved.Bytes.Total() > 0 {
		return moved.Bytes.Total()
	}
	return moved.Packets.Total() * maxPacket
}

func (d *device) transfers() []record.Transfer {
	base := record.Transfer{Via: d.Name, Protocol: record.ProtocolRDMA, Scope: record.JobOnly}
	var transfers []record.Transfer
	if d.advanced.Total() > 0 {
		own := base
		own.Packets, own.Evidence = d.advanced, record.Measured
		own.Datagrams = d.datagram > d.advanced.Sent/2
		own.Basis = "at least so many: the PSNs of the job's queue pairs advanced between polls"
		transfers = append(transfers, own)
	}
	base.AtMost = Bound(d.Link)
	switch {
	case !d.opened || base.AtMost == 0:
		return transfers
	case d.Before != nil && d.ip > base.AtMost/100:
		// A job that has fallen back to TCP over IPoIB may hold the device all the same.
		base.AtMost -= min(d.ip, base.AtMost)
		base.Evidence = record.Unknown
		base.Basis = "the job opened the device, whose counters include IP over InfiniBand"
	case d.held && !d.shared && d.Before != nil:
		moved := d.After.Since(*d.Before)
		base.Bytes, base.Packets, base.Evidence = moved.Bytes, moved.Packets, record.Inferred
		base.Basis = "the device's counters, headers and ACKs included; " +
			"only the job was seen with queue pairs or protection domains on it"
	case d.Before == nil:
		base.Evidence, base.Basis = record.Unknown, "the job opened the device, whose counters cannot be read"
	default:
		base.Evidence = record.Unknown
		base.Basis = "the job opened the device, whose counters may include others' traffic"
	}
	return append(transfers, base)
}
