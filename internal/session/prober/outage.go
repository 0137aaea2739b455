package prober

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file is what a scheduler does about a layer that goes silent or fails in mid-run.

// hear learns the path's round trip from a batch, or notes that its layer has gone silent.
// silent is the loop's own probe.ErrSilent, or nil. It returns an error once the silence has lasted too long.
func (sc *scheduler) hear(s *series, batch record.Batch, silent error) error {
	times := roundTrips(batch)
	if len(times) >= 3 && s.Conditions.Rate == 0 {
		s.roundTrip = median(times)
	}
	if len(times) > 0 && silent == nil {
		s.set.silentSince = time.Time{}
		return nil
	}
	if s.set.silentSince.IsZero() {
		s.set.silentSince = time.Now()
		if batch.Sent > 0 { // it began with the latest reply, or else the first send
			heard := max(sendsOf(batch.Columns)[0], slices.Max(repliesOf(batch.Columns)))
			s.set.silentSince = time.Now().Add(-time.Duration(probe.Now() - heard))
		}
	}
	silence := time.Since(s.set.silentSince)
	if sc.patience.outlastsOutages() || silence < sc.patience.Layer {
		return nil
	}
	if sc.patience.Hold == 0 && silent != nil { // no duration would help
		return silent
	}
	return sc.silenceError(silence)
}

func (sc *scheduler) silenceError(silence time.Duration) error {
	return fmt.Errorf("%w for %s, though it had worked: give --duration to go on through an outage",
		probe.ErrSilent, units.Time(silence))
}

// fail leaves a layer out of the rest of the run, unless the run itself has ended. A run that outlasts
// outages opens a connection anew instead, unless it fails time after time.
func (sc *scheduler) fail(s *series, err error) {
	const mostFailures = 20
	switch {
	case sc.deadline.over() || sc.out.err != nil:
	case sc.patience.outlastsOutages() && s.reliable() && s.set.failures < mostFailures:
		s.set.state = stale
		s.set.failures++
		sc.out.next.Warnf(notice.Reopened, "%s was opened anew at %s, and its unanswered messages count as lost: %v",
			s.set, timeOfDay(), err)
	default:
		sc.failures = append(sc.failures, fmt.Errorf("%s failed in round %d: %w", s.set, sc.out.rounds+1, err))
		s.set.abandon(sc.deadline.servers)
	}
}

// reopen opens a series' flows anew if they need it. If that fails, it returns why, and the next call tries again.
func (sc *scheduler) reopen(s *series) error {
	// Other series are waiting, so a lost SYN is not waited for.
	limit := min(250*time.Millisecond+10*sc.hosts.controlRoundTrip(), local.ConnectLimit)
	began := time.Now()
	err := s.set.refresh(sc.deadline.sending, limit)
	if err == nil || sc.deadline.over() {
		return err
	}
	if notice.Of(err) != notice.NoReply && !sc.patience.outlastsOutages() {
		sc.fail(s, err)
	} else if err := sc.hear(s, record.Batch{}, err); err != nil {
		sc.fail(s, err)
	}
	time.Sleep(100*time.Millisecond - time.Since(began)) // an error that comes at once must not make a busy loop
	return err
}

// downtime is a time in which a steady series has had no connection that could take its messages.
// The zero downtime has not begun.
type downtime struct {
	lastDue record.Stamp // of the latest exchange that is written
	cause   error        // nil if there was only silence
}

func (d *downtime) begin(cause error) { d.lastDue, d.cause = cmp.Or(d.lastDue, probe.Now()), cause }

// writeMissed writes as lost the exchanges that have fallen due in a downtime, up to now or until. A program that
// wanted to send them would have got no reply either. It writes at most so many.
func (sc *scheduler) writeMissed(s *series, down *downtime, until time.Time, most int) (written int) {
	if down.lastDue == record.Missing {
		return 0
	}
	end := probe.Now()
	if passed(until) {
		end -= record.Stamp(time.Since(until))
	}
	gap := max(record.Stamp(s.interval())/record.Stamp(s.pairs()), 1)
	count := min(int((end-down.lastDue)/gap), most)
	for written < count && sc.out.err == nil {
		due := make([]record.Stamp, min(count-written, wire.MaxRows))
		for i := range due {
			down.lastDue += gap
			due[i] = down.lastDue
		}
		batch := sc.missedBatch(s, due, down.cause)
		batch.Elapsed = time.Duration(gap) * time.Duration(len(due))
		_ = sc.write(record.Round{Batches: []record.Batch{batch}}) // the output keeps the error
		written += len(due)
	}
	return written
}

// missedBatch returns lost exchanges for the times at which a series would have sent, had it had a connection.
func (sc *scheduler) missedBatch(s *series, times []record.Stamp, cause error) record.Batch {
	batch := record.Batch{Series: s.ID, Sent: len(times), Offset: sc.out.offset(times[0])}
	column := func(direction record.Direction, point record.Point) []record.Stamp {
		return columnAt(&batch, record.Place{Host: record.Prober, Direction: direction, Point: point})
	}
	copy(column(record.Request, record.UserSend), times)
	column(record.Reply, record.UserRecv)
	if s.Conditions.Rate > 0 {
		copy(column(record.Request, record.Due), times)
	}
	errno := sc.hosts.streamError(cause)
	for row := range times {
		addFailure(&batch, row, errno)
	}
	return batch
}
