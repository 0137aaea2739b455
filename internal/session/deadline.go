package session

import (
	"context"
	"errors"
	"time"
)

// deadline is how a run ends on time, or on Ctrl-C, and still keeps its last moments.
type deadline struct {
	// planned is when the work is meant to be done. It is zero without a duration.
	planned time.Time
	// When over ends nothing more is sent. When stop ends no reply is waited
	// for, and when grace ends no server is.
	over, stop, grace context.Context
}

var errTimeUp = errors.New("the duration is over")

// untimed is the deadline of what comes before the first round.
func untimed(ctx context.Context) deadline { return deadline{over: ctx, stop: ctx, grace: ctx} }

// newDeadline begins the measuring. All together it overruns the plan's duration, counted from the start
// of the run, by under 10% or 2 s, unless setting up took so long that half the duration would not be left.
func newDeadline(ctx context.Context, plan Plan, started time.Time) (d deadline, cancel context.CancelFunc) {
	const shortestWait, longestWait = 400 * time.Millisecond, 5 * time.Second
	d.over, cancel = context.WithCancel(ctx)
	if duration := plan.Duration; duration > 0 {
		late := max(0, time.Since(started)-max(750*time.Millisecond, duration/25))
		d.planned = time.Now().Add(max(duration-late, duration/2))
		overrun := max(250*time.Millisecond, time.Second-time.Since(started), duration/100)
		if !plan.oneOfMany {
			d.over, cancel = context.WithDeadlineCause(ctx, d.planned.Add(overrun), errTimeUp)
		}
	}
	later := func(times time.Duration) context.Context {
		after, end := context.WithCancelCause(context.WithoutCancel(ctx))
		context.AfterFunc(d.over, func() {
			wait := shortestWait
			if ctx.Err() == nil {
				wait = min(max(wait, plan.Duration/50), longestWait)
			}
			time.AfterFunc(times*wait, func() { end(context.Cause(d.over)) })
		})
		return after
	}
	d.stop, d.grace = later(1), later(2)
	return d, cancel
}

// passed reports whether a time, which may be zero for never, has come.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// bind ends a job's loops when the run ends, until release is called.
func (d deadline) bind(j *job) (release func()) {
	last, stop := context.AfterFunc(d.over, j.sendNoMore), context.AfterFunc(d.stop, j.stop)
	return func() {
		last()
		stop()
	}
}
