package pace

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func steady(window, count int, poisson bool, seed uint64) (*probe.Batch, *Pacer) {
	b := &probe.Batch{Role: record.Prober, Schedule: probe.Schedule{Count: count}}
	b.Live.MakeRing(window)
	b.Live.Gap, b.Live.Poisson, b.Live.Seed = 1000, poisson, seed
	return b, New(b, false)
}

func TestPoissonGapsAreExponential(t *testing.T) {
	const count = 200_000
	b, p := steady(64, count, true, 7)
	now, short, long := probe.Now(), 0, 0
	first := p.SendAt(now)
	for before := first; p.Next < count-1; {
		b.Live.Freed.Store(int64(p.Send(now)))
		at := p.SendAt(now)
		if gap := at - before; gap < 500 {
			short++
		} else if gap > 3000 {
			long++
		}
		before = at
	}
	for name, c := range map[string]struct{ got, want float64 }{
		"the mean gap":          {float64(p.SendAt(now)-first) / count, 1000},
		"under half the mean":   {float64(short) / count, 1 - math.Exp(-0.5)},
		"over three times that": {float64(long) / count, math.Exp(-3)},
	} {
		if math.Abs(c.got/c.want-1) > 0.03 {
			t.Errorf("%s: %v, want %v", name, c.got, c.want)
		}
	}
}

// However replies are lost, repeated or delayed, a row that is copied out holds only its own exchange's stamps.
func TestRingsNeverMixExchanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const window, count = 8, 1000
		b, p := steady(window, count, false, 1)
		now, freed, first := probe.Now(), 0, map[int]record.Stamp{}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				full := p.Next-freed >= window
				if full != (p.SendAt(now) == Never) {
					t.Fatalf("%d are sent and %d freed", p.Next, freed)
				}
				if !full {
					p.Send(now)
				}
			},
			"reply": func(t *rapid.T) {
				if p.Next == 0 {
					return
				}
				now++
				i := rapid.IntRange(max(0, p.Next-3*window), p.Next-1).Draw(t, "exchange")
				counts := i >= freed && first[i] == record.Missing
				if p.Reply(i, now) != counts {
					t.Fatalf("the reply of %d is taken wrongly", i)
				}
				if counts {
					first[i] = now
				}
			},
			"copy": func(t *rapid.T) {
				to := rapid.IntRange(freed, p.Next).Draw(t, "to")
				for row, stamp := range live.Copy(&b.Live, p.Received, freed, to) {
					if stamp != first[freed+row] {
						t.Fatalf("exchange %d has %d, want %d", freed+row, stamp, first[freed+row])
					}
				}
				freed = to
				b.Live.Freed.Store(int64(to))
			},
		})
	})
}

func TestAStoppedProberDoesNotTakeItsPeerForSilent(t *testing.T) {
	b := &probe.Batch{
		Role: record.Prober, Timeout: time.Second, Schedule: probe.Schedule{Count: 2, Patience: 4 * time.Second},
	}
	p, now := New(b, true), probe.Now()
	p.SendAt(now)
	p.Send(now)
	now += record.Stamp(10 * time.Second)
	p.SendAt(now)
	if p.Silent(now) || b.Live.TakeStopped() != 10*time.Second {
		t.Error("the stop was not noticed")
	}
	for range 41 {
		now += record.Stamp(100 * time.Millisecond)
		p.SendAt(now)
	}
	if !p.Silent(now) {
		t.Error("a silence after it was not noticed")
	}
}
