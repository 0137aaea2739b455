// Package sockets counts a job's TCP bytes without privilege. Polls match the
// job's descriptors to sockets, and the kernel's close events give each socket's
// final count. Those events name no owner, so a socket that lived between two
// polls is placed by its addresses, or left unclaimed.
package sockets

import (
	"net/netip"
	"os"
	"time"

	"github.com/rawlat/rawlat/internal/watch/procs"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxFlows  = 1 << 14 // past this, closed sockets are summed without their ports
	dumpEvery = 100 * time.Millisecond
	dnsPort   = 53
)

// Flow is the addresses of a socket. A port that does not matter is 0.
type Flow struct {
	Protocol    record.Protocol
	Local, Peer netip.AddrPort
	Device      int // the index of the interface, where one is known
}

// Owner is whose a socket is.
type Owner int

// The owners.
const (
	Unclaimed Owner = iota // not known
	Job
	Launcher
	Other     // a process outside the job
	JobByPeer // never seen open, but only the job is known to have called its peer
)

type entry struct {
	Socket
	owner Owner
	dump  int // the last one that showed it
}

type descriptor struct {
	procs.Socket
	since   time.Time // when it was first seen
	matched bool
}

type usageKey struct {
	Flow
	owner Owner
}

// Ledger follows the sockets of one network namespace.
type Ledger struct {
	// Closed delivers the close events. Give each to Close.
	Closed chan Socket
	// Incomplete says why sockets may be missing from the ledger, if they may.
	Incomplete string

	events    *os.File
	open      map[uint64]*entry     // by cookie
	held      map[uint64]descriptor // by inode
	listeners map[netip.AddrPort]Owner
	callers   map[netip.AddrPort]map[Owner]bool // who was seen connected to each peer
	launchers map[Flow]bool
	closed    map[usageKey]record.Volume
	dumps     int
	dumped    time.Time

	unmatched int                    // TCP sockets of the job that were gone before a dump could show them
	ownerless map[netip.AddrPort]int // closed TCP sockets with no known owner, by peer
}

// Open starts a ledger before the job does. Without closeEvents it serves only to tell whose a flow is.
func Open(closeEvents bool) *Ledger {
	l := &Ledger{
		open:      map[uint64]*entry{},
		held:      map[uint64]descriptor{},
		ownerless: map[netip.AddrPort]int{},
		listeners: map[netip.AddrPort]Owner{},
		callers:   map[netip.AddrPort]map[Owner]bool{},
		launchers: map[Flow]bool{},
		closed:    map[usageKey]record.Volume{},
	}
	if closeEvents {
		closed := make(chan Socket, 4096)
		var err error
		if l.events, err = subscribe(closed); err != nil {
			l.Incomplete = "the kernel gives no socket close events (" + err.Error() + ")"
		} else {
			l.Closed = closed
		}
	}
	l.dump(func(Socket, bool) Owner { return Other })
	return l
}

// Poll matches what the job has open to the kernel's sockets. A dump walks the
// kernel's whole table, so it is made for new sockets and otherwise seldom.
func (l *Ledger) Poll(open procs.Open, now time.Time) {
	for _, server := range open.Launchers {
		l.listeners[server] = Launcher
	}
	due := now.Sub(l.dumped) >= dumpEvery
	for inode, socket := range open.Sockets {
		if socket.Kind == procs.TCP || socket.Kind == procs.Internet {
			d, known := l.held[inode]
			if !known {
				d.since = now
			}
			// A socket shows in a dump only once it is bound, which a busy host may put off.
			due = due || !d.matched && now.Sub(l.dumped) >= now.Sub(d.since)/4
			l.held[inode] = descriptor{socket, d.since, d.matched}
		}
	}
	for inode, d := range l.held {
		if _, still := open.Sockets[inode]; !still {
			delete(l.held, inode)
			if !d.matched && d.Kind == procs.TCP && !d.Launcher {
				l.unmatched++
			}
		}
	}
	if !due {
		return
	}
	l.dumped = now
	l.dump(func(s Socket, again bool) Owner {
		d, held := l.held[s.inode]
		d.matched = true
		if held {
			l.held[s.inode] = d
		}
		switch {
		case held && d.Launcher:
			return Launcher
		case held:
			return Job
		case again: // open all through a look at the job's descriptors, and not among them
			return Other
		}
		return Unclaimed
	})
}

