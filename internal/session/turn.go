package session

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/bits"
	"time"

	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// turn is one unbroken stretch of a steady open loop. Its loops keep their schedule
// from the first probe to the last, while this goroutine switches the hooks on and
// off and writes finished rows as rounds. It never waits long for a server.
type turn struct {
	*session
	r     *series
	shape shape
	own   *job
	// stamps says which kinds of period the turn has.
	stamps struct{ instrumented, bare bool }
	length time.Duration // of a period
	piece  int           // exchanges of a round, over all pairs

	periods  []*period      // those not yet written, the last of which may be going on
	written  []int          // by pair, the first exchange that is not
	lastSent []record.Stamp // by pair, of the exchange before that
	troubled time.Time      // when the reflector last seemed stalled or out of reach
	err      error          // the first that ends the turn
}

// period is a stretch of a turn that is bare, or is not.
type period struct {
	number       int
	instrumented bool
	// stamped is, by pair, the exchanges that every hook was on for. It is nil if a server did not answer.
	stamped []stretch
	end     []int // by pair; nil while the period goes on
	load    record.BitRate
	ended   time.Time
}

const (
	longestPeriod = 5 * time.Second
	// A turn shorter than this would be mostly the switching of hooks, so it is made as two.
	shortestMixedTurn = time.Second
	// quietLimit is how long replies may stay away, while their peer answers otherwise, before they count as lost.
	quietLimit = 3 * time.Second
)

// runSteadily sends count exchanges of a series, or any number if that is 0, by until if that is set.
func (s *session) runSteadily(r *series, count int, until time.Time) (sent int, err error) {
	s.refresh(r)
	if r.set.stale || r.set.broken {
		return 0, nil
	}
	rate := r.Conditions.Rate * float64(r.pairs())
	seconds := math.Inf(1)
	if count > 0 {
		seconds = float64(count) / rate
	}
	if !until.IsZero() {
		// Beginning and ending take some calls, which on a long path take time.
		seconds = min(seconds, max(time.Until(until)-6*s.controlRoundTrip(), time.Until(until)/2, 10*time.Millisecond).Seconds())
	}
	count = min(cmp.Or(count, maxTurn), max(int(math.Round(min(seconds*rate, maxTurn))), r.pairs()))
	instrumented := s.plan.Stamps != record.SourceNone
	bare := !instrumented || !s.plan.NoBareRounds
	if !instrumented || !bare || seconds >= shortestMixedTurn.Seconds() || count < 2*r.pairs() {
		return s.runTurn(r, count, count, until, instrumented, bare)
	}
	if sent, err = s.runTurn(r, count-count/2, count, until, true, false); err != nil || r.set.stale || s.over.Err() != nil {
		return sent, err
	}
	more, err := s.runTurn(r, count/2, count, until, false, true)
	return sent + more, err
}

// runTurn sends count of the stay's exchanges, which are whole.
func (s *session) runTurn(r *series, count, whole int, until time.Time, instrumented, bare bool) (sent int, err error) {
	t := &turn{session: s, r: r, shape: s.shapeOf(r, count, instrumented)}
	t.stamps.instrumented, t.stamps.bare = instrumented, bare
	t.shape.warmup = min(t.shape.warmup, 20) // a lost one costs a timeout
	rate := r.Conditions.Rate * float64(r.pairs())
	takes := time.Duration(min(float64(count)/rate*1e9, float64(maxDuration)))
	t.length = min(max(takes/4, min(takes/2, time.Second)), longestPeriod, time.Duration(0.7*maxPiece/rate*1e9))
	t.length = min(t.length, cmp.Or(s.plan.Every, t.length))
	if instrumented != bare && takes < time.Second {
		t.length = time.Second
	}
	t.piece = min(max(cmp.Or(r.Count, whole)/s.plan.Rounds, int(10*s.controlRoundTrip().Seconds()*rate), r.pairs()), maxPiece/2)

	o := s.order(r, t.shape)
	// The window holds the rows of the longest silence, and of the periods around it.
	wanted := min(float64(o.Tasks[0].Count+1), r.Conditions.Rate*2*(silenceLimit+3*longestPeriod).Seconds())
	o.Window = min(1<<bits.Len(uint(2*wanted)+64), maxWindow>>bits.Len(uint(len(o.Tasks)-1)))
	if t.own, err = s.local.newJob(o); err != nil {
		return 0, err
	}
	for _, b := range t.own.batches {
		b.Timeout = t.shape.timeout
		b.Live.Frugal = s.shortOfCPU()
		b.Live.Gap, b.Live.Poisson, b.Live.Seed = 1e9/r.Conditions.Rate, r.Conditions.Poisson, s.random.Uint64()
		t.written, t.lastSent = append(t.written, b.Warmup), append(t.lastSent, record.Missing)
	}
	clear(s.laterDrops)
	var started []*remote
	if t.err = t.own.prepare(o); t.err == nil {
		started, t.err = s.startRemotes(o, nil)
	}
	if t.err == nil {
		t.run(takes, until)
	}
	_, err = t.own.finish()
	r.set.used = time.Now()
	for _, far := range started {
		_, _ = far.call(s.grace, request{Collect: true}) // its errors came with the rows
	}
	for i, b := range t.own.batches {
		sent += t.written[i] - b.Warmup
	}
	return sent, cmp.Or(t.err, err)
}

