package rendezvous

import (
	"net"
	"time"
)

const (
	handshakesAtOnce = 64
	// turnLimit keeps callers that never prove the key from shutting the ranks out.
	turnLimit = 20 * time.Millisecond
)

// turnstile leaves a crowd of ranks in the kernel's backlog. Let in all at once,
// they would push each other out of control's Accept before any was done.
type turnstile struct {
	net.Listener
	turns chan struct{}
}

func (t *turnstile) Accept() (net.Conn, error) {
	select {
	case t.turns <- struct{}{}:
	case <-time.After(turnLimit):
	}
	return t.Listener.Accept()
}

// passed lets the next caller in.
func (t *turnstile) passed() {
	select {
	case <-t.turns:
	default:
	}
}
