package verify

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

// shortestBallast is several times what a hook costs, so that it would show if it were left in.
const shortestBallast = 2 * time.Microsecond

// correction checks that the hooks' cost is taken out, and from the right component: that the split
// stays the same when each of the prober's hooks is made slower, and that it adds up to the bare round trip.
func (v *verifier) correction(ctx context.Context, slowest time.Duration) ([]Check, error) {
	sum, same := Check{Name: "hooks", Subject: "the parts"}, Check{Name: "hooks", Subject: "slower hooks"}
	plan := v.only(record.UDP)
	if len(plan.Layers) == 0 {
		return []Check{sum.skip("udp cannot run")}, nil
	}
	plain, err := v.withBareRounds(ctx, plan)
	if err != nil {
		return nil, err
	}
	if plain.Typical == nil {
		return []Check{sum.skip("these hosts have no stamps that split it")}, nil
	}
	bare, parts := plain.RTT.P50, plain.StampedRTT.P50
	checks := []Check{sum.judge(agreeWithin(parts, bare, slight*bare.Value),
		"with %s of hooks taken out they make %s, against %s with nothing attached",
		show(plain.Instrument.Value), show(parts.Value), show(bare.Value))}
	if v.Slower == nil || !strings.HasPrefix(plain.StampSource, string(record.SourceEBPF)) {
		return append(checks, same.skip("only eBPF hooks can be made slower")), nil
	}
	plan.Stamper = v.Slower(min(max(slowest/8, shortestBallast), longestBallast))
	slowed, err := v.withBareRounds(ctx, plan)
	if err != nil {
		return nil, err
	}
	return append(checks, sameSplit(same, plain, slowed)), nil
}

const (
	longestBallast = 8 * time.Microsecond // a stamp has room for twice this
	slight         = 0.05                 // of a round trip
)

func (v *verifier) withBareRounds(ctx context.Context, plan rawlat.Plan) (*analysis.Series, error) {
	plan.Count, plan.Rounds = 2*v.count, 10
	run, err := v.summarize(ctx, plan)
	if err != nil {
		return nil, err
	}
	return run.Series[0], nil
}

// agreeWithin reports whether two figures are no further apart than some slack, or than their intervals allow.
func agreeWithin(a, b analysis.Estimate, slack analysis.Nanos) bool {
	return near(a.Value, b.Value, slack) || a.Low <= b.High && b.Low <= a.High
}

// sameSplit compares the components as shares of the round trip, since a host's pace may change between two runs.
func sameSplit(c Check, plain, slowed *analysis.Series) Check {
	if slowed.Typical == nil {
		return c.judge(false, "with them no exchange was split")
	}
	added := slowed.Instrument.Value - plain.Instrument.Value
	moved := func(component analysis.Component) analysis.Nanos {
		change := slowed.Typical.In(component)*plain.Typical.RTT/slowed.Typical.RTT - plain.Typical.In(component)
		return max(change, -change)
	}
	most := slices.MaxFunc([]analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace, analysis.Unattributed},
		func(a, b analysis.Component) int { return cmp.Compare(moved(a), moved(b)) })
	addsUp := agreeWithin(slowed.StampedRTT.P50, slowed.RTT.P50, max(slight*slowed.RTT.P50.Value, added/10))
	return c.judge(added > 0 && addsUp && moved(most) <= max(added/10, slight*plain.Typical.RTT),
		"they cost %s more; %s moved most, by %s, and the parts make %s of %s", show(added), most, show(moved(most)),
		show(slowed.StampedRTT.P50.Value), show(slowed.RTT.P50.Value))
}
