package prober

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// batcher runs batches on all hosts, one at a time.
type batcher struct {
	plan     *Plan
	patience Patience
	deadline deadline
	hosts    *hosts
	load     load
	out      *output
	random   *rand.Rand // seeded from the header
}

// batchSpec is how one batch of a series is run.
type batchSpec struct {
	count   int // over all pairs, without warm-up
	warmup  int // for each pair
	depth   wire.Depth
	timeout time.Duration // for one reply
	// underWay is how long an exchange must have waited to count as lost if the run ends. It is at most the timeout.
	underWay time.Duration
	patience time.Duration // for any
	limit    time.Duration // on its sending; 0 is none
	sampled  bool          // the hosts sample their kernels meanwhile
}

// depthOf returns that of a series' instrumented batches. The kernel cannot stamp a message of several packets.
func depthOf(s *series) wire.Depth {
	if s.onePacket() {
		return wire.EveryPoint
	}
	return wire.UserPoints
}

// specFor follows the path as the series has lately found it.
func (b *batcher) specFor(s *series, count int, depth wire.Depth) batchSpec {
	const warmupTime, shortestTimeout = 5 * time.Millisecond, 20 * time.Millisecond
	// A SYN is sent again after 1, 3 and 7 seconds, and like TCP's other retransmissions that is latency.
	const handshakeTimeout = 7500 * time.Millisecond
	spec := batchSpec{count: count, depth: depth}
	spec.timeout = min(max(10*s.roundTrip, shortestTimeout), maxTimeout)
	spec.underWay = cmp.Or(b.plan.Timeout, spec.timeout)
	if s.Answerer == record.ByKernel {
		spec.timeout = max(spec.timeout, handshakeTimeout)
	}
	spec.timeout = cmp.Or(b.plan.Timeout, spec.timeout)

	// Somebody else's server is spared a warm-up, and a long path gains nothing by one.
	if b.hosts.reflector != nil && (s.roundTrip <= warmupTime || !s.onePacket()) {
		each := max(s.roundTrip+s.Conditions.Pause, s.spent) + 1
		spec.warmup = min(max(int(warmupTime/each), 1), max(count, 20), wire.MaxWarmup)
	}
	// That is enough for a few timeouts in a row, and for the longest gap of a slow schedule.
	spec.patience = 4*time.Second + 4*min(spec.timeout, time.Second+10*s.roundTrip) + 20*s.interval()
	if s.reliable() {
		spec.patience = max(spec.patience, b.patience.Stream)
	}
	return spec
}

// startRequest describes a batch to every host, and takes its sequence numbers from the flow set.
func (b *batcher) startRequest(s *series, spec batchSpec) wire.Start {
	set, start := s.set, wire.Start{Depth: spec.depth}
	pairs := min(s.pairs(), spec.count)
	for i, id := range set.flows[:pairs] {
		start.Pairs = append(start.Pairs, wire.Pair{
			Flow: id, Rotation: set.rotation.draw(b.random, spec.count, spec.warmup),
			Schedule: probe.Schedule{
				Size: s.Size, Wait: s.Conditions.Wait, First: set.sequence,
				Count: spec.warmup + share(spec.count, pairs, i), Warmup: spec.warmup,
				Patience: min(spec.patience, wire.MaxPatience/2), Delay: b.plan.Delay,
			},
		})
	}
	set.sequence += uint32(spec.warmup + spec.count)
	return start
}

// running is a batch that has been started.
type running struct {
	*batcher
	series  *series
	job     *local.Job
	started []*wire.Client // the reflector first
	drops   laterDrops
	lending bool // the first loop lends its CPU to the work that is going on
}

// start sets a batch up on every host, and leaves this host's loops waiting to begin. pace fills in how each is paced.
// Unless it fails, the batch must be ended by a last collect, and its job closed.
func (b *batcher) start(s *series, request wire.Start, pace func(*probe.Batch)) (*running, error) {
	job, err := b.hosts.local.NewJob(request)
	if err != nil {
		return nil, err
	}
	for _, batch := range job.Batches() {
		pace(batch)
	}
	r := &running{batcher: b, series: s, job: job, drops: laterDrops{}}
	if err = job.Prepare(); err == nil {
		r.started, err = b.hosts.start(b.deadline.servers, request, job)
	}
	if err != nil {
		_ = r.end()
		return nil, err
	}
	return r, nil
}

// end ends the batch on every host without collecting anything.
func (r *running) end() error {
	err := r.job.Close()
	for _, server := range r.started {
		_, _ = server.Call(r.deadline.servers, wire.Request{Collect: &wire.Collect{Last: true}})
	}
	return err
}

