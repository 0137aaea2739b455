package physics

import (
	"slices"

	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// A change of protocol within a sweep costs up to three times; a row is far off beyond this.
	farRatio = 5
	// The slowest exchange is worth a note at this many times the mean.
	stallRatio = 20
	// No fast link within a site takes so many nanoseconds one way.
	slowHalfRTT = 1e6
	// In nanoseconds, ten times the two minutes that TCP allows a packet to live.
	longestRoundTrip = 1200e9
)

// remark notes what a reader of one run should not miss, whatever its verdict.
func (r *Report) remark(number int, run benchlog.Run) {
	if first := run.SetApart; first != nil {
		r.Notef(notice.FirstReply, "run %d: the first reply took %s, "+
			"probably for address resolution (ARP or neighbour discovery), "+
			"and is set apart; with it the mean is %s", number, nanos(first.First), nanos(first.Mean))
	}
	if run.Lost > 0 {
		covers := "its figure covers only those that arrived"
		if run.MayBeSent {
			covers = "if its rate is the sender's, about " + units.BitRate(arrived(run, run.Points[0])) + " arrived"
		}
		r.Notef(notice.LogLoss, "run %d lost %.3g%% of its packets%s; %s",
			number, 100*run.Lost, when(run.LossBasis != "", " ("+run.LossBasis+")"), covers)
	}
	if run.Duplicates {
		r.Notef(notice.LogDuplicates, "run %d got several replies to one request: "+
			"packets are copied on the way, or several hosts answer", number)
	}
	if p := run.Points[0]; p.Time.Value > longestRoundTrip && sizeOf(p) <= oneFrame {
		r.Notef(notice.FarAboveRecord, "run %d: no network holds a packet for %s: "+
			"a clock was set, the time in the reply was altered, or the unit is wrong", number, nanos(p.Time.Value))
	}
	if mean := run.Points[0].Time; run.Slowest > stallRatio*mean.Most() {
		r.Notef(notice.LogStall, "run %d: its slowest round trip took %s, against a mean of %s, "+
			"so the mean may be far from typical",
			number, nanos(run.Slowest), nanos(mean.Value))
	}
	t := trial{Path: r.Path, run: run, convention: run.Readings()[0]}
	waiting := r.delayedACK(run)
	if waiting != nil {
		r.Notef(notice.DelayedACK, "run %d, line %d: a round trip of %s looks like TCP's 40 ms delayed ACK "+
			"meeting Nagle's algorithm; set TCP_NODELAY, or send each message in one write",
			number, waiting.Line, nanos(waiting.RTT(run.Convention).Value))
	} else if stopsAtLoss(run) {
		r.Notef(notice.LogStall, "run %d probably stopped at a lost datagram: its ping-pong sends none again, "+
			"and still divides the whole test's time by its messages", number)
	} else if times := r.timesRecord(run); times > 0 {
		r.Notef(notice.FarAboveRecord, "run %d: even its fastest row takes %s times the record: possible, "+
			"but not what this link costs within a site",
			number, units.Count(int64(times)))
	}
	for i, p := range run.Points {
		ratio, word := offNeighbours(run.Points, i), "slower"
		if ratio == 1 || len(r.Notes) >= maxNotes || waiting != nil && waiting.Line == p.Line {
			continue
		}
		if ratio < 1 {
			ratio, word = 1/ratio, "faster"
		}
		r.Notef(notice.FarRow, "run %d, line %d: %s is %s times %s than its neighbours allow: "+
			"a stall, or a row that is cut, merged or in another unit",
			number, p.Line, t.row(p), units.Digits(ratio), word)
	}
}

// stopsAtLoss reports whether a ping-pong over UDP that has no timeout took longer than any path on Earth does.
func stopsAtLoss(run benchlog.Run) bool {
	const viaSatellite = 700e6 // nanoseconds there and back
	return (run.Tool == benchlog.Netperf || run.Tool == benchlog.Qperf) && run.Transport == benchlog.UDP &&
		run.Points[0].RTT(run.Convention).Value > viaSatellite
}

// arrived is the part of a stream's rate that is sure to have crossed the link.
func arrived(run benchlog.Run, p benchlog.Point) record.BitRate {
	if run.MayBeSent {
		return record.BitRate(p.Rate.Value * (1 - run.Lost))
	}
	return record.BitRate(p.Rate.Value)
}

// offNeighbours returns how many times a row's time is of the nearest that the rows on
// both sides allow, or 1 if it is not far off. Time may stay level or grow with the size.
func offNeighbours(points []benchlog.Point, i int) float64 {
	size := func(p benchlog.Point) float64 { return float64(max(*p.Size, 1)) }
	took := func(p benchlog.Point) float64 {
		switch {
		case p.Size == nil:
			return 0
		case p.Time.Value == 0 && p.Rate.Least() > 0:
			return size(p) / p.Rate.Value
		}
		return p.Time.Value
	}
	p := points[i]
	if len(points) < 3 || took(p) == 0 {
		return 1
	}
	var allowed []float64
	for _, j := range []int{i - 1, i + 1} {
		if j < 0 || j == len(points) { // an end has both its neighbours on one side
			j = i + 2*(i-j)
		}
		other := points[j]
		if took(other) == 0 {
			return 1
		}
		allowed = append(allowed, took(other), took(other)*size(p)/size(other))
	}
	if ratio := took(p) / slices.Max(allowed); ratio > farRatio {
		return ratio
	}
	if ratio := took(p) / slices.Min(allowed); ratio < 1.0/farRatio {
		return ratio
	}
	return 1
}

// timesRecord returns how many times the record a benchmark's fastest row takes, if that is far too slow for
// the link, or else 0. Tools such as ping are left out, since they mostly cross more than the link named.
func (p Path) timesRecord(run benchlog.Run) float64 {
	if p.Link == nil || p.Link.Rate < 1e9 || run.Convention == benchlog.Stream || run.Transport == benchlog.ICMP ||
		run.Tool == benchlog.IRTT || run.Tool == benchlog.Claim || stopsAtLoss(run) {
		return 0
	}
	t := trial{Path: p, run: run}
	fastest := t.fastest()
	half := fastest.RTT(run.Convention).Least()/2 - p.CableMetres*cablePerMetre
	if best, _ := t.record(); half > slowHalfRTT && sizeOf(fastest) <= oneFrame {
		return half / best
	}
	return 0
}

// oneFrame is about the payload of a standard Ethernet frame.
const oneFrame = 1500

// sizeOf takes an unknown size to be small.
func sizeOf(p benchlog.Point) record.Size {
	if p.Size == nil {
		return 0
	}
	return *p.Size
}