func (t *turn) run(takes time.Duration, until time.Time) {
	t.beginPeriod(0, t.stamps.instrumented)
	t.load.Rate()
	defer t.bind(t.own)()
	began := time.Now()
	t.own.begin()
	if !until.IsZero() {
		// A loop that keeps its schedule has ended by then.
		defer time.AfterFunc(max(time.Until(until), takes)+100*time.Millisecond, t.own.sendNoMore).Stop()
	}
	for next := t.length; t.err == nil && t.unwritten == nil; {
		select {
		case <-t.own.done:
		case <-time.After(min(max(next-time.Since(began), 0), 200*time.Millisecond)):
		}
		allSent := t.allSent()
		if t.own.ended() || allSent && t.settled(t.begun(), t.shape.timeout+pace.LastReplyGrace) {
			break
		}
		if elapsed := time.Since(began); elapsed >= next {
			// What is left of the turn may be too short for a period of its own.
			if !allSent && (takes-elapsed > t.length/3 || elapsed > takes+t.length/3) {
				t.switchPeriod()
			}
			next += t.length * (1 + (time.Since(began)-next)/t.length)
		}
		t.listen(began)
		t.writeSettled()
	}
	// Loops that end by themselves wait for no reply any more, as when handshakes are refused.
	underWay := t.shape.timeout
	if t.own.ended() && !t.own.batches[0].Stop.Load() {
		underWay = 0
	}
	t.own.stop()
	t.own.loops.Wait()
	t.r.unheard = t.quiet(began)
	t.writeRest(underWay)
}

// begun returns how many exchanges each pair has sent.
func (t *turn) begun() (counts []int) {
	for i, b := range t.own.batches {
		counts = append(counts, max(int(b.Live.Begun.Load()), t.written[i]))
	}
	return counts
}

func (t *turn) allSent() bool {
	for _, b := range t.own.batches {
		if int(b.Live.Begun.Load()) < b.Count && !b.Live.Last.Load() {
			return false
		}
	}
	return true
}

// quiet returns how long the series has sent without a reply, in this turn and in those before it.
func (t *turn) quiet(began time.Time) time.Duration {
	quiet := t.r.unheard + time.Since(began)
	for _, b := range t.own.batches {
		latest := int(b.Live.Begun.Load()) - 1
		if live.Peek(&b.Live, receivedOf(b), latest) != record.Missing {
			quiet = 0
		} else if heard := b.Live.Heard.Load(); heard != 0 {
			quiet = min(quiet, time.Duration(probe.Now()-record.Stamp(heard)))
		}
	}
	return quiet
}

// listen finds out, when replies stay away, whether the reflector is stalled, and gives up on one that stays silent.
func (t *turn) listen(began time.Time) {
	quiet := t.quiet(began)
	for _, b := range t.own.batches {
		if stopped := b.Live.TakeStopped(); stopped > 0 {
			t.warnStopped(stopped)
			t.troubled, t.r.set.silentSince = time.Now(), time.Now()
		}
	}
	if quiet > 100*time.Millisecond+2*t.r.roundTrip && t.reflector != nil {
		if _, there := t.ask(t.reflector, request{Ping: true}); there {
			t.renewMapping(began)
		}
	}
	if since := t.r.set.silentSince; !since.IsZero() {
		quiet = min(quiet, time.Since(since))
	}
	t.err = cmp.Or(t.err, t.giveUp(quiet-20*t.r.interval()))
}