// collectFar asks the servers for some rows. One that fails may still have a result.
func (r *running) collectFar(call caller, request wire.Collect) (results, error) {
	all, errs := results{}, []error(nil)
	for _, server := range r.started {
		// A box has nothing to say of a bare round, or of a layer that does not cross it.
		wanted := server == r.hosts.reflector || request.Stamped && r.series.set.crosses(server)
		if !wanted && !request.Last {
			continue
		}
		var answer wire.Response
		ask := func() (err error) {
			answer, err = call(server, wire.Request{Collect: &request})
			return err
		}
		if server != r.hosts.reflector && server.Host.BootID == r.hosts.local.BootID {
			errs = append(errs, r.aside(ask)) // such a box has no loop of its own to borrow a CPU from
		} else {
			errs = append(errs, ask())
		}
		errs = append(errs, r.aside(func() error {
			result, err := server.Result(answer)
			if wanted && result != nil {
				all[server.Role()] = result
			}
			return err
		}))
	}
	return all, joinErrors(errs)
}

// aside keeps work from holding up the loops of a steady batch.
func (r *running) aside(work func() error) (err error) {
	r.job.Aside(false, func(lending bool) {
		r.lending = lending
		err = work()
		r.lending = false
	})
	return err
}

// collectOwn adds this host's rows to those of the servers, and joins them all into a batch of the result.
func (r *running) collectOwn(request wire.Collect, all results) (batch record.Batch, err error) {
	all[record.Prober], err = r.job.Collect(request)
	if all[record.Prober] == nil {
		return batch, err
	}
	if r.series.Transport == record.OverTCP {
		for i := range all[record.Prober].Pairs {
			r.explainLosses(&all[record.Prober].Pairs[i])
		}
	}
	batch.Series = r.series.ID
	if err := join(&batch, all); err != nil {
		return record.Batch{}, err
	}
	setHooks(&batch, &r.out.header, r.series, all)
	r.drops.addActivity(&batch, &r.out.header, all)
	if request.Stamped {
		r.hosts.addSamples(&batch, r.series, all, request.Period)
	}
	r.series.set.rotation.note(&batch, r.job.Batches()[0].Live.Rotation.From(request.Rows[0].From))
	return batch, err
}

// explainLosses gives a stream's lost exchanges the error that ended its loop or that keeps this host from sending.
func (r *running) explainLosses(pair *wire.PairResult) {
	replies := repliesOf(pair.Own)
	if !slices.Contains(replies, record.Missing) {
		return
	}
	if errno := r.hosts.streamError(r.job.Err()); errno != 0 {
		pair.Errnos = slices.Repeat([]syscall.Errno{errno}, len(replies))
	}
}

// leftUnderWay reports whether a loop that has ended may still get a reply, which its next batch would take for
// garbage. On one flow replies come in order, so only the latest can be owed.
func leftUnderWay(b *probe.Batch, sent int) bool {
	replies := repliesOf(b.Columns)
	from := sent - 1
	if b.Live.Rotation.Order != nil {
		from = sent - len(replies)
	}
	return replies != nil && slices.Contains(live.Copy(&b.Live, replies, max(from, 0), sent), record.Missing)
}

// write hands on a round, with what has gone wrong beside the probes since the last.
func (b *batcher) write(round record.Round) error {
	b.warnOfControl()
	if b.load.running.Restarted() {
		b.out.next.Warn(notice.Reopened, "a stream of the load lost its connection, and was started again")
	}
	return b.out.write(round)
}

func (b *batcher) warnOfControl() {
	for _, server := range b.hosts.servers() {
		for _, sentence := range server.Silences() {
			b.out.next.Warn(notice.ControlSilent, sentence)
		}
	}
}

// warnStopped says that this host's loops did not run for a time, if that is not 0.
func (b *batcher) warnStopped(stopped time.Duration) {
	if stopped > 0 {
		b.out.next.Warnf(notice.Stopped, "the prober was stopped, or kept off the CPU, for %s until %s; "+
			"the round trips of that time include it", units.Time(stopped), timeOfDay())
	}
}

