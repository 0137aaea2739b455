package session

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/events"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file is Plan.Explain: each host records what else it did, and the prober puts that beside the stamps.

// explainer is one host's part. Its methods do nothing on nil, which a session without Explain has.
type explainer struct {
	recorder  *events.Recorder // nil without the privilege for it
	noNames   bool
	undrawn   events.Recorded // what no batch has taken yet
	quota     host.Quota
	throttled time.Duration // the cgroup's count, as last read
}

// explainLimits is what a host cannot show.
type explainLimits struct {
	Untraced string   `json:"untraced,omitempty"` // why it has only counters
	Missing  []string `json:"missing,omitempty"`  // hooks
	NoNames  bool     `json:"no_names,omitempty"`
}

// activity is a record.Activity on its way to the prober, which alone knows whether a dropped probe was lost.
type activity struct {
	record.Activity
	Dropped []events.Drop `json:"dropped,omitempty"`
}

func (s *localHost) explain(noNames bool) explainLimits {
	recorder, err := events.Load(!s.host.Role.Observes())
	groups, _ := os.ReadFile("/proc/self/cgroup")
	s.explainer = &explainer{recorder: recorder, noNames: noNames, quota: host.QuotaOf(string(groups))}
	if err != nil {
		return explainLimits{Untraced: err.Error()}
	}
	return explainLimits{Missing: recorder.Missing, NoNames: noNames}
}

func (e *explainer) traces() bool { return e != nil && e.recorder != nil }

func (e *explainer) attach() error {
	if !e.traces() {
		return nil
	}
	return e.recorder.Attach()
}

func (e *explainer) detach() error {
	if !e.traces() {
		return nil
	}
	return e.recorder.Detach()
}

func (e *explainer) enrol(pair int) error {
	if !e.traces() {
		return nil
	}
	return e.recorder.Enrol(pair)
}

// follow begins an instrumented batch or period.
func (e *explainer) follow(flows []probe.Flow) error {
	if e != nil {
		e.throttled = e.quota.Throttled()
	}
	if !e.traces() {
		return nil
	}
	return e.recorder.Follow(flows)
}

// forget ends a job.
func (e *explainer) forget() error {
	if !e.traces() {
		return nil
	}
	err := cmp.Or(e.recorder.Forget(), e.recorder.Drain(&e.undrawn))
	e.undrawn = events.Recorded{}
	return err
}

func (e *explainer) close() {
	if e.traces() {
		e.recorder.Close()
	}
}

// addTo adds what happened around a result's stamps. Results come in the order of time, so it keeps only what is later.
func (e *explainer) addTo(result *batchResult) error {
	if e == nil {
		return nil
	}
	before := e.throttled
	e.throttled = e.quota.Throttled()
	a := &activity{Activity: record.Activity{Traced: e.traces(), Throttled: max(e.throttled-before, 0)}}
	result.Activity = a
	if !e.traces() {
		return nil
	}
	err := e.recorder.Drain(&e.undrawn)
	first, last := extentOf(result)
	var near []record.Event
	for _, event := range e.undrawn.Events {
		if event.End >= first && event.Start <= last {
			if e.noNames && event.Kind == record.EventTask {
				event.Name = ""
			}
			near = append(near, event)
		}
	}
	a.Overflow, a.Dropped = e.undrawn.Overflow, e.undrawn.Drops
	a.SetEvents(near)
	// The pairs of a steady job may be apart by some exchanges, so the next result may begin before this one ends.
	isPast := func(event record.Event) bool { return event.End < first }
	e.undrawn = events.Recorded{Events: slices.DeleteFunc(e.undrawn.Events, isPast)}
	return err
}

// extentOf returns the time that a host's stamps cover, and a little more.
func extentOf(result *batchResult) (first, last record.Stamp) {
	first = math.MaxInt64
	for _, pair := range result.Pairs {
		for _, column := range slices.Concat(pair.Own, pair.Watched.Columns) {
			for _, stamp := range column.Stamps {
				if stamp != record.Missing && column.Clock() == record.HostClock {
					first, last = min(first, stamp), max(last, stamp)
				}
			}
		}
	}
	const margin = record.Stamp(time.Millisecond)
	return first - margin, last + margin
}

