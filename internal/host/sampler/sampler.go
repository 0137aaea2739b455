// Package sampler takes the kernel's call chains at regular moments, by perf's cpu-clock event. That needs
// no hook on any function and no hardware counter. It judges nothing: package stage does.
package sampler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
	// The mean time between two samples of a CPU lies between these.
	shortestGap, longestGap = 50 * time.Microsecond, 100 * time.Millisecond
	// Densest is the least Spacing. A CPU then spends a fifth of its time on being sampled.
	Densest = 4

	// A single timer would lock on to a ping-pong: each sample holds it up, and the next would then
	// meet it at the same point every time. Several, with unrelated periods, come at irregular times.
	timersPerCPU = 4

	// Nothing reads a ring while a batch runs, so it must hold the batch. It is smaller where the
	// process may not lock this much memory.
	largestRing, smallestRing = 1 << 20, 64 << 10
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

	rings   map[int][]*ring // by CPU; they stay open, and cost nothing while they are off
	running []*ring
	from    record.Stamp
	// cutOff ends the sampling at until, in case nobody calls Stop.
	cutOff *time.Timer
	until  record.Stamp
}

// ring is one timer's event, with the memory that the kernel writes its samples to.
type ring struct {
	*perf.Event
	cpu, size int
	period    time.Duration
}

// Open returns a Sampler that is not sampling. Its error says what the host lacks.
func Open() (*Sampler, error) {
	s := &Sampler{rings: map[int][]*ring{}, depth: record.MaxCallDepth}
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
	// Spacing is the least mean time between two samples of a CPU, as a multiple of what one costs.
	Spacing int `json:"spacing"`
}

// Start begins to sample.
func (s *Sampler) Start(o Order) error {
	s.Stop()
	if err := s.symbols.refresh(); err != nil {
		return err
	}
	rings, err := s.ringsOf(list.Distinct(o.CPUs))
	if err != nil {
		return err
	}
	gap := max(shortestGap, time.Duration(min(max(o.Spacing, Densest), 1000))*s.cost)
	shortest := max(timersPerCPU*gap, kernelsShortestPeriod())
	for _, r := range rings {
		room := min(r.size/usualSample, record.MaxSamples/len(rings))
		least := min(max(shortest, o.Expected/time.Duration(room)), timersPerCPU*longestGap)
		r.period = least + rand.N(least/2)
		s.running = append(s.running, r)
		if err := errors.Join(r.UpdatePeriod(uint64(r.period)), r.Enable()); err != nil {
			s.Stop()
			return fmt.Errorf("sampling CPU %d: %w", r.cpu, err)
		}
	}
	const patience = 5 * time.Second
	longest := 2*min(max(o.Expected, 0), time.Hour) + patience
	s.from, s.cutOff = probe.Now(), time.AfterFunc(longest, func() { disable(rings) })
	s.until = s.from + record.Stamp(longest)
	return nil
}

// ringsOf returns the timers of some CPUs, and opens those that are new.
func (s *Sampler) ringsOf(cpus []int) (rings []*ring, err error) {
	for _, cpu := range cpus[:min(len(cpus), record.MaxTimers/timersPerCPU)] {
		for len(s.rings[cpu]) < timersPerCPU {
			opened, err := s.openRing(cpu, largestRing)
			if err != nil {
				return nil, err
			}
			s.rings[cpu] = append(s.rings[cpu], opened)
		}
		rings = append(rings, s.rings[cpu]...)
	}
	return rings, nil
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
	if s.cutOff != nil {
		s.cutOff.Stop()
	}
	disable(s.running)
	c := &Capture{symbols: &s.symbols, stopped: stopped, head: record.Samples{
		From: s.from, Until: min(stopped, s.until), Cost: s.cost,
	}}
	for timer, r := range s.running {
		samples, full := r.drain(s.clock, timer)
		c.samples = append(c.samples, samples...)
		c.head.Timers = append(c.head.Timers, record.Timer{CPU: r.cpu, Period: r.period})
		if full {
			c.head.Until = min(c.head.Until, samples[len(samples)-1].at)
		}
	}
	s.running = nil
	slices.SortFunc(c.samples, func(a, b rawSample) int { return cmp.Compare(a.at, b.at) })
	return c
}

func disable(rings []*ring) {
	for _, r := range rings {
		_ = r.Disable() // fails only for an event that is closed
	}
}

// drain empties the ring, and reports whether it had run out of room.
func (r *ring) drain(clock bpf.Clock, timer int) (samples []rawSample, full bool) {
	var raw perf.RawRecord
	bytes := 0
	for r.HasRecord() && r.ReadRawRecord(context.Background(), &raw) == nil {
		bytes += int(raw.Header.Size)
		var sample perf.SampleRecord
		if raw.Header.Type == perf.RecordTypeSample && sample.DecodeFrom(&raw, r.Event) == nil {
			samples = append(samples, rawSample{clock.Stamp(sample.Time), timer, int(sample.Tid), sample.Callchain})
		}
	}
	return samples, len(samples) > 0 && bytes > r.size-2*largestSample
}

// Close frees everything.
func (s *Sampler) Close() {
	s.Stop()
	for _, r := range slices.Concat(slices.Collect(maps.Values(s.rings))...) {
		_ = r.Close()
	}
	clear(s.rings)
}
