package trace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A hook costs the time within its program, which the program measures on the traced traffic, and the kernel's call
// of that program, which only a comparison can show. A trace has no bare rounds, so it makes some of its own first.

const (
	calibrationRounds = 3
	// A round takes some milliseconds, and no longer on a slow machine.
	roundTripsInRound = 300
	longestRound      = 20 * time.Millisecond
)

// calibrate times a ping-pong with and without the programs that every message passes, and leaves them detached.
// The ping-pong has a network namespace of its own, so no firewall or other trace takes notice of it.
func (h *hooks) calibrate(cost *record.TraceCost) error {
	private, err := netlab.NewHost()
	if err != nil {
		return err
	}
	defer private.Close()
	var sockets pingPong
	defer sockets.close()
	if err := private.Do(sockets.connect); err != nil {
		return fmt.Errorf("connecting over a private loopback: %w", err)
	}
	for range calibrationRounds {
		bare, bareErr := sockets.median()
		attachErr := h.attachToMessages()
		hooked, hookedErr := sockets.median()
		if err := errors.Join(bareErr, attachErr, hookedErr, h.links.Close()); err != nil {
			return err
		}
		cost.Bare, cost.Hooked = append(cost.Bare, bare), append(cost.Hooked, hooked)
	}
	return nil
}

// pointCosts returns what the programs have timed of themselves so far.
func (h *hooks) pointCosts() (costs []record.PointCost, err error) {
	for point, programs := range h.programs {
		cost := record.PointCost{Point: uint8(point), Programs: len(programs)}
		if event.Point(point) == event.UserSend { // a call passes only one of its hooks
			cost.Programs = 1
		}
		if cost.Programs == 0 {
			continue
		}
		var byCPU []traceTiming
		if err := h.Maps["timings"].Lookup(uint32(point), &byCPU); err != nil {
			return nil, fmt.Errorf("reading the hooks' own times: %w", err)
		}
		for _, timing := range byCPU {
			cost.Runs, cost.Total = cost.Runs+int64(timing.Runs), cost.Total+time.Duration(timing.Ns)
		}
		costs = append(costs, cost)
	}
	return costs, nil
}

// pingPong is both ends of a TCP connection, which one thread uses in turn.
type pingPong struct{ ends []int }

func (p *pingPong) connect() error {
	listener, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(listener)
	loopback := &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}
	if err := cmp.Or(unix.Bind(listener, loopback), unix.Listen(listener, 1)); err != nil {
		return err
	}
	address, err := unix.Getsockname(listener)
	if err != nil {
		return err
	}
	near, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	p.ends = append(p.ends, near)
	if err := unix.Connect(near, address); err != nil {
		return err
	}
	far, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	p.ends = append(p.ends, far)
	return nil
}

func (p *pingPong) median() (time.Duration, error) {
	var message [64]byte
	times := make([]time.Duration, 0, roundTripsInRound)
	for began := time.Now(); len(times) == 0 || len(times) < cap(times) && time.Since(began) < longestRound; {
		start := time.Now()
		for from, sender := range p.ends {
			_, err := unix.Write(sender, message[:])
			if err == nil {
				_, err = unix.Read(p.ends[1-from], message[:])
			}
			if err != nil {
				return 0, fmt.Errorf("a ping-pong over a private loopback: %w", err)
			}
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

func (p *pingPong) close() {
	for _, end := range p.ends {
		_ = unix.Close(end)
	}
}