// measure runs a batch that is not steady. What was measured comes back even with an error.
func (b *batcher) measure(s *series, spec batchSpec) (record.Batch, error) {
	request := b.startRequest(s, spec)
	if spec.depth != wire.RoundTripOnly {
		request.Watch = &wire.Watch{}
		for _, pair := range request.Pairs {
			request.Watch.Rows = append(request.Watch.Rows, record.Rows{To: pair.Count})
		}
	}
	if spec.sampled {
		// Sampling slows the exchanges, by less than half.
		request.Watch.Sample = b.hosts.sampleOrders(s, 2*max(s.spent, s.interval())*time.Duration(request.Pairs[0].Count))
	}
	r, err := b.start(s, request, func(loop *probe.Batch) {
		loop.Timeout, loop.Pause = spec.timeout, s.Conditions.Pause
		loop.Due = dueTimes(s.Conditions, loop.Count-loop.Warmup, b.random)
	})
	if err != nil {
		return record.Batch{}, err
	}
	b.load.running.Rate()
	began := probe.Now()
	r.attend(spec.limit)
	took, load := time.Duration(probe.Now()-began), b.load.running.Rate()

	rows, stuck := r.rowsMade(spec.underWay, took)
	collect := wire.Collect{Rows: rows, Stamped: request.Watch != nil, Last: true}
	// The reflector is stopped before this host does any more work, which it would spin beside.
	all, farErr := r.collectFar(b.hosts.callWithin(b.deadline.servers), collect)
	batch, err := r.collectOwn(collect, all)
	err = cmp.Or(nearestCause(r.job.Err(), farErr, batch), err, r.job.Close())
	if err == nil {
		err = checkSYNsLeft(batch, all)
	}
	if err == nil && stuck && batch.Sent == 0 {
		err = probe.ErrSilent
	}
	if code := notice.Of(err); batch.Sent == 0 || code == notice.NeverLeft || code == notice.OtherAnswerer {
		return record.Batch{}, err // those round trips are of another path
	}
	batch.Offset, batch.Load, batch.Sampled = b.out.offset(began), load, spec.sampled
	batch.Elapsed = elapsed(all[record.Prober].Pairs, s.Conditions)
	return batch, err
}

// nearestCause chooses between the errors of this host's loops and of the servers.
func nearestCause(own, far error, batch record.Batch) error {
	switch notice.Of(far) {
	case notice.NoReply: // this host can better say what went wrong in a silence
		return own
	case notice.OtherAnswerer:
		if len(roundTrips(batch)) == 0 { // in an outage the reflector gets no connection either
			return own
		}
	}
	if errors.Is(own, probe.ErrSilent) {
		return cmp.Or(far, own)
	}
	return cmp.Or(own, far)
}

// attend runs this host's loops to their end. They send for at most limit, if that is set.
func (r *running) attend(limit time.Duration) {
	const look = 200 * time.Millisecond
	defer r.deadline.bind(r.job)()
	if limit > 0 {
		defer time.AfterFunc(limit, r.job.SendNoMore).Stop()
	}
	loops, reflector := r.job.Batches(), r.hosts.reflector
	hold := func(on bool) {
		for _, loop := range loops {
			loop.Live.Hold.Store(on)
		}
	}
	r.job.Begin()
	for {
		select {
		case <-r.job.Done():
			r.series.set.used = time.Now()
			return
		case <-time.After(look):
		}
		if reflector == nil || !slices.ContainsFunc(loops, func(loop *probe.Batch) bool { return loop.Live.Owing.Load() }) {
			continue
		}
		// A reply is overdue. While the reflector does not answer a ping either it may only be stalled,
		// so the loops hold on for its replies.
		stalled := time.AfterFunc(look/2+reflector.RoundTrip, func() { hold(true) })
		reflector.Ping(r.deadline.replies)
		if !stalled.Stop() {
			time.Sleep(time.Millisecond) // for it to have run
		}
		hold(false)
	}
}

// rowsMade returns the exchanges to keep of loops that have ended, and notes in the series how they went.
// If the loops were stopped, the exchanges of the last underWay without a reply are neither answered nor lost.
// stuck reports that a loop was stopped after waiting longer than that for a message of its warm-up.
func (r *running) rowsMade(underWay, took time.Duration) (rows []record.Rows, stuck bool) {
	s, now, exchanges := r.series, probe.Now(), 0
	for _, loop := range r.job.Batches() {
		sends, replies := sendsOf(loop.Columns), repliesOf(loop.Columns)
		made := min(len(sends), len(replies), loop.Count)
		for made > 0 && sends[made-1] == record.Missing {
			made--
		}
		exchanges += made
		if s.connected() && leftUnderWay(loop, made) {
			s.set.state = stale
		}
		for loop.Stop.Load() && made > 0 && replies[made-1] == record.Missing && time.Duration(now-sends[made-1]) < underWay {
			made--
		}
		stuck = stuck || loop.Stop.Load() && 0 < made && made <= loop.Warmup && replies[made-1] == record.Missing
		rows = append(rows, record.Rows{From: loop.Warmup, To: max(made, loop.Warmup)})
		r.warnStopped(loop.Live.TakeStopped())
	}
	s.spent = took * time.Duration(len(rows)) / time.Duration(max(exchanges, 1))
	return rows, stuck
}

// dueTimes is the schedule of an open loop whose layer cannot keep a steady one, or nil for a closed loop.
func dueTimes(c record.Conditions, count int, random *rand.Rand) []time.Duration {
	if c.Rate == 0 {
		return nil
	}
	due := make([]time.Duration, count)
	gap := float64(time.Second) / c.Rate
	// A random phase keeps several pairs from sending in step.
	at := gap * random.Float64()
	for i := range due {
		due[i] = time.Duration(at)
		if c.Poisson {
			at += gap * random.ExpFloat64()
		} else {
			at += gap
		}
	}
	return due
}
