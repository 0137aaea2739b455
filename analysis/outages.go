package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// OutageKind says what was missing in an Outage.
type OutageKind string

// The kinds of outage.
const (
	OutageLost  OutageKind = "lost"  // a series' exchanges, one after another, got no reply
	OutageStall OutageKind = "stall" // no reply came while one was owed, and then it did
	OutageGap   OutageKind = "gap"   // no series had a probe under way, so nothing is known of the path
)

// Outage is a time in which no reply came.
type Outage struct {
	Kind   OutageKind      `json:"kind"`
	Series record.SeriesID `json:"series,omitempty"` // empty for a gap
	Start  time.Time       `json:"start"`
	Offset time.Duration   `json:"offset_ns"` // of Start, from the start of the run
	Length time.Duration   `json:"length_ns"`
	Lost   int             `json:"lost"`
	// UntilEnd means that no reply followed it, so it may have lasted longer.
	UntilEnd bool `json:"until_end,omitempty"`
}

const (
	maxOutages = 200
	// Losses in a row are an outage if they are so many, span so long, and are
	// this unlikely at the rate of loss that the series has had apart from outages.
	fewestLost, shortestLoss, lossByChance = 3, 100 * time.Millisecond, 1e-5
	// A stall or a gap is longer than this by ten round trips. That leaves out one retransmission by TCP.
	shortestSilence = time.Second
	// betweenBatches is allowed besides for switching hooks, collecting stamps and warming up.
	betweenBatches = time.Second
	// betweenLoads is the longest that a load is given to ramp up. No probe is sent then, and a run may be stopped then.
	betweenLoads = 10 * time.Second
)

// outageFinder follows all series of a run through time.
type outageFinder struct {
	found []Outage // the longest
	count int

	latest  *listener     // of the latest exchange
	covered time.Duration // up to when some exchange was under way
}

// listener is what an outageFinder knows of one series.
type listener struct {
	*record.Series
	lastReply time.Duration
	rtts      [2]time.Duration // the latest, of which the lesser is taken for usual
	answered  int
	strayLost int // outside outages

	run              Outage // the losses since the latest reply
	lastLost, widest time.Duration
}

// allowance is how long the series may go without sending for reasons of its own.
func (l *listener) allowance() time.Duration {
	gap := gapOf(l.Conditions)
	if l.Conditions.Poisson {
		gap *= 8
	}
	return shortestSilence + 2*gap + 10*min(l.rtts[0], l.rtts[1])
}

func (f *outageFinder) add(l *listener, exchanges []timed) {
	for i, e := range exchanges {
		if e.rtt != noReply && l.answered == 0 {
			l.rtts = [2]time.Duration{e.rtt, e.rtt}
		}
		if e.sent-f.covered > shortestSilence {
			f.lookForGap(l, e, i == 0)
		}
		f.latest, f.covered = l, max(f.covered, e.sent, e.due+e.rtt)
		if e.rtt == noReply {
			f.lose(l, e, i == 0)
			continue
		}
		if l.run.Lost > 0 {
			f.endLosses(l, e.sent)
		}
		reply, owed := e.due+e.rtt, max(l.lastReply, e.sent)
		if reply-owed >= shortestSilence+10*min(l.rtts[0], l.rtts[1]) {
			f.keep(Outage{Kind: OutageStall, Series: l.ID, Offset: owed, Length: reply - owed})
		}
		l.lastReply, l.rtts, l.answered = max(l.lastReply, reply), [2]time.Duration{l.rtts[1], reply - e.sent}, l.answered+1
	}
}

func (f *outageFinder) lookForGap(l *listener, e timed, beginsBatch bool) {
	allowed, open := l.allowance(), l.Conditions.Rate > 0
	if beginsBatch && (!open || f.latest != l) {
		allowed += betweenBatches
	}
	switch {
	case f.latest == nil, f.latest.Conditions.Load != l.Conditions.Load: // the run was setting up, or a load ramping up
	case !open && !beginsBatch && l.run.Lost > 0: // a closed loop was waiting out its timeout
	case e.sent-f.covered > allowed:
		f.keep(Outage{Kind: OutageGap, Offset: f.covered, Length: e.sent - f.covered})
	}
}

