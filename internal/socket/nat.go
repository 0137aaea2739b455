package socket

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
)

// Behind NAT a prober does not know the port that the reflector will see. So it opens each flow with
// a knock, a header that holds the flow's token. The reflector takes the port that the knock came from,
// if the address is that of the control connection, and from then on answers that port alone.

// kindKnock is neither a request nor a reply, so no loop answers a knock and no hook stamps it.
const kindKnock probe.Kind = 3

const (
	// knocks are sent on a datagram flow, since some may be lost.
	knocks = 5
	// knockWait is how long a reflector waits for datagrams that were sent before it was asked to.
	knockWait = time.Second
	// mostUnproved bounds the connections from the peer's address that have yet to knock. The oldest makes way.
	mostUnproved = 16
)

func (e *endpoint) knock(times int) error {
	message := make([]byte, probe.HeaderSize)
	probe.PutHeader(message, e.spec.Token, 0, kindKnock)
	var errs []error
	for range times {
		if _, errno := sysSend(e.fd, message); errno != 0 {
			errs = append(errs, errno)
		}
	}
	if len(errs) == times {
		return fmt.Errorf("sending to %s: %w", e.spec.Peer, errs[0])
	}
	return nil
}

func (e *endpoint) isKnock(message []byte) bool {
	_, ours := probe.Sequence(message, e.spec.Token, kindKnock)
	return ours
}

// awaitKnock returns the port that the peer's knock came from, or else the port that the peer has named.
func (e *udpEndpoint) awaitKnock(ctx context.Context, named uint16) uint16 {
	message := make([]byte, probe.HeaderSize)
	for deadline := time.Now().Add(knockWait); ctx.Err() == nil && time.Now().Before(deadline); {
		n, from, err := unix.Recvfrom(e.fd, message, 0)
		if err != nil {
			sysPoll(e.fd, unix.POLLIN, longestSleep)
		} else if source := addrPort(from); source.Addr() == e.spec.Peer.WithZone("") && e.isKnock(message[:n]) {
			return source.Port()
		}
	}
	return named
}

// discardQueued empties a socket that has just been connected of what came before, from anyone.
func (e *udpEndpoint) discardQueued() {
	const most = 1 << 16 // more than the buffer holds, so that a peer that goes on sending cannot keep it here
	for range most {
		if _, errno := sysRecv(e.fd, make([]byte, 1), 0); errno == unix.EAGAIN {
			return
		}
	}
}

// acceptKnocker returns the first connection from the peer's address that knocks.
// Other hosts behind the same NAT have that address too, and must not be able to hold it up.
func (e *tcpEndpoint) acceptKnocker(ctx context.Context) (int, error) {
	var unproved []unix.PollFd
	drop := func(i int) {
		_ = unix.Close(int(unproved[i].Fd))
		unproved = slices.Delete(unproved, i, i+1)
	}
	defer func() {
		for len(unproved) > 0 {
			drop(0)
		}
	}()
	message := make([]byte, probe.HeaderSize)
	for ctx.Err() == nil {
		if fd, from, err := unix.Accept4(e.fd, newSocketFlags); err != nil {
			sysPollAll(append(unproved, unix.PollFd{Fd: int32(e.fd), Events: unix.POLLIN}), longestSleep)
		} else if addrPort(from).Addr() != e.spec.Peer.WithZone("") {
			_ = unix.Close(fd)
		} else {
			unproved = append(unproved, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
		if len(unproved) > mostUnproved {
			drop(0)
		}
		for i := len(unproved) - 1; i >= 0; i-- {
			// A knock is one write of a few bytes, which nothing splits.
			fd := int(unproved[i].Fd)
			n, errno := sysRecv(fd, message, 0)
			if errno == 0 && e.isKnock(message[:n]) {
				unproved = slices.Delete(unproved, i, i+1)
				return fd, nil
			} else if errno != unix.EAGAIN && errno != unix.EINTR {
				drop(i)
			}
		}
	}
	return -1, fmt.Errorf("no connection with the flow's token came from %s: "+
		"does the NAT give each connection another address?", e.spec.Peer)
}
