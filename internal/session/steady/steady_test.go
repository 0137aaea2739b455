package steady

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	roundTrip  = time.Millisecond
	attachTime = 30 * time.Millisecond
)

// span is a stretch of time since the simulation began.
type span struct{ from, to time.Duration }

func (s span) holds(t time.Duration) bool { return s.from <= t && t < s.to }

// world is a clock, one timed loop with the real pacer, a path and the hosts, all simulated.
type world struct {
	drops       span                            // probes sent in it are lost
	stall       span                            // replies due in it come at its end
	controlDown span                            // no server answers in it
	proberStop  span                            // the loop does not run in it
	writeTime   time.Duration                   // of a round
	loses       func(row int) bool              // besides
	failWrite   func(Round) error               // may be nil
	onSleep     func(at, lasting time.Duration) // may be nil

	start, now record.Stamp
	batch      *probe.Batch
	pacer      *pace.Pacer
	begun      bool
	done       chan struct{}
	inFlight   []reply // by time

	behind  bool
	hooks   []span // when they were on everywhere
	work    []span // when the hosts were kept busy
	rounds  []written
	rows    []exchange
	stopped time.Duration
}

type reply struct {
	row int
	at  record.Stamp
}

type written struct {
	Round
	at      time.Duration
	partial bool // without the servers' stamps
}

// exchange is a row as it was written.
type exchange struct {
	due, sent, replied time.Duration // the last is 0 for a lost one
	instrumented       bool
	split              bool
	disturbance        Disturbance
}

func (w *world) time() time.Duration { return time.Duration(w.now - w.start) }

func (w *world) Now() record.Stamp { return w.now }

func (w *world) Sleep(d time.Duration, _ <-chan struct{}) {
	if w.onSleep != nil {
		w.onSleep(w.time(), d)
	}
	w.pass(d)
}

// pass lets time go by, in steps of the path's round trip.
func (w *world) pass(d time.Duration) {
	for end := w.now + record.Stamp(d); w.now < end; {
		w.now = min(end, w.now+record.Stamp(roundTrip))
		if w.Running() && !w.proberStop.holds(w.time()) {
			w.iterate()
		}
	}
}

// iterate is the timed loop's work in one step.
func (w *world) iterate() {
	p := w.pacer
	for ; len(w.inFlight) > 0 && w.inFlight[0].at <= w.now; w.inFlight = w.inFlight[1:] {
		p.Reply(w.inFlight[0].row, w.now)
	}
	for w.now >= p.SendAt(w.now) {
		row := p.Send(w.now)
		p.Sent[p.Row(row)] = w.now
		at := w.time() + roundTrip
		if w.stall.holds(at) {
			at = w.stall.to
		}
		if !w.drops.holds(w.time()) && (w.loses == nil || !w.loses(row)) {
			w.inFlight = append(w.inFlight, reply{row, w.start + record.Stamp(at)})
		}
	}
	if p.Answered() || w.batch.Stop.Load() {
		close(w.done)
	}
}

func (w *world) Batches() []*probe.Batch { return []*probe.Batch{w.batch} }
func (w *world) Begin()                  { w.begun = true }
func (w *world) Done() <-chan struct{}   { return w.done }
func (w *world) SendNoMore()             { w.batch.Live.Last.Store(true) }

func (w *world) Running() bool {
	select {
	case <-w.done:
		return false
	default:
		return w.begun
	}
}

func (w *world) Halt() {
	w.batch.Stop.Store(true)
	if w.Running() {
		close(w.done)
	}
}

// call is a request that takes some time, and is waited for as briefly as the prober does.
func (w *world) call(takes time.Duration) error {
	if w.Behind() {
		return wire.ErrUnanswered
	}
	if w.controlDown.holds(w.time()) {
		w.pass(min(w.controlDown.to-w.time(), 3*time.Second))
		w.behind = w.controlDown.holds(w.time())
		if w.behind {
			return wire.ErrUnanswered
		}
	}
	w.work = append(w.work, span{w.time(), w.time() + takes})
	w.pass(takes)
	return nil
}

func (w *world) Behind() bool                        { return w.behind && w.controlDown.holds(w.time()) }
func (w *world) Ping() error                         { return w.call(roundTrip) }
func (w *world) LoadRate() record.BitRate            { return 0 }
func (w *world) ProberStopped(stopped time.Duration) { w.stopped += stopped }

func (w *world) HooksOn(_ int, rows func() []record.Rows) error {
	if err := w.call(attachTime); err != nil {
		return err
	}
	rows()
	if n := len(w.hooks); n == 0 || w.hooks[n-1].to <= w.time() {
		w.hooks = append(w.hooks, span{w.time(), 1 << 62})
	}
	return w.call(roundTrip)
}