// ask makes a request that the turn can do without, and reports whether it was carried out.
func (t *turn) ask(far *remote, q request) (response, bool) {
	asked := time.Now()
	answer, err := t.tryCall(far, q)
	if far == t.reflector && (err != nil || q.Ping && time.Since(asked) > 100*time.Millisecond+2*far.roundTrip) {
		t.troubled = time.Now()
	}
	if !errors.Is(err, errUnanswered) {
		t.err = cmp.Or(t.err, err)
	}
	return answer, err == nil
}

// tryCall waits only briefly while the loops run, because their rows must go on being written.
func (t *turn) tryCall(far *remote, q request) (response, error) {
	if !isClosed(t.own.gate) || t.own.ended() {
		return far.call(t.grace, q)
	}
	if far.behind() {
		return response{}, errUnanswered
	}
	ctx, cancel := context.WithTimeout(t.grace, quietLimit+4*far.roundTrip)
	defer cancel()
	return far.call(ctx, q)
}

// onAllHosts does the same on all hosts at once, and reports whether each did.
func (t *turn) onAllHosts(q request, here func() error) bool {
	errs := t.atOnce(func(far *remote) (response, error) { return t.tryCall(far, q) }, here)
	for _, err := range errs {
		if !errors.Is(err, errUnanswered) {
			t.err = cmp.Or(t.err, err)
		}
	}
	return errors.Join(errs...) == nil
}

func (t *turn) beginPeriod(number int, instrumented bool) {
	p := &period{number: number, instrumented: instrumented}
	t.periods = append(t.periods, p)
	attach := t.attachFor(t.r)
	hooked := len(attach.Matches) > 0 || t.plan.Explain
	if !instrumented || hooked && !t.onAllHosts(request{Attach: &attach}, func() error { return t.local.attach(attach) }) {
		return
	}
	watch := watchRequest{Period: number}
	room := min(int(t.r.Conditions.Rate*(2*t.length+quietLimit).Seconds())+100, maxPiece/len(t.own.batches))
	for i, b := range t.own.batches {
		from := int(b.Live.Begun.Load())
		watch.Rows = append(watch.Rows, stretch{from, max(min(from+room, t.own.batches[i].Count), from)})
	}
	if len(t.boxes) > 0 {
		watch.Flows = t.acrossNAT(t.own.flowsOf(watch.Rows))
	}
	if t.onAllHosts(request{Watch: &watch}, func() error { return t.own.watch(watch) }) {
		for i, b := range t.own.batches {
			p.stamped = append(p.stamped, stretch{int(b.Live.Begun.Load()), watch.Rows[i].To})
		}
	}
}

// endPeriod reports whether the hooks are known to be off. An instrumented period lasts until they are.
func (t *turn) endPeriod(detach bool) (bare bool) {
	p := t.periods[len(t.periods)-1]
	for i := range p.stamped {
		// A reply that is still to come may miss a stamp.
		b, to := t.own.batches[i], &p.stamped[i].To
		*to = min(*to, int(b.Live.Begun.Load()))
		for *to > p.stamped[i].From && live.Peek(&b.Live, receivedOf(b), *to-1) == record.Missing {
			*to--
		}
	}
	bare = !p.instrumented
	if p.instrumented && detach {
		bare = t.onAllHosts(request{Detach: true}, func() error { return errors.Join(t.own.unwatch(), t.local.detach()) })
	}
	p.end, p.load, p.ended = t.begun(), t.load.Rate(), time.Now()
	return bare
}

func (t *turn) switchPeriod() {
	p := t.periods[len(t.periods)-1]
	switch bare := t.endPeriod(t.stamps.bare); {
	case !t.stamps.instrumented, p.instrumented && bare:
		t.beginPeriod(p.number+1, false)
	case bare, !t.stamps.bare:
		t.beginPeriod(p.number+1, true)
	default: // a server may still have its hooks on, and has no watch
		t.periods = append(t.periods, &period{number: p.number + 1, instrumented: true})
	}
}

func sentOf(b *probe.Batch) []record.Stamp {
	return b.Columns.At(record.Prober, record.Request, record.UserSend)
}

func receivedOf(b *probe.Batch) []record.Stamp {
	return b.Columns.At(record.Prober, record.Reply, record.UserRecv)
}
