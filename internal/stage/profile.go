package stage

import (
	"cmp"
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

const maxFunctions = 5 // of a Stage

// Profile is what in the kernels takes the time of a series' exchanges. It is empty for a run that took no samples.
type Profile struct {
	// Stages is in the order of the segments, and within each the largest first. Those of a segment add up to its mean.
	Stages []Stage `json:"stages,omitempty"`
	// HostStages has each host's stages over all its segments.
	HostStages []Stage `json:"host_stages,omitempty"`
	// Chains divides Stages further.
	Chains []Chain `json:"-"`
	// SamplesLost counts those for which there was no room. The exchanges that they would have covered are left out.
	SamplesLost int `json:"samples_lost,omitempty"`
}

// Stage is the time that one part of a host takes.
type Stage struct {
	Host    record.Role    `json:"host"`
	Segment string         `json:"segment,omitempty"`
	Name    Name           `json:"stage"`
	Mean    stats.Estimate `json:"mean_ns"` // in one exchange
	// Functions has the largest, the largest first.
	Functions []Function `json:"functions"`
}

// Function is a kernel function's or a BPF program's part of a stage, with the helpers that it calls.
type Function struct {
	Name string      `json:"name"`
	Mean stats.Nanos `json:"mean_ns"`
}

// Chain is the time in one chain of calls.
type Chain struct {
	Segment string
	Stage   Name
	Call    *record.Call // nil for time in userspace, and for a wait
	Mean    stats.Nanos
}

// part is a stage of one segment, while it is being summed.
type part struct {
	Stage
	// counting is the variance that the number of samples leaves. drift is the
	// reach that the segment's own interval gives, which a host's segments have in common.
	counting, drift float64
}

// Finish divides the series' segments, from which the hooks have been taken out.
func (g *Gatherer) Finish(segments breakdown.Segments) Profile {
	if g == nil {
		return Profile{}
	}
	profile := Profile{SamplesLost: g.lost}
	var parts []part
	for _, cut := range segments {
		s := g.segments[cut.Name]
		if s != nil && s.usual.exchanges > 0 && cut.Stats.At(stats.Mean).Known() {
			divided, chains := s.divide(cut)
			parts, profile.Chains = append(parts, divided...), append(profile.Chains, chains...)
		}
	}
	profile.Stages = list.Map(parts, func(p part) Stage { return sum([]part{p}) })
	for _, same := range list.Groups(parts, func(p part) key { return key{host: p.Host, name: p.Name} }) {
		whole := sum(same)
		whole.Segment = ""
		profile.HostStages = append(profile.HostStages, whole)
	}
	return profile
}

// key tells stages apart.
type key struct {
	host    record.Role
	segment string
	name    Name
}

// divide returns a segment's stages, the largest first, and their chains.
func (s *segment) divide(cut breakdown.Segment) (parts []part, chains []Chain) {
	mean, median := cut.Stats.At(stats.Mean), cut.Stats.At(stats.P50)
	stalls := min(s.excess/float64(max(s.exchanges, 1)), max(float64(mean.Value), 0))
	usual := float64(mean.Value) - stalls
	// add takes a part of the segment's time, which is known to within reach.
	add := func(time, reach float64, divided shares) {
		byStage := map[Name]float64{}
		for i, at := range divided.sites {
			known := slices.IndexFunc(parts, func(p part) bool { return p.Name == at.stage })
			if known < 0 {
				known, parts = len(parts), append(parts,
					part{Stage: Stage{Host: cut.Host, Segment: cut.Name, Name: at.stage}})
			}
			p, own := &parts[known], stats.Nanos(time*divided.bySite[i])
			p.Mean.Value += own
			byStage[at.stage] += divided.bySite[i]
			if at.function != "" {
				p.Functions = append(p.Functions, Function{at.function, own})
			}
			chains = append(chains, Chain{cut.Name, at.stage, at.call, own})
		}
		for i := range parts {
			if share, has := byStage[parts[i].Name]; has {
				parts[i].counting += time * time * divided.variance[parts[i].Name]
				parts[i].drift += share * reach
			}
		}
	}
	// The interval of the mean is that of the stalls, where there are any.
	add(usual, median.Reach(), s.usualShares(usual))
	if stalls > 0 {
		add(stalls, min(mean.Reach(), 2*stalls), s.stalledShares())
	}
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(b.Mean.Value, a.Mean.Value) })
	return parts, chains
}

// sum adds up parts of one stage.
func sum(parts []part) Stage {
	var value, counting, drift float64
	var functions []Function
	for _, p := range parts {
		value, counting, drift = value+float64(p.Mean.Value), counting+p.counting, drift+p.drift
		functions = append(functions, p.Functions...)
	}
	whole := parts[0].Stage
	whole.Mean = notNegative(stats.Around(value, math.Hypot(z95*math.Sqrt(clustering*counting), drift)))
	whole.Functions = Largest(functions)
	return whole
}

func notNegative(e stats.Estimate) stats.Estimate {
	e.Low = max(e.Low, min(e.Value, 0))
	return e
}

// Largest adds up each function's times, and keeps the largest.
func Largest(functions []Function) []Function {
	summed := []Function{}
	for _, same := range list.Groups(functions, func(f Function) string { return f.Name }) {
		whole := Function{Name: same[0].Name}
		for _, f := range same {
			whole.Mean += f.Mean
		}
		summed = append(summed, whole)
	}
	slices.SortStableFunc(summed, func(a, b Function) int { return cmp.Compare(b.Mean, a.Mean) })
	return slices.Clone(summed[:min(len(summed), maxFunctions)])
}
