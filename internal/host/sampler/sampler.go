// Package sampler takes the kernel's call chains at regular moments, by perf's cpu-clock event. That needs
// no hook on any function and no hardware counter. It judges nothing: package stage does.
package sampler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/elastic/go-perf"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	shortestPeriod, longestPeriod = 50 * time.Microsecond, 100 * time.Millisecond
	// Densest is the least Spacing. A CPU then spends a fifth of its time on being sampled.
	Densest = 4

	// Nothing reads a ring while a batch runs, so it must hold the batch. It is smaller where the
	// process may not lock this much memory.
	largestRing, smallestRing = 4 << 20, 256 << 10
	// A sample has four words, and one for each call. Its chain is about half as deep as it may be.
	largestSample = 8 * (5 + record.MaxCallDepth)
	usualSample   = largestSample * 5 / 8
)

// Sampler samples some of a host's CPUs, from each Start to the next Stop.
type Sampler struct {
	clock   bpf.Clock
	symbols symbols
	depth   uint16
	cost    time.Duration

	rings   map[int]*ring // by CPU; they stay open, and cost nothing while they are off
	running []*ring
	from    record.Stamp
}

// ring is one CPU's event, with the memory that the kernel writes its samples to.
type ring struct {
	*perf.Event
	cpu, size int
	period    time.Duration
}

// Open returns a Sampler that is not sampling. Its error says what the host lacks.
func Open() (*Sampler, error) {
	s := &Sampler{rings: map[int]*ring{}, depth: record.MaxCallDepth}
	if deepest, err := perf.MaxStack(); err == nil {
		s.depth = min(s.depth, deepest)
	}
	var err error
	if s.clock, err = bpf.NewClock(); err != nil {
		return nil, err
	}
	if err := errors.Join(s.calibrate(), checkSymbols()); err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return s, nil
}

func (s *Sampler) openRing(cpu, size int) (*ring, error) {
	attr := &perf.Attr{
		SampleFormat: perf.SampleFormat{Tid: true, Time: true, Callchain: true}, SampleMaxStack: s.depth,
		Options: perf.Options{Disabled: true, ExcludeUserCallchain: true, UseClockID: true},
		ClockID: unix.CLOCK_MONOTONIC,
	}
	_ = perf.CPUClock.Configure(attr) // it only sets two fields
	attr.SetSamplePeriod(uint64(time.Second))
	event, err := perf.Open(attr, perf.AllThreads, cpu, nil)
	switch {
	case errors.Is(err, unix.EACCES):
		return nil, errors.New("sampling needs root, or CAP_PERFMON")
	case errors.Is(err, unix.EPERM):
		return nil, errors.New("a seccomp filter or the kernel's lockdown forbids perf_event_open")
	case errors.Is(err, unix.ENOSYS):
		return nil, errors.New("the kernel was built without CONFIG_PERF_EVENTS")
	case err != nil:
		return nil, fmt.Errorf("sampling CPU %d: %w", cpu, err)
	}
	for ; size >= smallestRing; size /= 2 {
		if err = event.MapRingNumPages(size / os.Getpagesize()); err == nil {
			return &ring{Event: event, cpu: cpu, size: size}, nil
		}
	}
	_ = event.Close()
	return nil, fmt.Errorf("no locked memory is left for the samples of CPU %d (%w): raise ulimit -l", cpu, err)
}

// Order says what to sample.
type Order struct {
	CPUs []int `json:"cpus"`
	// Expected is how long the sampling will go on. The samples are spread so that there is room for them all.
	Expected time.Duration `json:"expected_ns"`
	// Spacing is the least time between two samples of a CPU, as a multiple of what one costs.
	Spacing int `json:"spacing"`
}

// Start begins to sample.
func (s *Sampler) Start(o Order) error {
	s.Stop()
	if err := s.symbols.refresh(); err != nil {
		return err
	}
	cpus := list.Distinct(o.CPUs)
	cpus = cpus[:min(len(cpus), record.MaxSampledCPUs)]
	var rings []*ring
	for _, cpu := range cpus {
		if s.rings[cpu] == nil {
			opened, err := s.openRing(cpu, largestRing)
			if err != nil {
				return err
			}
			s.rings[cpu] = opened
		}
		rings = append(rings, s.rings[cpu])
	}
	shortest := max(shortestPeriod, time.Duration(max(o.Spacing, Densest))*s.cost, kernelsShortestPeriod())
	for _, r := range rings {
		room := min(r.size/usualSample, record.MaxSamples/len(rings))
		least := min(max(shortest, o.Expected/time.Duration(room)), longestPeriod)
		// Two CPUs with one period would lock on to a ping-pong, since each one's sample stalls the other.
		// So would a period that divides an open loop's.
		r.period = least + rand.N(least/2)
		s.running = append(s.running, r)
		if err := errors.Join(r.UpdatePeriod(uint64(r.period)), r.Enable()); err != nil {
			s.Stop()
			return fmt.Errorf("sampling CPU %d: %w", r.cpu, err)
		}
	}
	s.from = probe.Now()
	return nil
}

// kernelsShortestPeriod keeps well clear of the rate at which the kernel would halt the sampling until its next tick.
// The kernel lowers that rate by itself when a profiler's interrupts take long.
func kernelsShortestPeriod() time.Duration {
	text, _ := os.ReadFile("/proc/sys/kernel/perf_event_max_sample_rate")
	rate, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if rate <= 0 {
		return 0
	}
	return 2 * time.Second / time.Duration(rate)
}

// Stop ends the sampling and returns what it found, or nil if there was none.
func (s *Sampler) Stop() *Capture {
	if s.running == nil {
		return nil
	}
	stopped := probe.Now()
	for _, r := range s.running {
		_ = r.Disable() // fails only for an event that is closed
	}
	c := &Capture{symbols: &s.symbols, head: record.Samples{
		From: s.from, Until: stopped, Periods: map[int]time.Duration{}, Cost: s.cost,
	}}
	for _, r := range s.running {
		samples, full := r.drain(s.clock)
		c.samples, c.head.Periods[r.cpu] = append(c.samples, samples...), r.period
		if full {
			// The kernel reports what it lost only with the next sample that it has room for.
			last := min(samples[len(samples)-1].at, stopped)
			c.head.Until = min(c.head.Until, last)
			c.head.Lost += int(time.Duration(stopped-last) / r.period)
		}
	}
	s.running = nil
	slices.SortFunc(c.samples, func(a, b rawSample) int { return cmp.Compare(a.at, b.at) })
	return c
}

// drain empties the ring, and reports whether it had run out of room.
func (r *ring) drain(clock bpf.Clock) (samples []rawSample, full bool) {
	var raw perf.RawRecord
	bytes := 0
	for r.HasRecord() && r.ReadRawRecord(context.Background(), &raw) == nil {
		bytes += int(raw.Header.Size)
		var sample perf.SampleRecord
		if raw.Header.Type == perf.RecordTypeSample && sample.DecodeFrom(&raw, r.Event) == nil {
			samples = append(samples, rawSample{clock.Stamp(sample.Time), r.cpu, int(sample.Tid), sample.Callchain})
		}
	}
	return samples, len(samples) > 0 && bytes > r.size-2*largestSample
}

// Close frees everything.
func (s *Sampler) Close() {
	for _, r := range s.rings {
		_ = r.Close()
	}
	s.rings, s.running = nil, nil
}