// dump records every socket. For one that has no sure owner yet, it asks
// ownerOf, saying whether the socket had the same inode in the dump before.
func (l *Ledger) dump(ownerOf func(s Socket, again bool) Owner) {
	l.dumps++
	err := dump(func(s Socket) {
		e := l.open[s.cookie]
		if e == nil {
			e = &entry{}
			l.open[s.cookie] = e
		}
		// A descriptor can also be passed to the job, or hide while a process forks and exits.
		owner := ownerOf(s, s.inode != 0 && e.inode == s.inode)
		if e.owner == Unclaimed || e.owner == Other && owner == Job {
			e.owner = owner
		}
		e.update(s)
		e.dump = l.dumps
		l.learn(e)
	})
	if err != nil {
		l.Incomplete = "socket diagnostics failed (" + err.Error() + ")"
		return
	}
	// Close events remove most. The margin is for those still on their way.
	const margin = 64
	for cookie, e := range l.open {
		if l.dumps-e.dump > margin {
			l.settle(e)
			delete(l.open, cookie)
		}
	}
}

// update keeps what the kernel forgets when a socket disconnects.
func (e *entry) update(s Socket) {
	if s.Peer.Port() == 0 && e.Peer.Port() != 0 {
		s.Flow = e.Flow
	}
	if s.bytes.Total() == 0 {
		s.bytes = e.bytes
	}
	e.Socket = s
}

// learn notes who listens on or calls an address, which places later sockets that no poll saw.
func (l *Ledger) learn(e *entry) {
	switch {
	case e.owner == Unclaimed || e.Protocol != record.ProtocolTCP:
	case e.listening:
		if e.owner != Other || l.listeners[e.Local] != Launcher {
			l.listeners[e.Local] = e.owner
		}
	case e.owner == Launcher && len(l.launchers) < maxFlows:
		l.launchers[Flow{Protocol: e.Protocol, Local: e.Local, Peer: e.Peer}] = true
	case l.listener(e.Local) == Unclaimed:
		if l.callers[e.Peer] == nil && len(l.callers) < maxFlows {
			l.callers[e.Peer] = map[Owner]bool{}
		}
		if callers := l.callers[e.Peer]; callers != nil {
			callers[e.owner] = true
		}
	}
}

func (l *Ledger) listener(at netip.AddrPort) Owner {
	for _, addr := range []netip.Addr{at.Addr(), netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if owner, ok := l.listeners[netip.AddrPortFrom(addr, at.Port())]; ok {
			return owner
		}
	}
	return Unclaimed
}

// IsLaunchers reports whether a flow is a launcher's own, or a rank's call to its launcher.
func (l *Ledger) IsLaunchers(flow Flow) bool {
	flow.Device = 0
	onThisHost := flow.Peer.Addr().IsLoopback() || flow.Peer.Addr() == flow.Local.Addr()
	return flow.Protocol == record.ProtocolTCP &&
		(l.launchers[flow] || l.listener(flow.Local) == Launcher || onThisHost && l.listener(flow.Peer) == Launcher)
}

// Close enters a close event. It reports whether the socket carried bytes that
// nobody can be named for, which is a reason to poll more often.
func (l *Ledger) Close(s Socket) (missed bool) {
	if s.lost {
		l.Incomplete = "sockets closed faster than their events could be read"
		return true
	}
	e := l.open[s.cookie]
	if e == nil {
		e = &entry{}
	}
	delete(l.open, s.cookie)
	e.update(s)
	l.learn(e)
	return l.settle(e) == Unclaimed && e.bytes.Total() > 0 && l.callers[e.Peer] == nil
}

// settle adds a socket's final bytes to the totals. It returns the owner, or Other if it did not count.
func (l *Ledger) settle(e *entry) Owner {
	key := usageKey{e.Flow, e.owner}
	tcp := e.Protocol == record.ProtocolTCP
	accepted := tcp && l.listener(e.Local) != Unclaimed
	if key.owner == Unclaimed && accepted {
		key.owner = l.listener(e.Local)
	}
	if tcp && e.owner == Unclaimed && key.owner != Other {
		if accepted || len(l.ownerless) >= maxFlows {
			l.ownerless[netip.AddrPort{}]++
		} else {
			l.ownerless[e.Peer]++
		}
	}
	if key.owner != Other && l.IsLaunchers(e.Flow) {
		key.owner = Launcher
	}
	if key.owner == Other || tcp && e.bytes.Total() == 0 || !tcp && (e.Local.Port() == 0 || e.Peer.Port() == dnsPort) {
		return Other
	}
	key.Local = netip.AddrPortFrom(key.Local.Addr(), 0)
	if key.owner != Unclaimed || len(l.closed) >= maxFlows {
		key.Peer = netip.AddrPortFrom(key.Peer.Addr(), 0)
	}
	if _, known := l.closed[key]; !known && len(l.closed) >= 2*maxFlows {
		l.Incomplete = "there were too many peers to count"
		return key.owner
	}
	l.closed[key] = l.closed[key].Plus(e.bytes)
	return key.owner
}
