package prober

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/survey"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// absence is why a box is not on one flow set's path.
type absence struct {
	set *flowSet
	why string
}

// findBoxes makes the survey: a few stamped exchanges of each flow set, which show the boxes that it crosses and
// their order. It then numbers the boxes along the path, and lets go of those that no probe crosses.
func (o *opener) findBoxes(ctx context.Context) error {
	h := o.hosts
	if len(h.boxes) == 0 {
		return nil
	}
	samples, err := o.surveySamples(ctx)
	if err != nil {
		return err
	}
	attach := hooksFor(samples...)
	attach.Survey = true
	if _, err := h.attach(h.callWithin(ctx), attach, false); err != nil {
		return err
	}
	absent := map[*survey.Box][]absence{}
	for _, s := range samples {
		s.set.boxes = h.boxes
		batch, err := o.surveyBatch(s)
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		s.set.boxes = nil
		// Only the prober's eBPF tells which SYN belongs to which handshake.
		if s.Answerer == record.ByKernel && !h.local.HasEBPF() {
			continue
		}
		var off map[*survey.Box]string
		s.set.boxes, off = survey.LineUp(batch, h.boxes)
		for box, why := range off {
			absent[box] = append(absent[box], absence{s.set, why})
		}
	}
	if err := h.detach(h.callWithin(ctx)); err != nil {
		return err
	}

	var crossed []*survey.Box
	for _, s := range o.series {
		crossed = survey.Merge(crossed, s.set.boxes)
	}
	for _, box := range h.boxes {
		o.warnOfAbsence(box, absent[box])
		if slices.Contains(crossed, box) {
			continue
		}
		box.Close()
		if len(absent[box]) == 0 {
			o.out.header.Warnf(notice.NotCrossed, "%s stamped no exchange: a box sees only one-packet messages that pass "+
				"through its kernel, and handshakes only if the prober has eBPF", box.Address)
		}
	}
	h.boxes = crossed
	survey.Number(crossed)
	for _, box := range crossed {
		box.Host.Via = box.Address
		o.out.header.Hosts = append(o.out.header.Hosts, box.Host)
	}
	return nil
}

// surveySamples picks for each flow set the series that has the most pairs and then the smallest messages.
func (o *opener) surveySamples(ctx context.Context) (samples []*series, err error) {
	for _, s := range o.series {
		if err := s.set.refresh(ctx, local.ConnectLimit); err != nil {
			return nil, err
		}
		if len(hooksFor(s).Matches) == 0 {
			continue
		}
		i := slices.IndexFunc(samples, func(other *series) bool { return other.set == s.set })
		if i < 0 {
			samples = append(samples, s)
		} else if s.pairs() > samples[i].pairs() {
			samples[i] = s
		}
	}
	return samples, nil
}

// surveyBatch makes enough exchanges to meet each of two equal routes, unless that would take long.
func (o *opener) surveyBatch(s *series) (record.Batch, error) {
	const fewest, most, budget, tries = 5, 32, 250 * time.Millisecond, 3
	closed := s.closedLoop()
	count := fewest // somebody else's server is spared more, and keeps its pause
	if o.hosts.reflector != nil {
		closed.Conditions.Pause = 0
		count = min(max(int(budget/closed.interval()), fewest), most)
	}
	spec := o.specFor(closed, count*s.pairs(), depthOf(s))
	spec.warmup, spec.timeout = 0, max(spec.timeout, 200*time.Millisecond)
	for try := 1; ; try++ {
		batch, err := o.measure(closed, spec)
		if errors.Is(err, probe.ErrSilent) {
			err = nil // the rounds will count the loss
		}
		if err != nil || len(roundTrips(batch)) > 0 || try == tries || s.set.state != ready {
			return batch, err
		}
	}
}

// warnOfAbsence gives each reason one warning, and marks the sum of the boxes that remain as lacking this one.
func (o *opener) warnOfAbsence(box *survey.Box, absences []absence) {
	for _, a := range absences {
		var layers []string
		for _, other := range absences {
			if other.why == a.why {
				layers = append(layers, other.set.String())
			}
		}
		o.out.header.Warnf(notice.NotCrossed, "%s %s; its time is not isolated for %s",
			box.Address, a.why, strings.Join(layers, ", "))
	}
	// The header lists only the boxes that some series crosses, so the analysis would not miss this one.
	if slices.ContainsFunc(o.series, func(s *series) bool { return slices.Contains(s.set.boxes, box) }) {
		return
	}
	for _, s := range o.series {
		absent := slices.ContainsFunc(absences, func(a absence) bool { return a.set == s.set })
		if absent && len(s.set.boxes) > 0 {
			s.leftOut = append(s.leftOut, box.Address)
		}
	}
}

// boxCheck notices a box that the survey found on the path, but whose hooks then see no exchange.
// It holds true for those that have stamped one, and false for those that should have.
type boxCheck map[*survey.Box]bool

// add takes in a batch for which every hook was on.
func (c boxCheck) add(s *series, batch record.Batch) {
	for _, box := range s.set.boxes {
		if !c[box] && s.onePacket() && len(roundTrips(batch)) > batch.Switching {
			c[box] = box.Stamped(batch)
		}
	}
}

// warn follows each round.
func (c boxCheck) warn(notices *record.Notices) {
	for box, stamped := range c {
		if !stamped {
			delete(c, box)
			notices.Warn(notice.NotCrossed, box.Address+" stamped no exchange in both directions, though the first "+
				"probes crossed it: the route has changed, or a program takes the packets before tc")
		}
	}
}
