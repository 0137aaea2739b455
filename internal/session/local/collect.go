package local

import (
	"errors"
	"slices"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// stampState is what a job records beside its loops' own columns.
type stampState struct {
	explainer *explainer // nil in a bare batch

	adapter  *rail.Adapter    // nil unless the flows are on an RDMA port
	counters *counter.Reading // of that port, when they were last collected

	received host.Received // by each device before the batch, where the loops take their own timestamps
	arrived  int           // the packets with such a stamp that have been collected

	watching wire.Watch
	watches  [][]probe.Watch // by pair and stamper; nil while nothing is watched
	periods  []watchedPeriod // those that have ended, until a later one is collected
}

// watchedPeriod is what the stampers saw in one period.
type watchedPeriod struct {
	wire.Watch
	stamps [][]probe.Stamps // by pair and stamper
}

// maxPeriods is more periods than the rows of a window can span.
const maxPeriods = 80

func (s *stampState) readCounters() {
	if s.adapter != nil && s.adapter.Dir != "" {
		s.counters = counter.Read(s.adapter.Dir)
	}
}

// checkRows checks the rows that a request names for each pair.
func (j *Job) checkRows(all []record.Rows) error {
	if len(all) > wire.MaxPairs || len(j.loops) > 0 && len(all) != len(j.loops) {
		return errors.New("the rows asked for are not those of the batch's pairs")
	}
	total := 0
	for pair, rows := range all {
		end := wire.MaxSteady + wire.MaxWarmup
		if len(j.loops) > 0 {
			end = j.loops[pair].batch.Count
		}
		total += rows.Len()
		if rows.From < 0 || rows.To < rows.From || rows.To > end || total > wire.MaxRows {
			return errors.New("the rows asked for are past the batch's end, or this host's limits")
		}
	}
	return nil
}

// Packets describes some rows of each pair to a Stamper, or returns nil if none can recognise them.
func (j *Job) Packets(rows []record.Rows) (flows []probe.Flow) {
	for pair, l := range j.loops {
		part := &probe.Batch{Schedule: l.batch.Schedule, Role: l.batch.Role, Stamps: l.batch.Stamps}
		part.First += uint32(rows[pair].From)
		part.Count = max(rows[pair].Len(), 1)
		part.Live.Rotation = l.batch.Live.Rotation.From(rows[pair].From)
		flow, ok := l.flow.Packets(part)
		if !ok {
			return nil
		}
		if j.stamps.explainer != nil && flow.Socket != 0 {
			flow.Ports = portsOf(flow.Socket)
		}
		flows = append(flows, flow)
	}
	return flows
}

// Watch begins an instrumented period, and ends any earlier one.
func (j *Job) Watch(request wire.Watch) error {
	if err := errors.Join(j.checkRows(request.Rows), j.Unwatch()); err != nil {
		return err
	}
	flows := request.Flows
	if len(j.loops) > 0 {
		flows = j.Packets(request.Rows)
	} else if len(flows) > len(request.Rows) {
		return errors.New("there are more flows than pairs")
	}
	j.locked(func() { j.usage.switchTo(instrumented) })
	for _, l := range j.loops {
		l.batch.Live.Stamping.Store(true)
	}
	s := &j.stamps
	if err := s.explainer.follow(flows); err != nil {
		return err
	}
	j.host.sampling.start(request)
	if j.host.hooks == nil || j.start.Depth != wire.EveryPoint {
		return nil
	}
	s.watching, s.watches = request, make([][]probe.Watch, len(flows))
	for pair, flow := range flows {
		for _, hooks := range j.host.hooks {
			watch, err := hooks.Watch(flow)
			if err != nil {
				return err
			}
			s.watches[pair] = append(s.watches[pair], watch)
		}
	}
	return nil
}

// Unwatch ends an instrumented period, and keeps its stamps until they are collected.
func (j *Job) Unwatch() (errs error) {
	j.locked(func() { j.usage.switchTo(bare) })
	for _, l := range j.loops {
		l.batch.Live.Stamping.Store(false)
	}
	j.host.sampling.stop()
	s := &j.stamps
	if s.watches == nil {
		return nil
	}
	period := watchedPeriod{s.watching, make([][]probe.Stamps, len(s.watches))}
	for pair, watches := range s.watches {
		for _, watch := range watches {
			stamps, err := watch.Collect()
			period.stamps[pair], errs = append(period.stamps[pair], stamps), errors.Join(errs, err)
		}
	}
	s.watches, s.periods = nil, append(s.periods[max(0, len(s.periods)-maxPeriods):], period)
	return errs
}

// Collect returns some rows of the batch. It is the only way in which stamps leave a job. Unless the batch is
// steady the request must be the last. The loops' own errors are left to Err, and do not keep rows from being returned.
func (j *Job) Collect(request wire.Collect) (*wire.Result, error) {
	var err error
	if request.Last {
		j.Halt()
		err = j.Unwatch()
	} else if !j.Steady() {
		return nil, errors.New("only a steady batch can be collected while it runs")
	}
	if len(request.Rows) == 0 {
		return nil, err
	}
	if err := j.checkRows(request.Rows); err != nil {
		return nil, err
	}
	result := &wire.Result{Source: j.source, Pairs: make([]wire.PairResult, len(request.Rows))}
	j.locked(func() {
		for pair, l := range j.loops {
			j.countTime(l)
			report := &result.Pairs[pair].Report
			*report = l.report
			l.report.Notices = record.Notices{} // each is said once
		}
		result.CPU, j.cpu = j.cpu, nil
		result.Usage = j.takeUsage(request)
	})
	for pair, l := range j.loops {
		if err := copyRows(&result.Pairs[pair], l.batch, request.Rows[pair], request.Stamped); err != nil {
			return nil, err
		}
	}
	s := &j.stamps
	result.Counters = s.counters.Moved(j.host.Role)
	s.periods = slices.DeleteFunc(s.periods, func(p watchedPeriod) bool { return p.Period < request.Period })
	if !request.Stamped {
		return result, err
	}
	if len(s.periods) > 0 && s.periods[0].Period == request.Period && len(s.periods[0].stamps) == len(request.Rows) {
		j.addWatched(result, s.periods[0], request.Rows)
	}
	j.addHolds(result)
	j.addHooks(result)
	j.addSampled(result, request.Period)
	return result, errors.Join(err, s.explainer.addTo(result))
}

// copyRows takes rows out of a loop's columns. Without stamped it takes only those that time the round trip.
func copyRows(into *wire.PairResult, b *probe.Batch, rows record.Rows, stamped bool) error {
	for _, column := range b.Columns {
		if len(column.Stamps) != b.Live.Rows(b.Count) {
			return errors.New("the layer made a column that does not fit the batch")
		}
		if stamped || TimesRoundTrip(column.Place) {
			stamps := live.Copy(&b.Live, column.Stamps, rows.From, rows.To)
			into.Own = append(into.Own, record.Column{Place: column.Place, Stamps: stamps})
		}
	}
	if b.Live.Settle != nil {
		b.Live.Settle(into.Own, rows.From, &into.Notices)
	}
	into.First, into.Saw = b.First+uint32(rows.From), b.Live.Saw(rows.From, rows.To)
	into.Errnos, into.Resends = b.Live.Failures(rows.From, rows.To), b.Live.Resends(rows.From, rows.To)
	into.Blocked = b.Live.Blocked(rows.From, rows.To)
	if b.Cookies != nil {
		into.Cookies = live.Copy(&b.Live, b.Cookies, rows.From, rows.To)
	}
	if b.Live.Window > 0 {
		into.Late, into.Duplicates = int(b.Live.Late.Swap(0)), int(b.Live.Duplicates.Swap(0))
	} else {
		into.Late, into.Duplicates = b.Late, b.Duplicates
	}
	return nil
}

// TimesRoundTrip reports whether a place is one of those that are stamped in a bare round too.
func TimesRoundTrip(place record.Place) bool {
	return place.Host == record.Prober &&
		(place.Point == record.Due || place.Point == record.UserSend || place.Point == record.UserRecv)
}

// addWatched adds the stampers' stamps of some rows of a period.
func (j *Job) addWatched(result *wire.Result, period watchedPeriod, rows []record.Rows) {
	for pair, byStamper := range period.stamps {
		into := &result.Pairs[pair]
		for k, all := range byStamper {
			stamps := cutRows(all, period.Rows[pair].From, rows[pair])
			if k == 0 && j.host.HasEBPF() {
				into.Watched = stamps
			} else {
				into.Further = append(into.Further, stamps)
			}
		}
	}
}

// cutRows returns some rows of a watch that began at exchange first. Rows that are named by keys stay whole.
func cutRows(all probe.Stamps, first int, rows record.Rows) probe.Stamps {
	if all.Keys != nil {
		return all
	}
	part := all
	part.Columns = nil
	for _, column := range all.Columns {
		stamps := make([]record.Stamp, rows.Len())
		if from, to := max(rows.From, first), min(rows.To, first+len(column.Stamps)); from < to {
			copy(stamps[from-rows.From:], column.Stamps[from-first:to-first])
		}
		part.Columns = append(part.Columns, record.Column{Place: column.Place, Stamps: stamps})
	}
	return part
}