func (w *world) HooksOff() error {
	err := w.call(0)
	if n := len(w.hooks); err == nil && n > 0 {
		w.hooks[n-1].to = min(w.hooks[n-1].to, w.time())
		w.work = append(w.work, span{w.time(), w.time() + attachTime})
		w.pass(attachTime)
	}
	return err
}

func (w *world) Write(round Round) error {
	err := w.call(max(roundTrip, w.writeTime))
	if err != nil && round.CanWait {
		return err
	}
	w.rounds = append(w.rounds, written{round, w.time(), err != nil})
	p, due := newPair(w.batch), w.batch.Columns.At(record.Prober, record.Request, record.Due)
	for row := round.Rows[0].From; row < round.Rows[0].To; row++ {
		e := exchange{
			due: time.Duration(due[w.pacer.Row(row)] - w.start), sent: time.Duration(p.sentAt(row) - w.start),
			instrumented: round.Instrumented, disturbance: round.Disturbance,
		}
		if p.answered(row) {
			e.replied = time.Duration(p.repliedAt(row) - w.start)
			e.split = err == nil && round.Stamped != nil && round.Stamped[0].From <= row && row < round.Stamped[0].To
		}
		w.rows = append(w.rows, e)
	}
	if err == nil && w.failWrite != nil {
		err = w.failWrite(round)
	}
	return err
}

// configFor is that of a run with a duration.
func configFor(rate float64, length time.Duration) Config {
	return Config{
		Rate: rate, Length: length, Deadline: length + 100*time.Millisecond, Instrumented: true, Bare: true,
		Period: PeriodFor(length, rate, 0), RoundSize: max(int(rate*length.Seconds())/20, 1), ServerWait: wire.SilenceLimit,
		RoundTrip: roundTrip, ControlRoundTrip: roundTrip, Timeout: 20 * time.Millisecond, Patience: wire.SilenceLimit,
		UnderWay: 20 * time.Millisecond,
	}
}

// run also checks what holds for every batch: each row is written once and in order, on an unbroken schedule,
// and is called bare or split only if it was.
func (w *world) run(t *testing.T, c Config) (Outcome, error) {
	t.Helper()
	count := int(c.Rate * c.Length.Seconds())
	// The pacer reads the real clock once, and sends nothing before that time.
	w.start, w.done = probe.Now()+record.Stamp(time.Second), make(chan struct{})
	w.now, w.batch = w.start, &probe.Batch{Role: record.Prober, Timeout: c.Timeout, Schedule: probe.Schedule{Count: count}}
	w.batch.Live.MakeRing(WindowFor(count, c.Rate, 1))
	w.batch.Live.Gap = 1e9 / c.Rate
	w.pacer = pace.New(w.batch, c.Reliable)

	outcome, err := Run(c, w, w, w)
	if outcome.Written != len(w.rows) {
		t.Fatalf("%d rows were written, and the outcome says %d", len(w.rows), outcome.Written)
	}
	for i, e := range w.rows {
		if gap := e.due - w.rows[max(i-1, 0)].due; i > 0 && (gap-time.Duration(w.batch.Live.Gap)).Abs() > 1 {
			t.Fatalf("row %d was due %v after the one before", i, gap)
		}
		hooked := slices.IndexFunc(w.hooks, func(s span) bool { return s.from < e.sent && e.sent < s.to })
		if !e.instrumented && hooked >= 0 {
			t.Fatalf("row %d is called bare, but was sent at %v with the hooks on in %v", i, e.sent, w.hooks)
		}
		if e.split && (hooked < 0 || e.replied > w.hooks[hooked].to) {
			t.Fatalf("row %d, %+v, is called split, but the hooks were on in %v", i, e, w.hooks)
		}
	}
	return outcome, err
}

func (w *world) mustRun(t *testing.T, c Config) Outcome {
	t.Helper()
	outcome, err := w.run(t, c)
	if err != nil {
		t.Fatal(err)
	}
	return outcome
}

func (w *world) count(which func(exchange) bool) (n int) {
	for _, e := range w.rows {
		if which(e) {
			n++
		}
	}
	return n
}

func lost(e exchange) bool { return e.replied == 0 }

// splitShare is that of the answered exchanges in instrumented rounds.
func (w *world) splitShare() float64 {
	split := w.count(func(e exchange) bool { return e.split })
	return float64(split) / float64(w.count(func(e exchange) bool { return e.instrumented && !lost(e) }))
}

func (w *world) longest() (longest time.Duration) {
	for _, e := range w.rows {
		longest = max(longest, e.replied-e.due)
	}
	return longest
}

