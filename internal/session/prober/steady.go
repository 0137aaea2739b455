package prober

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/steady"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// steadySpec is how one steady batch of a series is run.
type steadySpec struct {
	count              int       // over all pairs
	roundSize          int       // likewise
	until              time.Time // when its slot ends; zero if it has no end
	instrumented, bare bool      // the kinds of period that it has
}

// planSteady returns the batches that fill a slot: at most count exchanges, by until if that is set.
func (b *batcher) planSteady(s *series, count int, until time.Time) []steadySpec {
	rate, control := s.Conditions.Rate*float64(s.pairs()), b.hosts.controlRoundTrip()
	count = min(count, wire.MaxSteady)
	if !until.IsZero() {
		// Beginning and ending take some calls, which on a long path take time.
		left := max(time.Until(until)-6*control, time.Until(until)/2, 10*time.Millisecond)
		count = min(count, max(int(math.Round(left.Seconds()*rate)), s.pairs()))
	}
	// Collecting a round takes a round trip, so on a long path one holds the exchanges of at least ten.
	size := max(cmp.Or(s.Count, count)/b.plan.Rounds, int(10*control.Seconds()*rate), s.pairs())
	spec := steadySpec{count: count, roundSize: min(size, wire.MaxRows/2), until: until}
	spec.instrumented = b.plan.Stamps != record.SourceNone
	spec.bare = !spec.instrumented || !b.plan.NoBareRounds
	if !spec.instrumented || !spec.bare || float64(count) >= rate || count < 2*s.pairs() {
		return b.halveForSampling(s, []steadySpec{spec})
	}
	// It takes under a second, much of which would go on switching hooks. So each kind gets a batch of its own.
	instrumented, bare := spec, spec
	instrumented.count, instrumented.bare = count-count/2, false
	bare.count, bare.instrumented = count/2, false
	return b.halveForSampling(s, []steadySpec{instrumented, bare})
}

// steadyBatch is a steady batch that is running. It implements steady.Hosts.
type steadyBatch struct {
	*running
	boxes    boxCheck
	lastSent []record.Stamp // by pair, of the latest exchange that is written
	lastDue  record.Stamp   // when the latest written exchange was due, over all pairs
	period   time.Duration
	sampled  []int // the numbers of the periods that --stages samples
}

// runSteady runs a steady batch, and writes its rounds. It also returns when the latest of its exchanges was due.
func (b *batcher) runSteady(s *series, spec steadySpec, boxes boxCheck) (steady.Outcome, record.Stamp, error) {
	depth := wire.RoundTripOnly
	if spec.instrumented {
		depth = depthOf(s)
	}
	usual := b.specFor(s, spec.count, depth)
	usual.warmup = min(usual.warmup, 20) // a lost one costs a timeout
	request := b.startRequest(s, usual)
	request.Window = steady.WindowFor(request.Pairs[0].Count, s.Conditions.Rate, len(request.Pairs))
	request.Gap, request.Taken = s.interval(), b.hosts.takenFor(b.hosts.local.Host)
	r, err := b.start(s, request, func(loop *probe.Batch) {
		loop.Timeout = usual.timeout
		loop.Live.Gap, loop.Live.Poisson, loop.Live.Seed = 1e9/s.Conditions.Rate, s.Conditions.Poisson, b.random.Uint64()
		loop.Live.Frugal = host.StopsSpinning(b.hosts.local.CPUQuota, b.plan.threads())
	})
	if err != nil {
		return steady.Outcome{}, record.Missing, err
	}
	hosts := &steadyBatch{running: r, boxes: boxes, lastSent: make([]record.Stamp, len(request.Pairs))}
	unbind := b.deadline.bind(r.job)
	config := b.steadyConfig(s, spec, usual)
	hosts.period = config.Period
	outcome, err := steady.Run(config, steady.RealClock{}, r.job, hosts)
	unbind()

	s.set.used, s.silence = time.Now(), outcome.Silence
	for _, loop := range r.job.Batches() {
		if s.connected() && leftUnderWay(loop, int(loop.Live.Begun.Load())) || outcome.Ending == steady.Reopen {
			s.set.state = stale
		}
	}
	// A server's errors came with its rows.
	return outcome, hosts.lastDue, cmp.Or(err, r.job.Err(), r.end())
}

