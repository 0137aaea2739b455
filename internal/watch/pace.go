package watch

import "time"

const (
	minRest = time.Millisecond
	maxRest = 50 * time.Millisecond
	// In the long run watching takes one part in cpuShare of a CPU. It can save up maxCredit for bursts.
	cpuShare  = 50
	maxCredit = 200 * time.Millisecond
	// A job so large that the budget would leave longer gaps gets more, up to a fifth of a CPU.
	maxGap = 250 * time.Millisecond
)

// pace spaces the polls: close together after the job has done something new,
// when brief sockets are likely, and further apart as the credit runs out.
type pace struct {
	changed, polledAt time.Time
	used              time.Duration // this process's CPU time at the last poll
	credit            time.Duration
	floor             time.Duration // the least rest that the last poll's cost allows
}

func newPace(now time.Time, used time.Duration) *pace {
	return &pace{changed: now, polledAt: now, used: used, credit: maxCredit}
}

// polled accounts for a poll, given this process's CPU time before and after it.
func (p *pace) polled(now time.Time, before, after time.Duration) {
	p.credit = min(max(p.credit+now.Sub(p.polledAt)/cpuShare-(after-p.used), 0), maxCredit)
	p.polledAt, p.used = now, after
	spent := 1 - p.credit.Seconds()/maxCredit.Seconds()
	cost := after - before
	p.floor = min(time.Duration(float64(cost)*max(1, cpuShare*spent)), max(maxGap, 4*cost))
}

// next returns when to poll again.
func (p *pace) next() time.Time {
	const fraction = 16 // of the time since the last change
	return p.polledAt.Add(max(min(p.polledAt.Sub(p.changed)/fraction, maxRest), minRest, p.floor))
}