func (f *outageFinder) lose(l *listener, e timed, beginsBatch bool) {
	// Nothing is known of the time in which a series rests.
	if l.run.Lost > 0 && beginsBatch && e.sent-l.lastLost > l.widest+l.allowance()+betweenBatches {
		f.endLosses(l, e.sent)
	}
	if l.run.Lost == 0 {
		l.run, l.widest = Outage{Kind: OutageLost, Series: l.ID, Offset: e.sent}, 0
	} else {
		l.widest = max(l.widest, e.sent-l.lastLost)
	}
	l.run.Lost++
	l.lastLost = e.sent
}

// endLosses judges the losses in a row before the send at next. The last of them stands for as long as any other did.
func (f *outageFinder) endLosses(l *listener, next time.Duration) {
	run := l.run
	l.run = Outage{}
	if run.Lost < fewestLost || l.lastLost-run.Offset < shortestLoss || l.mayBeChance(run.Lost) {
		l.strayLost += run.Lost
		return
	}
	run.Length = min(next, l.lastLost+l.widest) - run.Offset
	f.keep(run)
}

func (l *listener) mayBeChance(lostInARow int) bool {
	return math.Pow(float64(l.strayLost)/float64(l.strayLost+l.answered+1), float64(lostInARow)) > lossByChance
}

func (f *outageFinder) keep(outage Outage) {
	f.count++
	if f.found = append(f.found, outage); len(f.found) == 2*maxOutages {
		f.keepLongest()
	}
}

func (f *outageFinder) keepLongest() {
	slices.SortStableFunc(f.found, longestFirst)
	f.found = f.found[:min(len(f.found), maxOutages)]
}

func longestFirst(a, b Outage) int { return cmp.Compare(b.Length, a.Length) }

// finishSeries ends the losses that a series ended in. Its first outages were
// judged before its usual loss was known, so they are judged again.
func (f *outageFinder) finishSeries(l *listener) {
	l.run.UntilEnd = true
	f.endLosses(l, math.MaxInt64)
	before := len(f.found)
	f.found = slices.DeleteFunc(f.found, func(o Outage) bool { return o.Kind == OutageLost && o.Series == l.ID && l.mayBeChance(o.Lost) })
	f.count -= before - len(f.found)
}

// finishOutages adds the gap that a run ended in, and lists the outages in order of time.
func (s *Summary) finishOutages(trailer *record.Trailer) {
	f := &s.outages
	if trailer != nil && f.latest != nil {
		allowed := f.latest.allowance() + betweenBatches
		otherLoad := func(series record.Series) bool { return series.Conditions.Load != f.latest.Conditions.Load }
		if trailer.Stopped != "" && slices.ContainsFunc(s.Header.Series, otherLoad) {
			allowed += betweenLoads
		}
		if rest := min(trailer.Ended.Sub(s.Header.Started), longestRun) - f.covered; trailer.Ended.After(s.Header.Started) &&
			rest > allowed {
			f.keep(Outage{Kind: OutageGap, Offset: f.covered, Length: rest, UntilEnd: true})
		}
	}
	f.keepLongest()
	s.Outages, s.OutageCount = append([]Outage{}, f.found...), f.count
	slices.SortStableFunc(s.Outages, func(a, b Outage) int { return cmp.Compare(a.Offset, b.Offset) })
	for i := range s.Outages {
		s.Outages[i].Start = units.TimeOfDay(s.Header.Started, s.Outages[i].Offset)
	}
	s.outages = outageFinder{}
}

// warnOfOutages leaves a gap in mid-run to the list: it distorts no figure.
func (s *Summary) warnOfOutages() {
	silent := slices.DeleteFunc(slices.Clone(s.Outages), func(o Outage) bool { return o.Kind == OutageGap && !o.UntilEnd })
	if len(silent) == 0 {
		return
	}
	longest := slices.MinFunc(silent, longestFirst)
	warning := fmt.Sprintf("an outage: no reply came for %s from %s", units.Length(longest.Length), units.Clock(longest.Start, s.Header.Started))
	if s.OutageCount > 1 {
		warning += ", and the run has " + units.Count(s.OutageCount-1) + " more"
	}
	if slices.ContainsFunc(silent, func(o Outage) bool { return o.UntilEnd }) {
		warning += "; it ended in silence"
	}
	const concern = "the run had an outage"
	s.Notices.Warn(notice.Outage, warning)
	s.concerns.Warn(notice.Outage, concern)
}
