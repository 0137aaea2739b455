package analysis

import (
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

// layout is how the columns of one batch cut its round trips into segments.
type layout struct {
	key        string    // equal for batches that are cut alike
	segments   []Segment // none where the stamps are too few to split anything
	terms      []term
	splittable bool             // there would be segments if every column held stamps
	stamps     [][]record.Stamp // of every point on the path
}

// term is a segment's arithmetic: an interval of one clock, less the interval
// of another clock that lies inside it, if any.
type term struct{ outer, inner interval }

type interval struct{ from, to []record.Stamp }

func (i interval) at(row int) int64 {
	if i.from == nil {
		return 0
	}
	return int64(i.to[row] - i.from[row])
}

func (i interval) stamped(row int) bool {
	return i.from != nil && i.to != nil && i.from[row] != record.Missing && i.to[row] != record.Missing
}

// roundTrip starts at the scheduled send where there is one, so that a stall is not hidden.
func roundTrip(columns record.Columns) interval {
	from := columns.At(record.Prober, record.Request, record.Due)
	if from == nil {
		from = columns.At(record.Prober, record.Request, record.UserSend)
	}
	return interval{from, columns.At(record.Prober, record.Reply, record.UserRecv)}
}

// mark is a stop of the path that has stamps.
type mark struct {
	index  int
	stamps []record.Stamp
}

// domain is the marks of one clock, on the way out and on the way back.
type domain struct{ request, reply []mark }

// nesting lists the clocks from the outside of an exchange inwards, each by one of its places.
var nesting = []record.Place{
	{Host: record.Prober}, {Host: record.Prober, Point: record.NICOut}, {Host: record.Observer},
	{Host: record.Reflector, Point: record.NICIn}, {Host: record.Reflector},
}

func newLayout(series *record.Series, columns record.Columns) *layout {
	polled, whole := isPolled(series, columns), roundTrip(columns)
	path := pathOf(series, polled)
	l := &layout{splittable: seesInside(path, domainsOf(path, series, columns))}
	// A point that stamped nothing is a missing point, not a reason to split nothing.
	domains := domainsOf(path, series, slices.DeleteFunc(slices.Clone(columns), isBlank))
	if isBlank(record.Column{Stamps: whole.from}) || isBlank(record.Column{Stamps: whole.to}) || !seesInside(path, domains) {
		return l
	}
	cut := func(t term, ranges ...[]stop) {
		var gaps []gap
		for _, stop := range slices.Concat(ranges...) {
			gaps = append(gaps, stop.next)
		}
		l.segments, l.terms = append(l.segments, describe(gaps, polled)), append(l.terms, t)
	}
	along := func(marks ...mark) {
		for i, to := range marks[1:] {
			cut(term{outer: interval{marks[i].stamps, to.stamps}}, path[marks[i].index:to.index])
		}
	}
	for i, d := range domains {
		along(d.request...)
		out, back := d.request[len(d.request)-1], d.reply[0]
		if i == len(domains)-1 {
			along(out, back)
			break
		}
		inner := domains[i+1]
		enter, leave := inner.request[0], inner.reply[len(inner.reply)-1]
		cut(term{interval{out.stamps, back.stamps}, interval{enter.stamps, leave.stamps}},
			path[out.index:enter.index], path[leave.index:back.index])
		if last := &l.segments[len(l.segments)-1]; last.Name == labelWire {
			last.Name = "links switch-reflector"
			if path[out.index].Host == record.Prober {
				last.Name = "links prober-switch"
			}
		}
	}
	var key strings.Builder
	for _, d := range slices.Backward(domains) {
		along(d.reply...)
		for _, mark := range slices.Concat(d.request, d.reply) {
			l.stamps = append(l.stamps, mark.stamps)
			key.WriteString(string(path[mark.index].Point) + string(rune('A'+mark.index)))
		}
	}
	l.key = key.String()
	return l
}

func isBlank(column record.Column) bool {
	return !slices.ContainsFunc(column.Stamps, func(stamp record.Stamp) bool { return stamp != record.Missing })
}

// isPolled reports whether posting and polling are on the path. They overlap
// the kernel's points, so they are only where the hosts have none of those.
func isPolled(series *record.Series, columns record.Columns) bool {
	has := func(points ...record.Point) bool {
		return slices.ContainsFunc(columns, func(c record.Column) bool {
			return c.Host != record.Observer && slices.Contains(points, c.Point)
		})
	}
	return series.Answerer != record.ByKernel && has(record.SendDone, record.PollStart) &&
		!has(record.QueueOut, record.DevOut, record.DevIn, record.SocketIn)
}

// domainsOf sorts the stamped stops by clock. A clock that saw only one
// direction encloses nothing and is left out, as is an observer that did not see both crossings whole.
func domainsOf(path []stop, series *record.Series, columns record.Columns) []domain {
	var domains []domain
	for _, clock := range nesting {
		var d domain
		for i, stop := range path {
			if stop.Host != clock.Host || stop.Clock() != clock.Clock() {
				continue
			}
			switch stamps := stampsAt(stop.Place, series, columns); {
			case stamps == nil:
			case stop.Direction == record.Request:
				d.request = append(d.request, mark{i, stamps})
			default:
				d.reply = append(d.reply, mark{i, stamps})
			}
		}
		crosses := func(marks []mark) bool { return len(marks) > 1 && path[marks[0].index].Point == record.DevIn }
		if d.request != nil && d.reply != nil && (clock.Host != record.Observer || crosses(d.request) && crosses(d.reply)) {
			domains = append(domains, d)
		}
	}
	return domains
}

func byProgram(series *record.Series) bool {
	return series.Answerer != record.ByKernel && series.Answerer != record.ByAdapter
}

func atDevice(point record.Point) bool {
	return slices.Contains([]record.Point{record.NICIn, record.DevIn, record.QueueOut, record.DevOut, record.NICOut}, point)
}

func stampsAt(place record.Place, series *record.Series, columns record.Columns) []record.Stamp {
	at := func(point record.Point) []record.Stamp { return columns.At(place.Host, place.Direction, point) }
	stamps := at(place.Point)
	switch {
	// Where no program answers, the time inside the reflector is not divided.
	case place.Host == record.Reflector && !byProgram(series) && !atDevice(place.Point):
		return nil
	// On an idle link queue_out stands in for dev_out.
	case place.Point == record.QueueOut && at(record.DevOut) == nil:
		return nil
	case place.Point == record.DevOut && stamps == nil:
		return at(record.QueueOut)
	// On a virtual link the whole handshake, last ACK included, runs inside
	// connect(), and the program cannot wake up before that returns.
	case place.Point == record.SocketIn && place.Host == record.Prober && series.Answerer == record.ByKernel:
		stamps = slices.Clone(stamps)
		returned := columns.At(record.Prober, record.Request, record.SendDone)
		for row := range min(len(stamps), len(returned)) {
			if stamps[row] != record.Missing && returned[row] != record.Missing {
				stamps[row] = max(stamps[row], returned[row])
			}
		}
	}
	return stamps
}

// seesInside reports whether any stamp lies between a program's send and the other's receive.
func seesInside(path []stop, domains []domain) bool {
	for _, d := range domains {
		for _, mark := range slices.Concat(d.request, d.reply) {
			if point := path[mark.index].Point; point != record.Due && point != record.UserSend && point != record.UserRecv {
				return true
			}
		}
	}
	return false
}

// split fills in the segments of one answered exchange and says how that went.
func (l *layout) split(row int, segments []int64) Outcome {
	if len(l.terms) == 0 {
		return Unstamped
	}
	for _, stamps := range l.stamps {
		if stamps[row] == record.Missing {
			return Unstamped
		}
	}
	outcome := Stamped
	for i := range l.terms {
		segments[i] = l.terms[i].outer.at(row) - l.terms[i].inner.at(row)
		if segments[i] < 0 {
			outcome = OutOfOrder
		}
	}
	return outcome
}
