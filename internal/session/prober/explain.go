package prober

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/host/events"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// beginExplaining has every host load the programs that record its activity, all at once since that is slow.
func (h *hosts) beginExplaining(ctx context.Context, notices *record.Notices) error {
	var own wire.ExplainLimits
	answers, err := h.everywhere(h.callWithin(ctx), wire.Request{Explain: true}, func() (err error) {
		own, err = h.local.Explain(false)
		return err
	})
	noteLimits(notices, record.Prober, own)
	for i, server := range h.servers() {
		noteLimits(notices, server.Role(), answers[i].Limits)
	}
	return err
}

// noteLimits says what a host cannot show.
func noteLimits(notices *record.Notices, who record.Role, limits wire.ExplainLimits) {
	if limits.Untraced != "" {
		notices.Notef(notice.NotTraced, "On the %s, --explain has only the counters that any user may read: %.500s.",
			who, limits.Untraced)
	}
	if limits.Missing != nil {
		notices.Notef(notice.MissingHook, "On the %s, the kernel gives --explain no hook for %.500s.",
			who, strings.Join(limits.Missing, "; "))
	}
	if limits.NoNames {
		notices.Notef(notice.NamesWithheld, "The %s withholds the names of its tasks.", who)
	}
}

// laterDrops holds, by host, the drops of a steady batch's exchanges that are not yet written.
type laterDrops map[record.Role][]events.Drop

// addActivity adds what each host did to a batch that is joined.
func (later laterDrops) addActivity(batch *record.Batch, header *record.Header, results results) {
	pairs := results[record.Prober].Pairs
	for role, result := range results {
		on := header.Host(role)
		if !header.Plan.Explain || on == nil || result.Activity == nil {
			continue
		}
		a := &result.Activity.Activity
		if batch.Activity == nil {
			batch.Activity = map[record.Role]*record.Activity{}
		}
		batch.Activity[role], a.Drops = a, nil
		drops := slices.Concat(later[role], result.Activity.Dropped)
		later[role] = countDrops(a, drops[max(0, len(drops)-wire.MaxWindow):], pairs, on)
		if a.Overflow > 0 {
			batch.Warnf(notice.EventsLost,
				"the %s had more events than there was room for, so some slow exchanges may go unexplained", role)
		}
	}
}

// countDrops counts the drops of exchanges that were lost. That leaves out the warm-up's, and those of a copy such as
// a capture's. It returns the drops of exchanges that come after the batch.
func countDrops(a *record.Activity, drops []events.Drop, pairs []wire.PairResult, on *record.Host) []events.Drop {
	var later []events.Drop
	for _, drop := range drops {
		if drop.Pair < 0 || drop.Pair >= len(pairs) {
			continue
		}
		if pair := pairs[drop.Pair]; drop.Numbered {
			row, replies := int(int32(drop.Sequence-pair.First)), repliesOf(pair.Own)
			if row >= len(replies) {
				later = append(later, drop)
			}
			if row < 0 || row >= len(replies) || replies[row] != record.Missing {
				continue
			}
		}
		found := record.Drop{Reason: drop.Reason, Interface: cmp.Or(drop.Interface, on.Path.Interface)}
		i := slices.IndexFunc(a.Drops, func(d record.Drop) bool {
			return d.Reason == found.Reason && d.Interface == found.Interface
		})
		if i < 0 {
			i, a.Drops = len(a.Drops), append(a.Drops, found)
		}
		a.Drops[i].Count++
	}
	return later
}
