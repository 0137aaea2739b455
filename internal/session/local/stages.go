package local

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/host/sampler"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// sampling is the host's part in --stages. Its methods do nothing on nil.
type sampling struct {
	id      wire.SamplerID
	sampler *sampler.Sampler // nil if the host lacks something for it

	period   int                      // that is being sampled
	captures map[int]*sampler.Capture // by period of the running batch, until a later one is collected
	failure  error                    // not yet reported
}

// PrepareSampling has the host sample its kernel in the periods for which it is asked to. It says what
// it lacks for that.
func (h *Host) PrepareSampling() (wire.Sampler, error) {
	if h.sampling != nil {
		return wire.Sampler{}, errors.New("the host is prepared to sample already")
	}
	h.sampling = &sampling{id: wire.SamplerID(rand.Uint64()), captures: map[int]*sampler.Capture{}}
	described := wire.Sampler{ID: h.sampling.id}
	var err error
	if h.sampling.sampler, err = sampler.Open(); err != nil {
		described.Lacks = err.Error()
	}
	threads, err := os.Readlink("/proc/self/ns/pid")
	if clock, clockErr := bpf.NewClock(); err == nil && clockErr == nil && h.BootID != "" {
		described.View = fmt.Sprint(h.BootID, threads, clock.Offset)
	}
	return described, nil
}

// start begins a period, and samples it if the request says so. A failure costs only that period's samples.
func (s *sampling) start(request wire.Watch) {
	if s == nil || s.sampler == nil {
		return
	}
	if order, asked := request.Sample[s.id]; asked {
		s.period, s.failure = request.Period, cmp.Or(s.sampler.Start(order), s.failure)
	}
}

func (s *sampling) stop() {
	if s == nil || s.sampler == nil {
		return
	}
	// Samples are large, so few are kept for a prober that does not collect them.
	const mostKept = 4
	if capture := s.sampler.Stop(); capture != nil && len(s.captures) < mostKept {
		s.captures[s.period] = capture
	}
}

// forget drops the samples of an earlier batch.
func (s *sampling) forget() {
	if s != nil {
		clear(s.captures)
	}
}

func (s *sampling) close() {
	if s != nil && s.sampler != nil {
		s.sampler.Close()
	}
}

// addSampled adds to a result of a period where the job's threads run, and the samples in its exchanges.
func (j *Job) addSampled(result *wire.Result, period int) {
	s := j.host.sampling
	if s == nil {
		return
	}
	j.locked(func() {
		for pair, l := range j.loops {
			cpus := cpu.Allowed()
			if pinned := l.flow.CPUs; len(pinned) > 0 {
				cpus = []int{pinned[pair%len(pinned)]}
			}
			result.Threads, result.CPUs = append(result.Threads, l.threadID), append(result.CPUs, cpus...)
		}
	})
	if s.failure != nil {
		result.Pairs[0].Warnf(notice.NotSampled, "a host left a batch without samples: %v", s.failure)
		s.failure = nil
	}
	maps.DeleteFunc(s.captures, func(earlier int, _ *sampler.Capture) bool { return earlier < period })
	j.host.AddSamples(result, period)
}

// AddSamples gives a result the samples that this host took during its exchanges, if it has any. The result may be
// that of another host with the same wire.Sampler.View.
func (h *Host) AddSamples(result *wire.Result, period int) {
	if h.sampling == nil || h.sampling.captures[period] == nil {
		return
	}
	var visits []sampler.Stretch
	for _, pair := range result.Pairs {
		visits = append(visits, visitsOf(slices.Concat(pair.Own, pair.Watched.Columns))...)
	}
	result.Samples = h.sampling.captures[period].Samples(visits, result.Threads)
}

// visitsOf returns, for each row of a host's columns, the time from its first stamp to its last.
func visitsOf(columns record.Columns) (visits []sampler.Stretch) {
	for _, column := range columns {
		// A far end that runs no rawlat puts stamps of its own clock in the prober's columns.
		if column.Clock() != record.HostClock || column.Host != columns[0].Host {
			continue
		}
		visits = append(visits, make([]sampler.Stretch, max(len(column.Stamps)-len(visits), 0))...)
		for row, stamp := range column.Stamps {
			if v := &visits[row]; stamp != record.Missing {
				v.From, v.To = min(cmp.Or(v.From, stamp), stamp), max(v.To, stamp)
			}
		}
	}
	return visits
}

// threadID returns the id of a thread that is named as by cpu.Thread. It must be called on the loop's own goroutine.
func threadID(thread string) int {
	if thread == cpu.Thread() {
		return unix.Gettid() // /proc may be that of another PID namespace
	}
	id, _ := strconv.Atoi(path.Base(thread))
	return id
}
