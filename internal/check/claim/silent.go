package claim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/rawlat/record"
)

// unanswered says what a claim covers and the path did not answer, or returns "".
func (c Claim) unanswered(runs []*analysis.Summary) string {
	packet, silentRuns := packetSize(runs), map[string]int{}
	for _, run := range runs {
		for _, name := range list.Distinct(c.silentIn(run, packet)) {
			silentRuns[name]++
		}
	}
	if len(silentRuns) == 0 {
		return ""
	}
	names := list.Map(slices.Sorted(maps.Keys(silentRuns)), func(name string) string {
		return name + text.When(silentRuns[name] < len(runs), fmt.Sprintf(" (in %d of %d runs)", silentRuns[name], len(runs)))
	})
	return "answers from " + strings.Join(names, ", ") + ", which the claim covers and which got none: let the probes through" +
		text.When(c.Layer == "" || c.Size == nil, ", or name a layer and a size that were answered")
}

// unmeasured says what a claim covers and every run ended before, or returns "".
func (c Claim) unmeasured(runs []*analysis.Summary) string {
	planned := gather(runs, func(*analysis.Series) bool { return true })
	missing := list.Where(c.pick(planned, packetSize(runs)), func(r Repeats) bool {
		return !slices.ContainsFunc(r, func(s *analysis.Series) bool { return s.Sent > 0 })
	})
	if len(missing) == 0 {
		return ""
	}
	return "a run that gets as far as " + list.Names(list.Map(missing, func(r Repeats) string { return r[0].Name })) +
		", which the claim covers"
}

// straggling says which pair is missing from a series' figures, or returns "".
func straggling(repeats Repeats) string {
	i := slices.IndexFunc(repeats, (*analysis.Series).Straggles)
	if i < 0 {
		return ""
	}
	straggler := repeats[i].Stragglers[0]
	return "a run in which every pair keeps up" +
		text.When(!straggler.Silent, ", or --count without --duration, which gives each an equal share") + ": " + straggler.String()
}

func (c Claim) silentIn(run *analysis.Summary, packet record.Size) (names []string) {
	all := list.Map(run.Series, func(s *analysis.Series) Repeats { return Repeats{s} })
	for _, covered := range c.pick(all, packet) {
		switch s := covered[0]; {
		case s.Sent > 0 && s.RTT == nil:
			names = append(names, s.Name)
		case !c.AtLeast && run.EndedInOutage(s):
			names = append(names, s.Name+" at the end")
		}
	}
	for _, silence := range run.Silences() {
		if !c.reaches(silence, run, packet) {
			continue
		}
		name := string(silence.Layer) + text.When(silence.Operation != "", "/"+string(silence.Operation))
		names = append(names, name+text.When(silence.From > 0, " at its larger sizes"))
	}
	return names
}

// reaches reports whether a claim covers any of a silence.
func (c Claim) reaches(silence analysis.Silence, run *analysis.Summary, packet record.Size) bool {
	switch {
	case c.Layer != "" && c.Layer != silence.Layer, c.Operation != "" && silence.From > 0 && c.Operation != silence.Operation:
		return false
	case c.Size != nil:
		return *c.Size >= silence.From
	}
	i := slices.IndexFunc(run.Series, func(s *analysis.Series) bool { return s.Layer == silence.Layer })
	return i < 0 || fitsPacket(run.Series[i], silence.From, packet)
}
