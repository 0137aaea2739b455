package session

import (
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// hear learns the path's round trip from a batch, or notes that it has gone silent. silent is the loop's own account of that.
func (s *session) hear(r *series, batch record.Batch, silent error) error {
	times := roundTrips(batch)
	if len(times) >= 3 && r.Conditions.Rate == 0 {
		slices.Sort(times)
		r.roundTrip = times[len(times)/2]
	}
	if len(times) > 0 && silent == nil {
		r.set.silentSince = time.Time{}
		return nil
	}
	if s.plan.oneOfMany && silent != nil {
		return silent
	}
	if r.set.silentSince.IsZero() {
		r.set.silentSince = time.Now().Add(-time.Duration(probe.Now() - lastHeard(batch)))
	}
	return s.giveUp(time.Since(r.set.silentSince))
}

// lastHeard returns a batch's latest reply, or else its first send.
func lastHeard(batch record.Batch) record.Stamp {
	if batch.Sent == 0 {
		return probe.Now()
	}
	return max(batch.Columns.At(record.Prober, record.Request, record.UserSend)[0],
		slices.Max(batch.Columns.At(record.Prober, record.Reply, record.UserRecv)))
}

// giveUp returns an error once a layer has been silent for too long. A run with a duration outlasts any silence.
func (s *session) giveUp(silence time.Duration) error {
	if s.plan.outlasts() || silence < s.plan.patience() {
		return nil
	}
	return fmt.Errorf("%w for %s, though it had worked: give --duration to go on through an outage", probe.ErrSilent, units.Time(silence))
}

// refresh opens a flow set anew if a batch has left messages under way in it.
func (s *session) refresh(r *series) {
	r.set.stale = r.set.stale || s.mayHaveLostMapping(r)
	if !r.set.stale || r.set.broken {
		return
	}
	s.releaseFlows(s.over, r.set)
	err := s.openFlows(s.over, r.set)
	switch {
	case err == nil:
		r.set.stale = false
	case s.plan.outlasts():
		s.next.Warn(notice.Reopened, fmt.Sprintf("%s was not measured for a while, as its connection was lost and could not be opened again", r.set.variant))
		time.Sleep(100 * time.Millisecond) // an error that comes at once must not make a busy loop
	default:
		s.fail(r, err)
	}
}

func (s *session) warnStopped(stopped time.Duration) {
	if stopped > 0 {
		s.next.Warn(notice.Stopped, fmt.Sprintf("the prober was stopped, or kept off the CPU, for %s until %s; the round trips of that time include it",
			units.Time(stopped), time.Now().Format("15:04:05 MST")))
	}
}

// warnOfControl passes on the long waits for a server, and at the end of a run one that still goes on.
func (s *session) warnOfControl() {
	for _, far := range s.remotes() {
		if s.over.Err() != nil && far.behind() && time.Since(far.asked) > longSilence && !far.reported {
			far.silence, far.reported = append(far.silence, far.describeSilence()), true
		}
		for _, sentence := range far.silence {
			s.next.Warn(notice.ControlSilent, sentence)
		}
		far.silence = nil
	}
}
