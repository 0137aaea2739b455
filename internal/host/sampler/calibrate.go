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

// calibrate finds how long a sample halts its CPU, which is far longer in a virtual machine than on bare metal.
func (s *Sampler) calibrate() error {
	// On a busy host a try may hardly get the CPU.
	const enough, mostTries = 8, 20
	core := cpu.Allowed()[0]
	r, err := s.openRing(core, smallestRing)
	if err != nil {
		return err
	}
	defer r.Close()
	var costs []time.Duration
	err = cpu.On(core, func() error {
		for try := 0; try < mostTries && len(costs) < enough; try++ {
			more, err := s.timeSamples(r)
			if err != nil {
				return err
			}
			costs = append(costs, more...)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(costs) == 0 {
		return errors.New("the kernel's cpu-clock event gives no samples")
	}
	// Many of the gaps also hold another task's turn.
	slices.Sort(costs)
	s.cost = costs[len(costs)/4]
	return nil
}

// timeSamples reads the clock over and over on the ring's CPU, and returns the gaps that hold a sample.
func (s *Sampler) timeSamples(r *ring) (gaps []time.Duration, err error) {
	const period, lasting = 2 * time.Millisecond, record.Stamp(25 * time.Millisecond)
	readings := make([]record.Stamp, 0, 1<<18)
	if err := errors.Join(r.UpdatePeriod(uint64(period)), r.Enable()); err != nil {
		return nil, err
	}
	for began := probe.Now(); len(readings) < cap(readings); {
		unix.Getppid() // so that samples have a chain to unwind
		readings = append(readings, probe.Now())
		if readings[len(readings)-1]-began > lasting {
			break
		}
	}
	err = r.Disable()
	samples, _ := r.drain(s.clock, 0)
	for _, sample := range samples {
		after, _ := slices.BinarySearch(readings, sample.at)
		if sample.thread == unix.Gettid() && after > 0 && after < len(readings) {
			gaps = append(gaps, time.Duration(readings[after]-readings[after-1]))
		}
	}
	return gaps, err
}