func (b *batcher) steadyConfig(s *series, spec steadySpec, usual batchSpec) steady.Config {
	rate := s.Conditions.Rate * float64(s.pairs())
	c := steady.Config{
		Rate: s.Conditions.Rate, Length: time.Duration(min(float64(spec.count)/rate*1e9, float64(wire.MaxDuration))),
		Instrumented: spec.instrumented, Bare: spec.bare, RoundSize: spec.roundSize, ServerWait: wire.SilenceLimit,
		Reliable: s.reliable(), RoundTrip: s.roundTrip, ControlRoundTrip: b.hosts.controlRoundTrip(),
		Timeout: usual.timeout, UnderWay: usual.underWay,
		Patience: usual.patience, SilenceBefore: s.silence, GiveUpAfter: b.patience.Layer,
		NoSpareCPU: !b.hosts.haveSpareCPUs(),
	}
	c.Period = steady.PeriodFor(c.Length, rate, b.plan.Every)
	if len(b.hosts.samplers) > 0 { // it needs twice the periods
		c.Period = steady.PeriodFor(c.Length/2, rate, b.plan.Every)
	}
	if spec.instrumented != spec.bare && c.Length < time.Second {
		c.Period = time.Second // it has nothing to switch, and nothing to write early
	}
	if !spec.until.IsZero() {
		c.Deadline = max(time.Until(spec.until), c.Length) + 100*time.Millisecond
	}
	if b.plan.Every > 0 { // the user is watching the rounds come in
		c.ServerWait = min(c.ServerWait, max(b.plan.Every, 5*time.Second))
	}
	switch {
	case s.set.behindNAT():
		c.ReopenAfter = natMemory
	case s.reliable() && b.patience.outlastsOutages():
		// Its replies count as lost by then, and it may wait minutes more before it sends again.
		c.ReopenAfter = wire.SilenceLimit
	}
	return c
}

// call waits only briefly for a server while the loops run, because their rows must go on being written.
func (b *steadyBatch) call(server *wire.Client, request wire.Request) (wire.Response, error) {
	const briefly = 3 * time.Second
	request.Lending = b.lending
	if !b.job.Running() {
		return server.Call(b.deadline.servers, request)
	}
	if server.Behind() {
		return wire.Response{}, wire.ErrUnanswered
	}
	ctx, cancel := context.WithTimeout(b.deadline.servers, briefly+4*server.RoundTrip)
	defer cancel()
	return server.Call(ctx, request)
}

func (b *steadyBatch) HooksOn(period int, rows func() []record.Rows) error {
	return b.aside(func() error { return b.hooksOn(period, rows) })
}

func (b *steadyBatch) hooksOn(period int, rows func() []record.Rows) error {
	if _, err := b.hosts.attach(b.call, hooksFor(b.series), b.plan.Explain); err != nil {
		return err
	}
	watch := wire.Watch{Period: period, Rows: rows(), Sample: b.samplePeriod(period)}
	watch.Flows = b.hosts.forBoxes(b.job, watch.Rows)
	_, err := b.hosts.everywhere(b.call, wire.Request{Watch: &watch}, func() error { return b.job.Watch(watch) })
	return err
}

func (b *steadyBatch) HooksOff() error { return b.aside(b.hooksOff) }

func (b *steadyBatch) hooksOff() error {
	_, err := b.hosts.everywhere(b.call, wire.Request{Detach: true}, func() error {
		return errors.Join(b.job.Unwatch(), b.hosts.local.Detach())
	})
	return err
}

func (b *steadyBatch) Ping() (err error) {
	if b.hosts.reflector != nil {
		_, err = b.call(b.hosts.reflector, wire.Request{Ping: true})
	}
	return err
}

func (b *steadyBatch) Behind() bool { return slices.ContainsFunc(b.started, (*wire.Client).Behind) }

func (b *steadyBatch) LoadRate() record.BitRate { return b.load.running.Rate() }

func (b *steadyBatch) ProberStopped(stopped time.Duration) { b.warnStopped(stopped) }

