package sockets

import (
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/internal/watch/procs"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Usage is the TCP bytes of some sockets. For UDP it says only that there was a socket.
type Usage struct {
	Flow
	Owner Owner
	Bytes record.Volume
}

const (
	eventLag = 5 * time.Millisecond // close events come from a kernel work queue
	maxDrain = time.Second
)

// Finish waits for the sockets that the ended job has left to the kernel, and
// returns all that were or may have been its own. look lists what is still open.
func (l *Ledger) Finish(look func() procs.Open) []Usage {
	l.drain(look)
	for _, e := range l.open {
		l.settle(e)
	}
	ownerless := 0
	for _, count := range l.ownerless {
		ownerless += count
	}
	// The job had l.unmatched sockets whose peers are unknown. If the ownerless sockets to all
	// other peers are fewer than that, at least one of the job's went to this peer.
	mustHaveCalled := func(peer netip.AddrPort) bool {
		return l.Incomplete == "" && l.unmatched > ownerless-l.ownerless[peer]
	}
	var usages []Usage
	for key, bytes := range l.closed {
		if callers := l.callers[key.Peer]; key.owner == Unclaimed && key.Protocol == record.ProtocolTCP &&
			!callers[Other] && (callers[Job] || mustHaveCalled(key.Peer)) {
			key.owner = JobByPeer
		}
		usages = append(usages, Usage{key.Flow, key.owner, bytes})
	}
	return usages
}

func (l *Ledger) drain(look func() procs.Open) {
	deadline := time.Now().Add(maxDrain)
	// Two dumps tell another process's new socket from one that the job's last poll missed.
	for round := 0; round < 2 || l.awaited() && time.Now().Before(deadline); round++ {
		l.dumped = time.Time{}
		l.Poll(look(), time.Now())
		for lag, waiting := time.After(eventLag), true; waiting; {
			select {
			case s := <-l.Closed:
				l.Close(s)
			case <-lag:
				waiting = false
			}
		}
	}
	if l.events != nil {
		l.events.Close()
		for s := range l.Closed {
			l.Close(s)
		}
	}
}

// awaited reports whether a socket of the job is gone with its close event still
// to come, or was closed with bytes that the kernel is still sending.
func (l *Ledger) awaited() bool {
	for _, e := range l.open {
		gone := e.dump < l.dumps
		if gone && l.events != nil && e.owner == Job && e.Protocol == record.ProtocolTCP && !e.listening ||
			!gone && e.owner != Other && e.inode == 0 && e.unsent {
			return true
		}
	}
	return false
}
