// Package prober makes a run. It meets the servers (meet.go), opens and tries each series (open.go), writes the
// header, and then shares out the time among the series (schedule.go). Every batch goes through a batcher, which
// starts it on all hosts and joins their stamps. docs/architecture.md has a glossary.
package prober

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/survey"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Options is what a caller within rawlat, such as a mesh, may choose besides the plan. The zero Options works.
type Options struct {
	Patience *Patience        // nil follows from the plan's duration
	Facts    *local.FactCache // nil reads this host's settings
	// Operation, if set, is the only one measured of the plan's layers.
	Operation record.Operation
	Ports     *rail.Assignment // nil has the run choose its RDMA ports
}

// Patience is how long a run waits for whom.
type Patience struct {
	// Layer is the silence after which a layer is left out. With 0 the run goes on through any outage.
	Layer time.Duration
	// Server is the silence after which a server is lost, and Hold that for which it keeps the session.
	// With a Hold of 0 the session ends with its connection.
	Server, Hold time.Duration
	// Stream is the least wait for a reply over TCP, while no other layer is waiting for the path.
	Stream time.Duration
	// FirstBatch is the least time for which a batch of the first round may send.
	FirstBatch time.Duration
	// FinishRounds lets a round that has begun go on past the plan's duration.
	FinishRounds bool
}

func patienceFor(duration time.Duration) Patience {
	const limit = wire.SilenceLimit
	if duration == 0 {
		return Patience{Layer: limit, Server: limit, Hold: limit, Stream: limit}
	}
	longest := min(duration+limit, wire.MaxHold)
	return Patience{Server: longest, Hold: longest, Stream: limit}
}

// outlastsOutages reports whether a silent layer is never left out.
func (p Patience) outlastsOutages() bool { return p.Layer == 0 }

// Run measures a plan against a target, as rawlat.Run describes.
func Run(ctx context.Context, target Target, plan Plan, options Options, handle func(record.Entry) error) (err error) {
	if err := plan.Check(); err != nil {
		return err
	}
	plan = plan.withDefaults()
	switch {
	case len(target.Via) > survey.MaxBoxes:
		return fmt.Errorf("--via names %d boxes, and a run can observe at most %d", len(target.Via), survey.MaxBoxes)
	case len(target.Via) > 0 && plan.Stamps == record.SourceNone:
		return errors.New("a box in the middle is of no use without stamps")
	case target.Foreign && plan.threads() > 1:
		return errors.New("a server that is no rawlat gets one probe at a time")
	}
	ctx, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	seed := rand.Uint64()
	b := &batcher{
		plan: &plan, patience: *cmp.Or(options.Patience, new(patienceFor(plan.Duration))), deadline: untimed(ctx),
		hosts: &hosts{}, random: rand.New(rand.NewPCG(seed, 0)),
		out: &output{handle: handle, started: probe.Now(), header: record.Header{
			Format: record.FormatVersion, Kind: record.KindRun, Version: version.String(), Started: time.Now(),
			Plan: record.Plan{
				Duration: plan.Duration, Stamps: plan.Stamps, Seed: seed, Explain: plan.Explain, Stages: plan.Stages,
			},
			Paths: map[record.PathID]*record.StampPath{},
		}},
	}
	defer func() { err = errors.Join(err, b.hosts.close()) }()

	m := meeting{hosts: b.hosts, plan: &plan, header: &b.out.header, target: target, lost: lost}
	if err := m.meet(ctx, options.Facts, b.patience.Hold); err != nil {
		return err
	}
	all, err := openSeries(ctx, b, options)
	if err != nil {
		return err
	}
	s := newScheduler(b, all)
	describeRun(&b.out.header, b.hosts, &plan, all)
	if err := handle(record.Entry{Header: &b.out.header}); err != nil {
		return err
	}
	err = s.run(ctx)

	trailer := record.Trailer{Ended: time.Now()}
	if err != nil {
		trailer.Stopped, trailer.Code = err.Error(), notice.Of(err)
	}
	return cmp.Or(err, handle(record.Entry{Trailer: &trailer}))
}

// output is the result as it is handed on.
type output struct {
	header  record.Header
	started record.Stamp // the header's Started
	handle  func(record.Entry) error

	rounds int            // handed on so far
	next   record.Notices // for the next round
	err    error          // of handle, after which nothing more is handed on
}

// write hands on a round, with the warnings that have come up since the last.
func (o *output) write(round record.Round) error {
	if len(round.Batches) == 0 || o.err != nil {
		return o.err
	}
	round.BoundActivity()
	round.BoundSamples()
	round.Batches[0].Merge(o.next)
	round.Index, o.rounds, o.next = o.rounds, o.rounds+1, record.Notices{}
	o.err = o.handle(record.Entry{Round: &round})
	return o.err
}

// offset returns the time of a stamp since the run started.
func (o *output) offset(stamp record.Stamp) time.Duration { return time.Duration(stamp - o.started) }

func timeOfDay() string { return time.Now().Format("15:04:05 MST") }
