package socket

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// busyPollWay spins with SO_BUSY_POLL, so that each receive that finds nothing polls the driver's queue itself
// instead of leaving that to an interrupt. The kernel says nothing if there is no queue to poll, so the session
// counts the packets that came this way.
type busyPollWay struct {
	wires  []*wire
	before int // the sockets' own setting, from net.core.busy_read
}

// busyPollMicroseconds bounds a receive that may sleep. One that may not polls once, whatever the number.
const busyPollMicroseconds = 50

func (p *busyPollWay) begin(w *wire) error {
	p.wires = w.all()
	p.before, _ = unix.GetsockoptInt(w.fd, unix.SOL_SOCKET, unix.SO_BUSY_POLL)
	switch err := p.set(busyPollMicroseconds); {
	case errors.Is(err, unix.EPERM):
		return errors.New("on this kernel SO_BUSY_POLL needs root or CAP_NET_ADMIN")
	case errors.Is(err, unix.ENOPROTOOPT):
		return errors.New("this kernel has no SO_BUSY_POLL: use one built with CONFIG_NET_RX_BUSY_POLL")
	case err != nil:
		return fmt.Errorf("setting SO_BUSY_POLL: %w", err)
	}
	if w.set != nil {
		w.set.busyPolls = true
	}
	if w.xdp != nil {
		w.xdp.busyPolls = true
	}
	return nil
}

func (p *busyPollWay) end() { _ = p.set(p.before) }

func (p *busyPollWay) set(microseconds int) error {
	for _, w := range p.wires {
		if err := unix.SetsockoptInt(w.fd, unix.SOL_SOCKET, unix.SO_BUSY_POLL, microseconds); err != nil {
			return err
		}
	}
	return nil
}
