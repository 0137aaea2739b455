package sampler

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// calibrate finds how long a sample halts its CPU, which is far longer in a virtual machine than
// on bare metal. It reads the clock in a loop, and looks for the gaps that hold a sample.
func (s *Sampler) calibrate() error {
	const period, lasting = time.Millisecond, 25 * time.Millisecond
	core := cpu.Allowed()[0]
	r, err := s.openRing(core, smallestRing)
	if err != nil {
		return err
	}
	defer r.Close()
	var readings []record.Stamp
	thread := 0
	err = cpu.On(core, func() error {
		thread = unix.Gettid()
		if err := errors.Join(r.UpdatePeriod(uint64(period)), r.Enable()); err != nil {
			return err
		}
		readings = readClock(lasting)
		return r.Disable()
	})
	samples, _ := r.drain(s.clock, 0)
	var costs []record.Stamp
	for _, sample := range samples {
		after, _ := slices.BinarySearch(readings, sample.at)
		if sample.thread == thread && after > 0 && after < len(readings) {
			costs = append(costs, readings[after]-readings[after-1])
		}
	}
	if costs != nil {
		// On a busy host many gaps also hold another task's turn.
		slices.Sort(costs)
		s.cost = time.Duration(costs[len(costs)/4])
	}
	return err
}

// readClock reads the clock over and over, with a system call between, so that samples have a chain to unwind.
func readClock(lasting time.Duration) []record.Stamp {
	readings := append(make([]record.Stamp, 0, 1<<18), probe.Now())
	for time.Duration(readings[len(readings)-1]-readings[0]) < lasting && len(readings) < cap(readings) {
		unix.Getppid()
		readings = append(readings, probe.Now())
	}
	return readings
}
