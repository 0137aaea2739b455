package physics

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Nanoseconds. Only light's is a limit; docs/reference/check.md gives the records' sources.
const (
	lightPerMetre = 1e9 / 299_792_458
	cablePerMetre = 4.3 // the fastest copper; fibre takes 4.9
	fastestSwitch = 90

	sharedMemory  = 500  // half round trips under this are seen only within a host
	adapterRecord = 590  // half a round trip, bypassing the kernel
	socketRecord  = 5000 // half a round trip, through it
)

// trial is one run under one convention.
type trial struct {
	Path
	run        benchlog.Run
	convention benchlog.Convention
	Reading
	codes *record.Codes // the report's
}

func (p Path) judge(run benchlog.Run, convention benchlog.Convention, codes *record.Codes) Reading {
	t := trial{p, run, convention, Reading{Convention: convention, Verdict: Unjudged, Reasons: []string{}}, codes}
	if run.Void != "" {
		t.because(notice.LogStall, "its figure is no %s: %s",
			cmp.Or(when(convention == benchlog.Stream, "rate"), "latency"), run.Void)
		return t.Reading
	}
	if p.Link != nil {
		t.Verdict = Plausible
	}
	t.checkLimits()
	if convention != benchlog.Stream && t.Verdict != Impossible {
		t.checkRecords()
	}
	return t.Reading
}

func (t *trial) because(c record.Code, format string, args ...any) {
	t.Reasons = append(t.Reasons, t.codes.Add(c, fmt.Sprintf(format, args...)))
}

// carried is the payload that crosses the link, in turn, in one round trip.
// Headers are left out, so that the limit holds for any protocol.
func (t *trial) carried(p benchlog.Point) record.Size {
	switch {
	case p.Carried > 0 || p.Size == nil:
		return p.Carried
	case t.run.Fetch && t.convention == benchlog.FullRTT:
		return *p.Size
	}
	return 2 * *p.Size
}

func (t *trial) light() float64 { return 2 * t.CableMetres * lightPerMetre }

// needs is the slowest link on which a row can be true, with rounding in the row's favour.
func (t *trial) needs(p benchlog.Point) record.BitRate {
	rate := p.Rate.Least() / float64(max(t.run.Summed, 1))
	if t.run.MayBeSent {
		rate *= 1 - t.run.Lost
	}
	if t.convention != benchlog.Stream {
		left := p.RTT(t.convention).Most() - t.light()
		if left <= 0 {
			return record.BitRate(math.Inf(1))
		}
		rate = max(rate, 8e9*float64(t.carried(p))/left)
	}
	return record.BitRate(rate)
}

func (t *trial) checkLimits() {
	var first *benchlog.Point
	hardest := t.run.Points[0]
	for _, p := range t.run.Points {
		if first == nil && t.Link != nil && t.needs(p) > t.Link.Rate {
			first = &p
		}
		if t.needs(p) > t.needs(hardest) {
			hardest = p
		}
	}
	needs, fits := t.needs(hardest), "no link is fast enough, so the cable is shorter or was not used"
	if !math.IsInf(float64(needs), 0) && needs > 0 {
		t.Needs = record.BitRate(math.Round(float64(needs)))
		t.Fits, fits = slowestFit(needs)
	}
	switch {
	case first != nil:
		t.Verdict, t.FirstBreak = Impossible, new(pointOf(*first, t.convention))
		t.because(notice.OverLinkLimit, "%s%s",
			when(len(t.run.Points) > 1, fmt.Sprintf("first break, line %d: ", first.Line)), t.arithmetic(*first))
		if t.Needs > 0 {
			fits = t.implied(hardest) + "; " + fits
		}
		t.because(notice.LinkNeeded, "%s", fits)
		if caveat := t.caveat(); caveat != "" {
			t.Verdict = Doubtful
			t.because(notice.MayBeHonest, "not called impossible, because %s", caveat)
		}
	case t.Link != nil && (needs > 0 || t.CableMetres > 0):
		t.because(notice.WithinLinkLimit, "%s%s", when(len(t.run.Points) > 1, "nearest the limit: "),
			t.arithmetic(hardest))
	case needs > 0:
		t.because(notice.LinkNeeded, "%s; %s", t.implied(hardest), fits)
	case t.Link != nil && hardest.Size == nil:
		t.because(notice.SizeUnstated, "the message size is not stated, so the link's rate limits nothing; "+
			"--size gives it")
	}
}

// caveat says why the rows that break the limit may be honest, or "".
func (t *trial) caveat() string {
	breaks := func(p benchlog.Point) bool { return p.Time.Value+p.Rate.Value > 0 && t.needs(p) > t.Link.Rate }
	if t.run.Caveat == "" && !slices.ContainsFunc(t.run.Points, breaks) {
		return "a time of zero may come from a coarse clock or a failed test"
	}
	return t.run.Caveat
}

// transportOf is what a run is held to have used. What the tool itself shows outranks what was said.
func (p Path) transportOf(run benchlog.Run) benchlog.Transport {
	return cmp.Or(run.Transport, p.Transport)
}

func (t *trial) record() (halfRTT float64, holder string) {
	transport := t.transportOf(t.run)
	// A log need not show that Onload or VMA ran under its sockets.
	if t.Transport == benchlog.Bypass {
		transport = benchlog.Bypass
	}
	// Adapters that bypass the kernel start at 10 Gbit/s Ethernet and SDR.
	slowLink := transport == "" && t.Link != nil && t.Link.Rate <= 5e9
	if transport == benchlog.TCP || transport == benchlog.UDP || slowLink {
		return socketRecord, "kernel sockets"
	}
	return adapterRecord, "any adapter"
}

func (t *trial) fastest() benchlog.Point {
	return slices.MinFunc(t.run.Points, func(a, b benchlog.Point) int {
		return cmp.Compare(a.Time.Most(), b.Time.Most())
	})
}

func (t *trial) checkRecords() {
	fastest := t.fastest()
	rtt := fastest.RTT(t.convention)
	figure := "fastest: " + t.row(fastest)
	if len(t.run.Points) == 1 {
		figure = t.row(fastest)
	}
	if t.convention == benchlog.HalfRTT && rtt.Value > 0 {
		figure += ", so " + nanos(rtt.Value) + " RTT"
	}
	best, holder := t.record()
	way := t.CableMetres*cablePerMetre + float64(t.Hops)*fastestSwitch
	limit := fmt.Sprintf("the record for %s is %s half RTT", holder, nanos(best))
	if way > 0 {
		limit += fmt.Sprintf(", and cable and switches add %s", nanos(way))
	}
	t.beatsAdapters = rtt.Most()/2 < adapterRecord
	switch half := rtt.Most() / 2; {
	case half < sharedMemory:
		t.because(notice.MemorySpeed, "%s: that is the speed of shared memory; %s", figure, limit)
	case half < best+way:
		t.because(notice.BeatsRecord, "%s: better than any published figure; %s", figure, limit)
	default:
		t.because(notice.WithinRecord, "%s%s", figure, when(t.Link != nil, "; "+limit))
		return
	}
	if t.Link != nil {
		t.Verdict = Doubtful
	}
}