// portsOf returns those of a connected IP socket, or zeros.
func portsOf(socket int) (ports [2]uint16) {
	for i, name := range []func(int) (unix.Sockaddr, error){unix.Getsockname, unix.Getpeername} {
		switch address, _ := name(socket); address := address.(type) {
		case *unix.SockaddrInet4:
			ports[i] = uint16(address.Port)
		case *unix.SockaddrInet6:
			ports[i] = uint16(address.Port)
		default:
			return [2]uint16{}
		}
	}
	return ports
}

// beginExplaining has the hosts load their programs, all at once since that is slow.
func (s *session) beginExplaining(ctx context.Context) error {
	if !s.plan.Explain {
		return nil
	}
	remotes := s.remotes()
	answers, errs := make([]response, len(remotes)), make([]error, len(remotes))
	var calls sync.WaitGroup
	for i, far := range remotes {
		if far.can(explains) {
			calls.Go(func() { answers[i], errs[i] = far.call(ctx, request{Explain: true}) })
		}
	}
	s.noteLimits(record.Prober, s.local.explain(false))
	calls.Wait()
	for i, far := range remotes {
		s.noteLimits(far.welcome.Host.Role, answers[i].Limits)
	}
	return errors.Join(errs...)
}

// noteLimits says what a host cannot show.
func (s *session) noteLimits(who record.Role, limits explainLimits) {
	if limits.Untraced != "" {
		s.header.Notef(notice.NotTraced, "On the %s, --explain has only the counters that any user may read: %.500s.", who, limits.Untraced)
	}
	if limits.Missing != nil {
		s.header.Notef(notice.MissingHook, "On the %s, the kernel gives --explain no hook for %.500s.", who, strings.Join(limits.Missing, "; "))
	}
	if limits.NoNames {
		s.header.Notef(notice.NamesWithheld, "The %s withholds the names of its tasks.", who)
	}
}

// addActivity adds what each host did to a batch that is joined.
func (s *session) addActivity(batch *record.Batch, pairs []*probe.Batch, results map[record.Role]*batchResult) {
	for role, result := range results {
		on := s.header.Host(role)
		if !s.plan.Explain || on == nil || result == nil || result.Activity == nil {
			continue
		}
		a := &result.Activity.Activity
		if batch.Activity == nil {
			batch.Activity = map[record.Role]*record.Activity{}
		}
		batch.Activity[role], a.Drops = a, nil
		if s.laterDrops == nil {
			s.laterDrops = map[record.Role][]events.Drop{}
		}
		drops := slices.Concat(s.laterDrops[role], result.Activity.Dropped)
		s.laterDrops[role] = countDrops(a, drops[max(0, len(drops)-maxWindow):], pairs, on)
		if a.Overflow > 0 {
			batch.Warnf(notice.EventsLost, "the %s had more events than there was room for, so some slow exchanges may go unexplained", role)
		}
	}
	if batch.Activity != nil && len(pairs) > 1 {
		for _, pair := range pairs {
			batch.PairRows = append(batch.PairRows, max(madeOf(pair)-pair.Warmup, 0))
		}
	}
}

// countDrops leaves out the warm-up's drops, and those of a copy, such as a capture's: that
// probe was answered. It returns the drops of exchanges that come after the batch.
func countDrops(a *record.Activity, drops []events.Drop, pairs []*probe.Batch, on *record.Host) (later []events.Drop) {
	for _, drop := range drops {
		if drop.Pair < 0 || drop.Pair >= len(pairs) {
			continue
		}
		if pair := pairs[drop.Pair]; drop.Numbered {
			row := int(int32(drop.Sequence - pair.First))
			if row >= pair.Count {
				later = append(later, drop)
			}
			if row < pair.Warmup || row >= madeOf(pair) || receivedOf(pair)[row] != record.Missing {
				continue
			}
		}
		found := record.Drop{Reason: drop.Reason, Interface: cmp.Or(drop.Interface, on.Path.Interface)}
		i := slices.IndexFunc(a.Drops, func(d record.Drop) bool { return d.Reason == found.Reason && d.Interface == found.Interface })
		if i < 0 {
			i, a.Drops = len(a.Drops), append(a.Drops, found)
		}
		a.Drops[i].Count++
	}
	return later
}