func wantBetween[T int | float64 | time.Duration](t *testing.T, what string, got, least, most T) {
	t.Helper()
	if within := got >= least && got <= most; !within {
		t.Errorf("%s: %v, want from %v to %v", what, got, least, most)
	}
}

func TestAHealthyPathIsHalfBareAndTheRestSplit(t *testing.T) {
	for _, length := range []time.Duration{2 * time.Second, 8 * time.Second, 10 * time.Minute} {
		w := &world{}
		w.mustRun(t, configFor(100, length))
		count := int(100 * length.Seconds())
		wantBetween(t, "rows", len(w.rows), count, count)
		wantBetween(t, "lost", w.count(lost), 0, 0)
		wantBetween(t, "bare", w.count(func(e exchange) bool { return !e.instrumented }), count*45/100, count*55/100)
		wantBetween(t, "the split share", w.splitShare(), 0.96, 1)
		for _, round := range w.rounds {
			first := w.rows[round.Rows[0].From]
			wantBetween(t, "a round's wait to be written", round.at-first.sent, 0, longestPeriod+time.Second)
		}
	}
}

func TestABatchOfOneKindHasNoOther(t *testing.T) {
	for _, instrumented := range []bool{false, true} {
		w, c := &world{}, configFor(100, 20*time.Second)
		c.Instrumented, c.Bare = instrumented, !instrumented
		w.mustRun(t, c)
		wantBetween(t, "rows of that kind", w.count(func(e exchange) bool { return e.instrumented == instrumented }),
			2000, 2000)
	}
}

func TestDroppedProbesAreLostAndAreWrittenMeanwhile(t *testing.T) {
	w := &world{drops: span{10 * time.Second, 50 * time.Second}}
	w.mustRun(t, configFor(100, time.Minute))
	wantBetween(t, "lost", w.count(lost), 3999, 4001)
	for _, round := range w.rounds {
		last := w.rows[round.Rows[0].To-1]
		wantBetween(t, "a round's wait to be written", round.at-last.sent, 0, longestPeriod+2*quietLimit+time.Second)
	}
}

// Wherever it falls among the periods, a stall is latency, and what the hooks were on for stays split.
func TestAStallLosesNeitherRepliesNorStamps(t *testing.T) {
	for _, reliable := range []bool{false, true} {
		for from := 100 * time.Millisecond; from < 5*time.Second; from += 170 * time.Millisecond {
			stall := span{from, from + 3200*time.Millisecond}
			// The control channel takes longer to recover than the path.
			w := &world{stall: stall, controlDown: span{stall.from, stall.to + 700*time.Millisecond}}
			c := configFor(2000, 10*time.Second)
			c.Reliable = reliable
			w.mustRun(t, c)
			wantBetween(t, "lost", w.count(lost), 0, 0)
			wantBetween(t, "the longest round trip", w.longest(), 3195*time.Millisecond, 3205*time.Millisecond)
			// Only exchanges after the outage began may lack stamps, and none once the server answers again.
			unsplit := w.count(func(e exchange) bool {
				return e.instrumented && !e.split && (e.sent < stall.from || e.sent > w.controlDown.to+2*tick)
			})
			wantBetween(t, "unsplit outside the outage", unsplit, 0, int(3*c.Rate*attachTime.Seconds())+10)
			if slices.ContainsFunc(w.rounds, func(r written) bool { return r.partial && r.Stamped != nil }) {
				t.Errorf("with a stall from %v, a round was written without the server's stamps", from)
			}
		}
	}
}

func TestALongOutageOfEverythingKeepsTheRate(t *testing.T) {
	outage := span{7 * time.Second, 5 * time.Minute}
	w := &world{drops: outage, controlDown: outage}
	w.mustRun(t, configFor(1000, 6*time.Minute))
	wantBetween(t, "rows", len(w.rows), 360_000, 360_000)
	wantBetween(t, "lost", w.count(lost), 292_998, 293_002)
	wantBetween(t, "late sends", w.count(func(e exchange) bool { return e.sent-e.due > roundTrip }), 0, 0)
	after := w.count(func(e exchange) bool { return e.split && e.sent > outage.to })
	wantBetween(t, "split after the outage", after, 25_000, 35_000)
}

func TestRandomLossAndOutagesBreakNoRule(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	somewhere := func() span {
		from := time.Duration(random.Int64N(int64(40 * time.Second)))
		return span{from, from + time.Duration(random.Int64N(int64(12*time.Second)))}
	}
	for range 60 {
		w, share := &world{drops: somewhere(), controlDown: somewhere()}, random.Float64()/2
		dropped := 0
		w.loses = func(int) bool {
			loses := random.Float64() < share
			if loses {
				dropped++
			}
			return loses
		}
		w.mustRun(t, configFor(50, time.Minute))
		dropped += w.count(func(e exchange) bool { return w.drops.holds(e.sent) })
		wantBetween(t, "rows", len(w.rows), 3000, 3000)
		wantBetween(t, "lost", w.count(lost), dropped, dropped)
	}
}

