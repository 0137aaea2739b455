package stage

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Hosts returns those that have stages.
func (p *Profile) Hosts() []record.Role {
	return list.Keys(p.HostStages, func(s Stage) record.Role { return s.Host })
}

// Of returns a host's stage over all its segments. One that no sample fell in took no time.
func (p *Profile) Of(host record.Role, name Name) Stage {
	for _, s := range p.HostStages {
		if s.Host == host && s.Name == name {
			return s
		}
	}
	return Stage{Host: host, Name: name}
}

// Compare orders stages as a message meets them, with those of programs and modules last.
func Compare(a, b Name) int {
	place := func(name Name) uint { return uint(slices.Index(Order[:], name)) }
	return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a, b))
}

// Pool combines repeats, whose segments are alike. Each figure is the mean of the runs', with the interval
// of their spread. A host that was not sampled in every run is left out, since its stages would not add up.
func Pool(runs []Profile) (pooled Profile) {
	everywhere := func(s Stage) bool {
		return !slices.ContainsFunc(runs, func(run Profile) bool { return !slices.Contains(run.Hosts(), s.Host) })
	}
	var stages, hostStages []Stage
	for _, run := range runs {
		stages = append(stages, list.Where(run.Stages, everywhere)...)
		hostStages = append(hostStages, list.Where(run.HostStages, everywhere)...)
		pooled.SamplesLost += run.SamplesLost
	}
	pooled.Stages, pooled.HostStages = poolStages(stages, len(runs)), poolStages(hostStages, len(runs))
	segments := list.Keys(pooled.Stages, func(s Stage) string { return s.Segment })
	slices.SortStableFunc(pooled.Stages, func(a, b Stage) int {
		return cmp.Or(slices.Index(segments, a.Segment)-slices.Index(segments, b.Segment),
			cmp.Compare(b.Mean.Value, a.Mean.Value))
	})
	for _, run := range runs {
		for _, c := range run.Chains {
			if slices.Contains(segments, c.Segment) {
				c.Mean /= stats.Nanos(len(runs))
				pooled.Chains = append(pooled.Chains, c)
			}
		}
	}
	return pooled
}

func poolStages(stages []Stage, runs int) (pooled []Stage) {
	for _, same := range list.Groups(stages, func(s Stage) key { return key{s.Host, s.Segment, s.Name} }) {
		// In the other runs it took no time.
		means := make([]stats.Estimate, max(runs, len(same)))
		var functions []Function
		for i, s := range same {
			means[i] = s.Mean
			for _, f := range s.Functions {
				functions = append(functions, Function{f.Name, f.Mean / stats.Nanos(runs)})
			}
		}
		whole := same[0]
		whole.Mean, whole.Functions = notNegative(stats.Across(means)), Largest(functions)
		pooled = append(pooled, whole)
	}
	return pooled
}
