package rendezvous

import (
	"net"
	"time"
)

const (
	handshakesAtOnce = 64
	// slotLimit bounds the wait for a slot, so that callers that never prove the key cannot shut the ranks out.
	slotLimit = 20 * time.Millisecond
)

// acceptLimiter bounds the handshakes in progress, and leaves further ranks in the
// kernel's backlog. control's Accept drops its oldest unproved connection when it
// has too many, so thousands of ranks at once would keep evicting each other.
type acceptLimiter struct {
	net.Listener
	slots chan struct{}
}

func (l *acceptLimiter) Accept() (net.Conn, error) {
	select {
	case l.slots <- struct{}{}:
	case <-time.After(slotLimit):
	}
	return l.Listener.Accept()
}

// handshakeDone frees a slot.
func (l *acceptLimiter) handshakeDone() {
	select {
	case <-l.slots:
	default:
	}
}
