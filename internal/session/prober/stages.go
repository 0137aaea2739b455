package prober

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/host/sampler"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file is Plan.Stages. Half of the instrumented exchanges are made while the hosts sample their kernels.
// A sample halts its CPU, so those exchanges have batches of their own, which no other figure is taken from.

// samplers says who samples for whom. It is empty unless the plan has stages and some host can sample.
type samplers map[record.Role]samplerOf

// samplerOf is the sampler that serves a host.
type samplerOf struct {
	id     wire.SamplerID
	kernel string // its boot id
	// borrowed means that it is the prober's. Two samplers on one CPU would halt it twice, and each mislead the other.
	borrowed bool
}

// beginSampling has every host get ready to sample, and notes those that cannot.
func (h *hosts) beginSampling(ctx context.Context, notices *record.Notices) error {
	own, err := h.local.PrepareSampling()
	h.samplers = samplers{}
	add := func(host record.Host, role record.Role, s wire.Sampler) {
		switch {
		case role != record.Prober && own.Lacks == "" && own.View != "" && s.View == own.View:
			h.samplers[role] = samplerOf{own.ID, h.local.BootID, true}
		case s.Lacks == "":
			h.samplers[role] = samplerOf{id: s.ID, kernel: host.BootID}
		default:
			notices.Notef(notice.NotSampled, "The %s has no stages: %.500s.", role, s.Lacks)
		}
	}
	add(h.local.Host, record.Prober, own)
	// One after another, since each times its own samples.
	for _, server := range h.servers() {
		answer, farErr := server.Call(ctx, wire.Request{Stages: true})
		err = cmp.Or(err, farErr)
		if farErr == nil {
			add(server.Host, server.Role(), answer.Sampler)
		}
	}
	return err
}

// canSample reports whether the next batch of a series can be a sampled one. It needs one before it to show the CPUs.
func (h *hosts) canSample(s *series) bool {
	return len(h.samplers) > 0 && s.onePacket() && len(s.carriedOn) > 0
}

// sampleOrders tells each sampler what to sample of a series, for about the given time.
func (h *hosts) sampleOrders(s *series, lasting time.Duration) map[wire.SamplerID]sampler.Order {
	// An open loop must keep up with its schedule while it is sampled.
	const openLoopSpacing, startAndEnd = 3, 50 * time.Millisecond
	orders := map[wire.SamplerID]sampler.Order{}
	for _, role := range record.Roles(h.samplers) {
		serving := h.samplers[role]
		order := orders[serving.id]
		order.CPUs = list.Distinct(append(order.CPUs, s.carriedOn[role]...))
		order.Expected = lasting + startAndEnd + 2*h.controlRoundTrip()
		order.Spacing = 0
		for _, other := range h.samplers {
			if other.kernel == serving.kernel && !other.borrowed {
				order.Spacing += sampler.Densest
			}
		}
		if s.Conditions.Rate > 0 {
			order.Spacing *= openLoopSpacing
		}
		if len(order.CPUs) > 0 {
			orders[serving.id] = order
		}
	}
	return orders
}

// addSamples adds each host's samples to a stamped batch that is joined, and notes which CPUs carried it.
func (h *hosts) addSamples(batch *record.Batch, s *series, all results, period int) {
	if len(h.samplers) == 0 {
		return
	}
	s.carriedOn = map[record.Role][]int{}
	for role, result := range all {
		s.carriedOn[role] = slices.Concat(result.CPUs, batch.Placement[role].CPUs)
		if h.samplers[role].borrowed {
			h.local.AddSamples(result, period)
		}
		if result.Samples == nil {
			continue
		}
		if _, err := result.Samples.Decode(); err != nil {
			batch.Warnf(notice.NotSampled, "a batch of the %s is left without samples: %v", role, err)
			continue
		}
		if batch.Samples == nil {
			batch.Samples = map[record.Role]*record.Samples{}
		}
		batch.Samples[role] = result.Samples
	}
}

// addBatches measures a series' part of a round. With stages, the second half of an instrumented one is sampled.
func (sc *scheduler) addBatches(round *record.Round, s *series, spec batchSpec) {
	if !round.Instrumented || len(sc.hosts.samplers) == 0 || !s.onePacket() || spec.count < 2*s.pairs() {
		sc.addBatch(round, s, spec)
		return
	}
	second := spec
	second.count, second.limit = spec.count/2, spec.limit/2
	spec.count, spec.limit = spec.count-second.count, spec.limit-second.limit
	sc.addBatch(round, s, spec)
	if s.set.state == ready && s.set.silentSince.IsZero() && !sc.deadline.over() {
		second.sampled = sc.hosts.canSample(s)
		sc.addBatch(round, s, second)
	}
}

// halveForSampling gives a short steady batch that has only one instrumented period a second one, to be sampled.
func (b *batcher) halveForSampling(s *series, specs []steadySpec) []steadySpec {
	first := specs[0]
	short := float64(first.count) < s.Conditions.Rate*float64(s.pairs())
	if len(b.hosts.samplers) == 0 || first.bare || !short || first.count < 2*s.pairs() {
		return specs
	}
	second := first
	second.count, first.count = first.count/2, first.count-first.count/2
	return append([]steadySpec{first, second}, specs[1:]...)
}

// samplePeriod returns the orders for an instrumented period of a steady batch. Every other one is sampled.
func (b *steadyBatch) samplePeriod(period int) map[wire.SamplerID]sampler.Order {
	s := b.series
	s.sampledLast = !s.sampledLast && b.hosts.canSample(s)
	if !s.sampledLast {
		return nil
	}
	b.sampled = append(b.sampled, period)
	return b.hosts.sampleOrders(s, b.period*3/2)
}
