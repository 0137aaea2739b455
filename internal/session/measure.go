package session

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// shape is how one batch of a series is run.
type shape struct {
	count    int // over all pairs, without warm-up
	warmup   int // for each pair
	stamps   depth
	timeout  time.Duration
	patience time.Duration
	limit    time.Duration // on its sending; 0 is none
}

// measure runs one batch on every host and joins their stamps. What was measured comes back even with an error.
func (s *session) measure(r *series, shape shape) (record.Batch, error) {
	o := s.order(r, shape)
	batch := record.Batch{Series: r.ID}
	own, err := s.local.newJob(o)
	if err != nil {
		return batch, err
	}
	for _, b := range own.batches {
		b.Timeout, b.Pause = shape.timeout, r.Conditions.Pause
		b.Due = dueTimes(r.Conditions, b.Count-b.Warmup, s.random)
	}
	// The prober sets up first, so that no reflector spins while it does.
	var started []*remote
	var took time.Duration
	if err = own.prepare(o); err == nil {
		started, err = s.startRemotes(o, own.describe(own.batches))
	}
	if err == nil {
		s.load.Rate()
		batch.Offset = time.Since(s.header.Started)
		s.attend(own, shape.limit)
		took, batch.Load = time.Since(s.header.Started)-batch.Offset, s.load.Rate()
		r.set.used = time.Now()
		r.spent = s.closeBatches(own.batches, r, shape.timeout, took)
	}
	// The reflector is stopped before this host does any more work, which it would spin beside.
	results := map[record.Role]*batchResult{}
	var farErr, ownErr error
	for _, far := range started {
		answer, err := far.call(s.grace, request{Collect: true})
		if !r.set.isOn(far) {
			answer.Result = nil
		}
		// This side's account of a silence is the better one.
		if results[far.welcome.Host.Role] = answer.Result; notice.Of(err) != notice.NoReply {
			farErr = errors.Join(farErr, err)
		}
	}
	results[record.Prober], ownErr = own.finish()
	if err != nil {
		return batch, err
	}
	// What this side saw of a failure is the nearest to its cause, unless it saw only silence.
	if errors.Is(ownErr, probe.ErrSilent) && farErr != nil && started[0].can(sendsCodes) {
		ownErr = nil
	}
	if err := join(&batch, own.batches, results); err != nil {
		return record.Batch{}, cmp.Or(ownErr, farErr, err)
	}
	judgeAnswerer(&batch, results[record.Prober])
	s.addActivity(&batch, own.batches, results)
	r.set.noteFlows(&batch, own.batches[0], own.batches[0].Warmup)
	batch.Elapsed = elapsed(own.batches, r.Conditions)
	return batch, cmp.Or(ownErr, farErr)
}

// attend runs a prober's loops to their end. When replies are overdue it asks after
// the reflector, and while that does not answer either, they may yet come.
func (s *session) attend(own *job, limit time.Duration) {
	defer s.bind(own)()
	began := time.Now()
	own.begin()
	const look = 200 * time.Millisecond
	for !own.ended() {
		wait := look
		if left := limit - time.Since(began); limit > 0 && left <= 0 {
			own.sendNoMore()
		} else if limit > 0 {
			wait = min(wait, left)
		}
		select {
		case <-own.done:
			return
		case <-time.After(wait):
		}
		if s.reflector == nil || !slices.ContainsFunc(own.batches, func(b *probe.Batch) bool { return b.Live.Owing.Load() }) {
			continue
		}
		hold := func(on bool) {
			for _, b := range own.batches {
				b.Live.Hold.Store(on)
			}
		}
		stalled := time.AfterFunc(look/2+s.reflector.roundTrip, func() { hold(true) })
		s.reflector.ping(s.stop)
		if !stalled.Stop() {
			time.Sleep(time.Millisecond) // for it to have run
		}
		hold(false)
	}
}

// closeBatches forgets the exchanges that were still under way when the loops were
// stopped, and returns the time that an exchange has taken, timeouts included.
func (s *session) closeBatches(pairs []*probe.Batch, r *series, timeout, took time.Duration) time.Duration {
	exchanges := 0
	for _, b := range pairs {
		sent, received := sentOf(b), receivedOf(b)
		if sent == nil || received == nil {
			continue
		}
		made := madeOf(b)
		exchanges += made
		if made > 0 && (received[made-1] == record.Missing || leftUnderWay(b, 0, made)) && r.connected() {
			r.set.stale = true
		}
		if b.Stop.Load() {
			clear(sent[sentInTime(sent[:made], received, timeout):])
		}
		s.warnStopped(b.Live.TakeStopped())
	}
	return took * time.Duration(len(pairs)) / time.Duration(max(exchanges, 1))
}

// sentInTime counts the exchanges up to the last that was answered, or has been waited for in vain.
func sentInTime(sent, received []record.Stamp, timeout time.Duration) int {
	count, now := len(sent), probe.Now()
	for count > 0 && received[count-1] == record.Missing && (sent[count-1] == record.Missing || time.Duration(now-sent[count-1]) < timeout) {
		count--
	}
	return count
}

// madeOf returns how many of a batch's exchanges were made, warm-up included.
func madeOf(b *probe.Batch) int {
	sent := sentOf(b)
	count := len(sent)
	for count > 0 && sent[count-1] == record.Missing {
		count--
	}
	return count
}

func (s *session) order(r *series, shape shape) order {
	o := order{Stamps: shape.stamps}
	pairs := min(r.pairs(), shape.count)
	for i, id := range r.set.flows[:pairs] {
		o.Tasks = append(o.Tasks, task{id, probe.Schedule{
			Size: r.Size, First: r.set.sequence, Count: shape.warmup + share(shape.count, pairs, i), Warmup: shape.warmup,
			Patience: min(shape.patience, maxPatience/2), Delay: s.plan.Delay,
		}, s.drawTurns(r.set, shape)})
	}
	r.set.sequence += uint32(shape.warmup + shape.count)
	return o
}

// startRemotes returns those that did start, which must be collected.
func (s *session) startRemotes(o order, flows []probe.Flow) (started []*remote, err error) {
	if started, err = s.startBoxes(o, flows); err != nil || s.reflector == nil {
		return started, err
	}
	// The reflector outwaits the prober, whose account of a silence is the better one.
	patient := order{Stamps: o.Stamps, Window: o.Window, Tasks: slices.Clone(o.Tasks)}
	for i := range patient.Tasks {
		patient.Tasks[i].Patience = maxPatience
		if _, alone := s.local.flows[o.Tasks[i].Flow].Endpoint.(live.Spreader); alone {
			patient.Tasks[i].Turns = live.Turns{}
		}
	}
	if _, err := s.reflector.call(s.grace, request{Start: &patient}); err != nil {
		return started, err
	}
	return append([]*remote{s.reflector}, started...), nil
}

// share is part i of total split as evenly as whole numbers allow.
func share(total, parts, i int) int { return total*(i+1)/parts - total*i/parts }

// dueTimes is an open loop's schedule, or nil for a closed loop.
func dueTimes(c record.Conditions, count int, random *rand.Rand) []time.Duration {
	if c.Rate == 0 {
		return nil
	}
	due := make([]time.Duration, count)
	gap := float64(time.Second) / c.Rate
	// A random phase keeps several pairs from sending in step.
	at := gap * random.Float64()
	for i := range due {
		if due[i] = time.Duration(at); c.Poisson {
			at += gap * random.ExpFloat64()
		} else {
			at += gap
		}
	}
	return due
}
