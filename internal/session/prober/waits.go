package prober

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file finds out which of a plan's ways of waiting each layer can take.

// waitsOf lists the ways that a layer has.
func waitsOf(layer probe.Layer) []record.Wait {
	if waits := probe.TraitsOf(layer).Waits; waits != nil {
		return waits
	}
	return []record.Wait{record.Spin, record.Block}
}

// waitSets groups the plan's ways that a layer has by the flows that they share. A layer that has none of them
// gets one empty group, so that it is skipped with the reason.
func (p Plan) waitSets(layer probe.Layer) [][]record.Wait {
	// A plan that names no way gets one when the hosts are known, and until then counts as spinning.
	waits := []record.Wait{record.Spin}
	if len(p.Waits) > 0 {
		waits = list.Where(p.Waits, func(wait record.Wait) bool { return slices.Contains(waitsOf(layer), wait) })
	}
	if len(waits) == 0 || probe.TraitsOf(layer).Waits != nil {
		return [][]record.Wait{waits}
	}
	return slices.Collect(slices.Chunk(waits, 1))
}

// spins reports whether any series of the plan keeps a core busy.
func (p Plan) spins() bool { return slices.ContainsFunc(p.Waits, record.Wait.Spins) }

// sleeps reports whether the plan names its ways, and none of them spins.
func (p Plan) sleeps() bool { return len(p.Waits) > 0 && !p.spins() }

func lacksWait(layer probe.Layer) error {
	return notice.Errorf(notice.NoSuchWait, "it can wait only by %s", nameWaits(waitsOf(layer)))
}

// nameWaits writes "spin, block or epoll".
func nameWaits(waits []record.Wait) string {
	words := list.Map(waits, func(wait record.Wait) string { return string(wait) })
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " or " + words[last]
	}
	return words[0]
}

// skipMissingWaits notes the plan's ways that a layer, which runs in others, does not have.
func (o *opener) skipMissingWaits(layer probe.Layer) {
	for _, wait := range o.plan.Waits {
		if !slices.Contains(waitsOf(layer), wait) {
			o.skip(layer, wait, lacksWait(layer))
		}
	}
}

// skip notes that a layer, or one way of it, is not measured. It reports false if that is known already.
func (o *opener) skip(layer probe.Layer, wait record.Wait, why error) bool {
	header := &o.out.header
	skip := record.Skip{Layer: layer.Name(), Wait: wait, Reason: why.Error(), Code: notice.Of(why)}
	if slices.Contains(header.Skipped, skip) {
		return false
	}
	header.Skipped = append(header.Skipped, skip)
	return true
}

// keepPolling leaves out a flow set's busy-poll series unless both ends are seen to poll their drivers.
// They would otherwise only spin, under another name.
func (o *opener) keepPolling(ctx context.Context, all []*series) ([]*series, error) {
	polls := func(s *series) bool { return s.Conditions.Wait == record.BusyPoll }
	first := slices.IndexFunc(all, polls)
	if first < 0 {
		return all, nil
	}
	err := o.provePolling(ctx, all[first])
	if notice.Of(err) != notice.NotPolled {
		return all, err
	}
	others := list.Where(all, func(s *series) bool { return !polls(s) })
	if len(others) == 0 {
		return nil, err
	}
	o.skip(all[first].set.layer, record.BusyPoll, err)
	return others, nil
}

// provePolling makes trials until each end has taken a packet by busy polling. It may take several,
// since an interrupt can be the first to find a packet.
func (o *opener) provePolling(ctx context.Context, s *series) error {
	const mostTrials, longest = 50, 2 * time.Second
	unproven := []record.Role{record.Prober}
	if o.hosts.reflector != nil {
		unproven = append(unproven, record.Reflector)
	}
	spec := o.trialSpec(s)
	if o.hosts.reflector != nil { // somebody else's server is spared more
		spec.count = max(spec.count, min(int(longest/mostTrials/s.closedLoop().interval()), 200))
	}
	for trial, began := 0, time.Now(); trial < mostTrials && time.Since(began) < longest; trial++ {
		batch, err := o.measure(s.closedLoop(), spec)
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		for _, role := range unproven {
			// The count is the whole host's, so it proves nothing of a socket that has no queue to poll.
			if batch.Placement[role].NoRing {
				return o.notPolled(role, "has no receive queue to poll, as loopback and a veth without GRO have none")
			}
		}
		unproven = slices.DeleteFunc(unproven, func(role record.Role) bool { return batch.Usage[role].Polled > 0 })
		if len(unproven) == 0 {
			return nil
		}
	}
	return o.notPolled(unproven[0], "gave the socket no packet by polling: the kernel's BusyPollRxPackets did not rise")
}

func (o *opener) notPolled(role record.Role, why string) error {
	return notice.Errorf(notice.NotPolled, "it could not busy-poll, since the %s's interface %s %s",
		role, o.out.header.Host(role).Path.Interface, why)
}
