package prober

import (
	"context"
	"errors"
	"time"

	"github.com/rawlat/rawlat/internal/session/local"
)

// deadline is how a run ends on time, or on Ctrl-C, and still keeps its last moments. Its contexts end in their order.
type deadline struct {
	planned time.Time       // when the work is meant to be done; zero without a duration
	sending context.Context // when it ends, no more probes are sent
	replies context.Context // when it ends, no reply is waited for
	servers context.Context // when it ends, no server is
}

var errTimeUp = errors.New("the duration is over")

// untimed is the deadline of what comes before the first round.
func untimed(ctx context.Context) deadline { return deadline{sending: ctx, replies: ctx, servers: ctx} }

// newDeadline begins the measuring of a run that started at a given time. All together it overruns its duration by
// under 10% or 2 s, unless setting up took so long that half the duration would not be left.
func newDeadline(
	ctx context.Context, duration time.Duration, started time.Time, patience Patience,
) (d deadline, cancel context.CancelFunc) {
	const shortestWait, longestWait = 400 * time.Millisecond, 5 * time.Second
	if duration > 0 {
		// A usual set-up is not taken from the measuring, and the rest of a slow one is.
		setUp, usual := time.Since(started), max(750*time.Millisecond, duration/25)
		d.planned = time.Now().Add(max(duration-max(setUp-usual, 0), duration/2))
	}
	if duration > 0 && !patience.FinishRounds {
		overrun := max(250*time.Millisecond, time.Second-time.Since(started), duration/100)
		d.sending, cancel = context.WithDeadlineCause(ctx, d.planned.Add(overrun), errTimeUp)
	} else {
		d.sending, cancel = context.WithCancel(ctx)
	}
	later := func(waits time.Duration) context.Context {
		after, end := context.WithCancelCause(context.WithoutCancel(ctx))
		context.AfterFunc(d.sending, func() {
			wait := shortestWait
			if ctx.Err() == nil { // nobody is waiting at the terminal
				wait = min(max(wait, duration/50), longestWait)
			}
			time.AfterFunc(waits*wait, func() { end(context.Cause(d.sending)) })
		})
		return after
	}
	d.replies, d.servers = later(1), later(2)
	return d, cancel
}

// over reports whether the run is to send nothing more.
func (d deadline) over() bool { return d.sending.Err() != nil }

// passed reports whether a time, which may be zero for never, has come.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// bind ends a job's loops when the run ends, until release is called.
func (d deadline) bind(job *local.Job) (release func()) {
	last, stop := context.AfterFunc(d.sending, job.SendNoMore), context.AfterFunc(d.replies, job.Stop)
	return func() {
		last()
		stop()
	}
}
