package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The survey is a few stamped exchanges of each flow set, made before the header is written.
// It shows which boxes the probes cross, by which interfaces, and in which order.

// survey settles each flow set's boxes, numbers them along the path, and lets go of those that no probe crosses.
func (s *session) survey(ctx context.Context) error {
	if len(s.boxes) == 0 {
		return nil
	}
	samples := s.surveySamples()
	attach := s.attachFor(samples...)
	attach.Survey = true
	if err := s.everywhere(ctx, request{Attach: &attach}, func() error { return s.local.attach(attach) }); err != nil {
		return err
	}
	absent := map[*box][]absence{}
	for _, r := range samples {
		batch, err := s.surveyBatch(r)
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		r.set.boxes = nil
		// Only the prober's eBPF tells which SYN belongs to which handshake.
		if r.Answerer == record.ByKernel && !s.local.usesStamper() {
			continue
		}
		var off map[*box]string
		r.set.boxes, off = lineUp(batch, s.boxes)
		for b, why := range off {
			absent[b] = append(absent[b], absence{r.set, why})
		}
	}
	if err := s.everywhere(ctx, request{Detach: true}, s.local.detach); err != nil {
		return err
	}
	for _, b := range s.boxes {
		s.warnOfAbsence(b, absent[b])
	}
	s.keepCrossed()
	return nil
}

// surveySamples picks for each flow set the series that has the most pairs and then the smallest messages.
func (s *session) surveySamples() (samples []*series) {
	for _, r := range s.series {
		s.refresh(r)
		if len(s.attachFor(r).Matches) == 0 {
			continue
		}
		i := slices.IndexFunc(samples, func(other *series) bool { return other.set == r.set })
		if i < 0 {
			samples = append(samples, r)
		} else if r.pairs() > samples[i].pairs() {
			samples[i] = r
		}
	}
	return samples
}

// surveyBatch makes enough exchanges to meet each of two equal routes, unless that would take long.
func (s *session) surveyBatch(r *series) (record.Batch, error) {
	const fewest, most, budget, tries = 5, 32, 250 * time.Millisecond, 3
	r.set.boxes = s.boxes
	closed := *r
	closed.steady, closed.Conditions.Rate = false, 0
	count := fewest // somebody else's server is spared more, and keeps its pause
	if s.reflector != nil {
		closed.Conditions.Pause = 0
		count = min(max(int(budget/closed.interval()), fewest), most)
	}
	shape := s.shapeOf(&closed, count*r.pairs(), true)
	shape.warmup, shape.timeout = 0, max(shape.timeout, 200*time.Millisecond)
	for try := 1; ; try++ {
		batch, err := s.measure(&closed, shape)
		if errors.Is(err, probe.ErrSilent) {
			err = nil // the rounds will count the loss
		}
		if err != nil || len(roundTrips(batch)) > 0 || try == tries || r.set.stale {
			return batch, err
		}
	}
}

// sighting is what one box saw of a batch's answered exchanges.
type sighting struct {
	*box
	// The columns of an exchange's four passages, in order. One that saw nothing is nil.
	requestIn, requestOut, replyIn, replyOut []record.Stamp
	crossed                                  []bool // by row: all four are stamped
	answered, whole                          int
}

func sight(batch record.Batch, b *box) sighting {
	at := func(d record.Direction, p record.Point) []record.Stamp { return batch.Columns.At(b.role(), d, p) }
	v := sighting{
		box: b, crossed: make([]bool, batch.Sent),
		requestIn: at(record.Request, record.DevIn), requestOut: at(record.Request, record.QueueOut),
		replyIn: at(record.Reply, record.DevIn), replyOut: at(record.Reply, record.QueueOut),
	}
	passages := [][]record.Stamp{v.requestIn, v.requestOut, v.replyIn, v.replyOut}
	for row, received := range batch.Columns.At(record.Prober, record.Reply, record.UserRecv) {
		if received == record.Missing {
			continue
		}
		v.answered++
		if !slices.ContainsFunc(passages, func(c []record.Stamp) bool { return c == nil || c[row] == record.Missing }) {
			v.crossed[row] = true
			v.whole++
		}
	}
	return v
}

// encloses reports whether another box lies further along the path. Then it has seen a request
// and its reply within the time for which this one waited, and no clock is compared with another.
func (v sighting) encloses(other sighting) bool {
	// Two kernels' clocks may run at rates this far apart, which on a long path outweighs a short link.
	const drift = 200e-6
	ownBoot := v.welcome.Host.BootID
	sameKernel := ownBoot != "" && ownBoot == other.welcome.Host.BootID
	votes := 0
	for row := range v.crossed {
		if !v.crossed[row] || !other.crossed[row] {
			continue
		}
		waited, inner := v.replyIn[row]-v.requestOut[row], other.replyOut[row]-other.requestIn[row]
		room := float64(waited - inner)
		if !sameKernel {
			room += drift * float64(waited)
		}
		// With that allowance each box might enclose the other, so the longer stay decides.
		if room >= 0 && v.replyOut[row]-v.requestIn[row] > inner {
			votes++
		} else {
			votes--
		}
	}
	return votes > 0
}

