package steady

import (
	"slices"
	"testing"
	"time"
)

func withNoSpareCPU(t *testing.T, w *world, length time.Duration) {
	t.Helper()
	c := configFor(200, length)
	c.NoSpareCPU = true
	w.mustRun(t, c)
}

func (w *world) share(d Disturbance) float64 {
	return float64(w.count(func(e exchange) bool { return e.disturbance == d })) / float64(len(w.rows))
}

func TestNothingSentDuringRawlatsWorkIsCalledCalm(t *testing.T) {
	for _, length := range []time.Duration{1500 * time.Millisecond, 4 * time.Second, time.Minute} {
		w := &world{writeTime: 10 * time.Millisecond}
		withNoSpareCPU(t, w, length)
		for i, e := range w.rows {
			during := slices.ContainsFunc(w.work, func(s span) bool { return s.from < e.sent && e.sent < s.to })
			if during && e.disturbance == Calm {
				t.Fatalf("in %v, row %d is called calm, but was sent at %v during %v", length, i, e.sent, w.work)
			}
		}
		if calm := w.share(Calm); calm < 0.75 || calm == 1 || w.share(Restless) > 0 {
			t.Errorf("in %v, %v of the exchanges are calm and %v restless", length, calm, w.share(Restless))
		}
	}
}

func TestNothingIsSetAsideBesideASpareCPUOrWhereLittleWouldBeLeft(t *testing.T) {
	spare, busy := &world{}, &world{writeTime: 300 * time.Millisecond}
	spare.mustRun(t, configFor(200, 4*time.Second))
	withNoSpareCPU(t, busy, 4*time.Second)
	if spare.share(Calm) != 1 || busy.share(Restless) < 0.5 {
		t.Errorf("%v are calm beside a spare CPU, and %v restless under much work", spare.share(Calm), busy.share(Restless))
	}
}

func TestWhatComesOnceAPeriodIsNotAlwaysSetAside(t *testing.T) {
	w := &world{writeTime: 50 * time.Millisecond}
	withNoSpareCPU(t, w, 2*time.Minute)
	const phases = 100
	var all, aside [phases]int
	for _, e := range w.rows {
		phase := e.due % longestPeriod * phases / longestPeriod
		all[phase]++
		if e.disturbance == Disturbed {
			aside[phase]++
		}
	}
	for phase := range phases {
		if aside[phase] > all[phase]/2 {
			t.Errorf("at %d%% of a period, %d of %d exchanges are set aside", phase, aside[phase], all[phase])
		}
	}
}