func TestSilenceEndsABatch(t *testing.T) {
	forever := span{5 * time.Second, time.Hour}
	t.Run("without a duration it gives up", func(t *testing.T) {
		w, c := &world{drops: forever}, configFor(100, 10*time.Minute)
		c.GiveUpAfter, c.SilenceBefore = wire.SilenceLimit, time.Minute // which the first replies make void
		outcome := w.mustRun(t, c)
		if outcome.Ending != GaveUp {
			t.Errorf("it ended with %v", outcome.Ending)
		}
		wantBetween(t, "the silence", outcome.Silence, 30*time.Second, 31*time.Second)
	})
	t.Run("an earlier batch's silence counts", func(t *testing.T) {
		w, c := &world{drops: span{0, time.Hour}}, configFor(100, 10*time.Minute)
		c.GiveUpAfter, c.SilenceBefore = wire.SilenceLimit, 20*time.Second
		w.mustRun(t, c)
		wantBetween(t, "the end", w.time(), 10*time.Second, 11*time.Second)
	})
	t.Run("a flow is opened anew only when the reflector is back", func(t *testing.T) {
		w, c := &world{drops: forever, controlDown: span{forever.from, 70 * time.Second}}, configFor(100, 10*time.Minute)
		c.Reliable, c.ReopenAfter = true, wire.SilenceLimit
		if outcome := w.mustRun(t, c); outcome.Ending != Reopen {
			t.Errorf("it ended with %v", outcome.Ending)
		}
		wantBetween(t, "the end", w.time(), 70*time.Second, 71*time.Second)
	})
	t.Run("a stream that is stuck keeps others waiting only for its patience", func(t *testing.T) {
		w, c := &world{drops: forever}, configFor(100, 10*time.Second)
		c.Reliable, c.Patience = true, 4*time.Second
		w.mustRun(t, c)
		wantBetween(t, "the end", w.time(), 10*time.Second, 11*time.Second)
		wantBetween(t, "lost", w.count(lost), 495, 505)
	})
}

func TestAStoppedProberIsNoSilentPeer(t *testing.T) {
	w, c := &world{proberStop: span{2 * time.Second, 42 * time.Second}}, configFor(100, time.Minute)
	c.GiveUpAfter = wire.SilenceLimit
	w.onSleep = func(at, _ time.Duration) { // the driver is stopped with it
		if w.proberStop.holds(at + tick) {
			w.pass(w.proberStop.to - at)
		}
	}
	if outcome := w.mustRun(t, c); outcome.Ending != Finished {
		t.Errorf("it ended with %v", outcome.Ending)
	}
	wantBetween(t, "lost", w.count(lost), 0, 0)
	wantBetween(t, "the stop", w.stopped, 40*time.Second, 40*time.Second+tick)
}

func TestAReplyThatAwaitsAStoppedProberIsNotLost(t *testing.T) {
	// The stop begins just after the last send, and the driver goes on a moment before the loop does.
	const resumed = 50 * time.Second
	undisturbed, c := &world{}, configFor(100, 2*time.Second)
	undisturbed.mustRun(t, c)
	w := &world{proberStop: span{undisturbed.rows[199].sent + roundTrip/2, resumed + overdue/2}}
	w.onSleep = func(at, lasting time.Duration) {
		if at < resumed && w.proberStop.holds(at+lasting) {
			w.pass(resumed - lasting - at)
		}
	}
	w.mustRun(t, c)
	wantBetween(t, "answered", len(w.rows)-w.count(lost), 200, 200)
}

func TestExchangesUnderWayAtAStopAreLeftOut(t *testing.T) {
	w, c := &world{stall: span{2990 * time.Millisecond, time.Hour}}, configFor(1000, time.Minute)
	c.UnderWay = time.Second
	w.onSleep = func(at, _ time.Duration) { w.batch.Stop.Store(at >= 3*time.Second) }
	w.mustRun(t, c)
	wantBetween(t, "lost", w.count(lost), 0, 0)
	wantBetween(t, "rows", len(w.rows), 2900, 2990)
}

func TestAnErrorEndsTheBatchAndKeepsItsRows(t *testing.T) {
	broken := errors.New("the reflector's loop failed")
	w := &world{failWrite: func(Round) error { return broken }}
	if _, err := w.run(t, configFor(100, time.Minute)); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	wantBetween(t, "rows", len(w.rows), w.pacer.Next-1, w.pacer.Next)
	wantBetween(t, "the end", w.time(), longestPeriod, longestPeriod+time.Second)
}
