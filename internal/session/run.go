package session

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Target is what a prober measures against.
type Target struct {
	// Address is a Server's, as HOST or HOST:PORT.
	Address string
	Key     Key
	// Via is a Server on a Linux bridge or router on the way. It stamps each
	// packet in and out, which tells its own time from that of the links.
	// It may name up to 8 of them, in any order.
	Via []string
	// Foreign means that Address runs no rawlat. Only a probe.ForeignLayer can be timed against it:
	// handshakes against any TCP server, whose port it must give, or one of PeerLayers.
	Foreign bool
}

// Run measures a plan against a target. It hands each entry of the result to
// handle: the header, every round, and the trailer. If the run ends early,
// because ctx ended, a peer died or handle returned an error, the last round
// holds what was measured up to then, the trailer says why and Run returns that error. A layer that fails in mid-run is
// left out from then on, and its error is returned at the end.
func Run(ctx context.Context, target Target, plan Plan, handle func(record.Entry) error) (err error) {
	if err := plan.Check(); err != nil {
		return err
	}
	plan = plan.withDefaults()
	switch {
	case len(target.Via) > 0 && plan.Stamps == record.SourceNone:
		return errors.New("a box in the middle is of no use without stamps")
	case target.Foreign && slices.Max(plan.Pairs) > 1:
		return errors.New("a server that is no rawlat gets one probe at a time")
	}
	ctx, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	seed := rand.Uint64()
	s := &session{plan: plan, random: rand.New(rand.NewPCG(seed, 0)), header: record.Header{
		Format: record.FormatVersion, Kind: record.KindRun, Version: version.String(), Started: time.Now(),
		Plan:  record.Plan{Duration: plan.Duration, Stamps: plan.Stamps, Seed: seed, Explain: plan.Explain},
		Paths: map[record.PathID]*record.StampPath{},
	}}
	s.handle, s.startedAt, s.deadline = handle, probe.Now(), untimed(ctx)
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.meet(ctx, target, lost); err != nil {
		return err
	}
	if err := s.warnOfRestarts(ctx); err != nil {
		return err
	}
	if err := s.openSeries(ctx); err != nil {
		return err
	}
	if err := s.survey(ctx); err != nil {
		return err
	}
	if err := s.beginExplaining(ctx); err != nil {
		return err
	}
	s.warnOfPath()
	s.noteSpareCore()
	s.warnOfPlaces()
	s.warnOfNextHops()
	s.notePacing()
	notePlainBuild(&s.header)
	blocks := s.planBlocks()
	for _, r := range s.series {
		if r.Count < plan.Count {
			s.header.Notef(notice.Resized, "Above 64K the count shrinks with the size.")
		}
		s.addPaths(r)
		s.header.Series = append(s.header.Series, r.Series)
	}
	if err := handle(record.Entry{Header: &s.header}); err != nil {
		return err
	}
	var cancel context.CancelFunc
	s.deadline, cancel = newDeadline(ctx, plan, s.header.Started)
	defer cancel()
	for _, far := range s.remotes() {
		far.silence = nil // setting up takes time for other reasons
		far.patience.Store(int64(max(plan.patience(), s.hold())))
	}
	err = s.runBlocks(ctx, blocks)
	// An outage that lasts to the end leaves no round to carry its warning.
	if s.warnOfControl(); s.next.Warnings != nil && s.rounds > 0 {
		err = cmp.Or(err, s.write(record.Round{Batches: []record.Batch{{Series: s.series[0].ID, Offset: time.Since(s.header.Started)}}}))
	}
	trailer := record.Trailer{Ended: time.Now()}
	if err != nil {
		trailer.Stopped, trailer.Code = err.Error(), notice.Of(err)
	}
	if unwritten := handle(record.Entry{Trailer: &trailer}); err == nil {
		err = unwritten
	}
	return err
}

// write hands on a round, with the warnings that have come up since the last.
func (s *session) write(round record.Round) error {
	if len(round.Batches) == 0 || s.unwritten != nil {
		return s.unwritten
	}
	s.warnOfControl()
	round.BoundActivity()
	if s.load.Broken() {
		s.next.Warn(notice.Reopened, "a stream of the load lost its connection, so the rest of its stay had less load than was asked for")
	}
	first := &round.Batches[0]
	first.Merge(s.next)
	round.Index, s.rounds, s.next = s.rounds, s.rounds+1, record.Notices{}
	s.unwritten = s.handle(record.Entry{Round: &round})
	return s.unwritten
}