// lineUp returns the boxes that a batch's exchanges crossed, in their order, and why each of the others is left out.
func lineUp(batch record.Batch, boxes []*box) (line []*box, off map[*box]string) {
	off = map[*box]string{}
	var seen []sighting
	for _, b := range boxes {
		v := sight(batch, b)
		// A breakdown needs every box's stamps, so a box on one of several routes would leave out the others' exchanges.
		if v.whole == 0 || v.whole < v.answered*9/10 {
			off[b] = v.explain()
			continue
		}
		place, rival := 0, -1
		for i, other := range seen {
			if other.encloses(v) {
				place = i + 1
			} else if !v.encloses(other) {
				rival = i
			}
		}
		if rival >= 0 {
			off[b] = "lies neither before nor after " + seen[rival].address + ": they are one box, or replies pass them in the order of the requests"
			continue
		}
		seen = slices.Insert(seen, place, v)
	}
	for _, v := range seen {
		line = append(line, v.box)
	}
	return line, off
}

// explain says why a box did not see enough whole exchanges.
func (v sighting) explain() string {
	const none = "stamped no exchange in both directions: "
	request, reply := v.requestIn != nil && v.requestOut != nil, v.replyIn != nil && v.replyOut != nil
	switch {
	case v.answered == 0:
		return none + "every probe that was to find it was lost"
	case v.whole > 0 || request && reply:
		return "is crossed both ways by only some of the probes, as on one of several routes"
	case request:
		return none + "it is crossed one way only, by the requests, and the replies take another route"
	case reply:
		return none + "it is crossed one way only, by the replies, and the requests take another route"
	case v.requestOut != nil && v.replyIn != nil:
		return none + "the probes start there, as in the prober's own network namespace"
	case v.requestIn != nil && v.replyOut != nil:
		return none + "the probes end there, as in the far end's own network namespace"
	case v.requestIn != nil || v.requestOut != nil || v.replyIn != nil || v.replyOut != nil:
		return none + "it sees the probes on one side only, so they do not cross it, or are encrypted or redirected in it"
	case !v.can(seesTunnels):
		return none + "the probes do not cross it, or do so in a tunnel or behind NAT, for which its rawlat is too old"
	}
	return none + "the probes do not cross it, or are encrypted there, or pass by its kernel"
}

// absence is why a box is not on one flow set's path.
type absence struct {
	set *flowSet
	why string
}

// warnOfAbsence gives each reason one warning, and casts doubt on the sum of the boxes that remain.
func (s *session) warnOfAbsence(b *box, absences []absence) {
	crossed := slices.ContainsFunc(s.series, func(r *series) bool { return r.set.isOn(b.remote) })
	if !crossed && len(absences) == 0 {
		s.header.Warnf(notice.NotCrossed, "%s stamped no exchange: a box sees only one-packet messages that pass through its kernel, "+
			"and handshakes only if the prober has eBPF", b.address)
	}
	for _, a := range absences {
		var layers []string
		for _, other := range absences {
			if other.why == a.why {
				layers = append(layers, other.set.String())
			}
		}
		s.header.Warnf(notice.NotCrossed, "%s %s; its time is not isolated for %s", b.address, a.why, strings.Join(layers, ", "))
		for _, r := range s.series {
			if r.set == a.set && r.onePacket() && len(r.set.boxes) > 0 {
				r.Doubts = append(r.Doubts, record.Doubt{
					Code: notice.BoxMissing, Under: record.Switch, Text: fmt.Sprintf("switch lacks any time in %s", b.address),
				})
			}
		}
	}
}

// keepCrossed puts the boxes that are on some path into the header, and ends the sessions of the others.
func (s *session) keepCrossed() {
	var line []*box
	for _, r := range s.series {
		// Layers may take different routes. A new box goes behind the one that precedes it on its own.
		next := 0
		r.boxes = len(r.set.boxes)
		for _, b := range r.set.boxes {
			if !slices.Contains(line, b) {
				line = slices.Insert(line, next, b)
			}
			next = slices.Index(line, b) + 1
		}
	}
	for _, b := range s.boxes {
		if !slices.Contains(line, b) {
			b.close()
		}
	}
	s.boxes = line
	numberBoxes(line)
	for _, b := range line {
		b.welcome.Host.Via = b.address
		s.header.Hosts = append(s.header.Hosts, b.welcome.Host)
	}
}