func (b *steadyBatch) Write(round steady.Round) error {
	if b.out.err != nil {
		return b.out.err
	}
	s := b.series
	request := wire.Collect{Period: round.Period, Rows: round.Rows, Stamped: round.Stamped != nil}
	if b.job.Running() {
		// The stamps come back no faster than the probes go, so that they build no queue that the probes would not.
		const slowest, framing = 64 << 10, 64
		request.Pace = max(slowest, int(s.Conditions.Rate*float64(s.pairs())*float64(s.Size+s.Headers+framing)))
	}
	all, farErr := b.collectFar(b.call, request)
	if round.CanWait && errors.Is(farErr, wire.ErrUnanswered) {
		return farErr
	}
	return b.aside(func() error { return b.writeRound(round, request, all, farErr) })
}

// writeRound joins this host's rows to those of the servers, and writes them.
func (b *steadyBatch) writeRound(round steady.Round, request wire.Collect, all results, farErr error) error {
	batch, err := b.collectOwn(request, all)
	if batch.Sent == 0 {
		return cmp.Or(err, farErr)
	}
	// Stamps that a server did not deliver are missing, and must lower the share that is split.
	if round.Stamped != nil && farErr == nil {
		clearPartialStamps(&batch, round)
		b.boxes.add(b.series, batch)
		b.boxes.warn(&b.out.next)
		if err := checkSYNsLeft(batch, all); err != nil {
			return err
		}
	}
	batch.Load, batch.Sampled = round.Load, slices.Contains(b.sampled, round.Period)
	markDisturbance(&batch, round.Disturbance)
	b.setTimes(&batch, all[record.Prober].Pairs)
	return cmp.Or(b.write(record.Round{Instrumented: round.Instrumented, Batches: []record.Batch{batch}}), err, farErr)
}

// markDisturbance sets a batch aside that rawlat's own work may have slowed, unless it also holds a stall.
func markDisturbance(batch *record.Batch, disturbance steady.Disturbance) {
	if disturbance == steady.Calm || batch.Sampled {
		return
	}
	due, stalled := batch.Columns.At(record.Prober, record.Request, record.Due), false
	for row, reply := range repliesOf(batch.Columns) {
		stalled = stalled || reply != record.Missing && time.Duration(reply-due[row]) > record.Stall
	}
	switch {
	case stalled:
	case disturbance == steady.Disturbed:
		batch.Disturbed = true
	case disturbance == steady.Restless:
		batch.Notef(notice.NoSpareCore, "With no core to spare, collecting the stamps delayed some probes, "+
			"and took too much of the time for those to be set aside.")
	}
}

// clearPartialStamps clears all but the round trip of each exchange that only some hooks were on for, and counts it
// as Switching.
func clearPartialStamps(batch *record.Batch, round steady.Round) {
	replies, row := repliesOf(batch.Columns), 0
	for pair, rows := range round.Rows {
		stamped := round.Stamped[pair]
		for exchange := rows.From; exchange < rows.To; exchange, row = exchange+1, row+1 {
			if replies[row] == record.Missing || stamped.From <= exchange && exchange < stamped.To {
				continue
			}
			batch.Switching++
			for _, column := range batch.Columns {
				if !local.TimesRoundTrip(column.Place) {
					column.Stamps[row] = record.Missing
				}
			}
		}
	}
}

// setTimes sets when a round began, and how long it took from the last send of the round before.
func (b *steadyBatch) setTimes(batch *record.Batch, pairs []wire.PairResult) {
	first := record.Stamp(math.MaxInt64)
	for i, pair := range pairs {
		sends, due := sendsOf(pair.Own), pair.Own.At(record.Prober, record.Request, record.Due)
		if len(sends) == 0 {
			continue
		}
		before := cmp.Or(b.lastSent[i], sends[0]-record.Stamp(b.series.interval()))
		first, b.lastDue, b.lastSent[i] = min(first, due[0]), max(b.lastDue, due[len(due)-1]), sends[len(sends)-1]
		batch.Elapsed += time.Duration(b.lastSent[i]-before) / time.Duration(len(pairs))
	}
	batch.Offset = b.out.offset(first)
}
