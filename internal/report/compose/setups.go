package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// conditionsOf says in one sentence where and how a run was made, for a caption.
func conditionsOf(run *analysis.Summary) string { return setUpOf(run, nil) + "; " + extentOf(run) }

// setUpOf says where and how a run was made, with those of its hosts' facts that set it apart from others.
func setUpOf(run *analysis.Summary, apart []string) string {
	h := &run.Header
	ends := endsOf(h)
	place := strings.Join(list.Map(ends, func(host record.Host) string { return host.Name + aboutLink(host.Path) }), " to ")
	if h.Lab != nil {
		place = "Simulated in one machine (" + strings.Join(append([]string{h.Lab.Topology}, h.Lab.Injected...), ", ") + ")"
	}
	labelled := func(label string, values []string) string { return when(len(values) > 0, label+list.Names(values)) }
	// What only some series have must not pass for a condition of all.
	ofSeries := func(label string, valueOf func(*analysis.Series) string) string {
		having := len(where(list.Map(run.Series, valueOf), isSet))
		return labelled(label, distinct(run.Series, valueOf)) +
			when(having > 0 && having < len(run.Series), fmt.Sprintf(" in %d of %d series", having, len(run.Series)))
	}
	overIP := slices.ContainsFunc(run.Series, func(s *analysis.Series) bool { return !s.Bypass && s.Layer != record.Eth })
	return strings.Join(where([]string{
		place,
		labelled("Linux ", distinct(ends, func(host record.Host) string { return host.Kernel })),
		labelled("IPv", distinct(ends, func(host record.Host) string {
			address := host.Path.Address.Unmap()
			return when(overIP, when(address.Is4(), "4")+when(address.Is6(), "6"))
		})),
		labelled("CPU quota: ", distinct(h.Hosts, func(host record.Host) string {
			return when(host.CPUQuota > 0, units.Cores(host.CPUQuota)+" on the "+string(host.Role))
		})),
		list.Names(apart),
		labelled("", distinct(h.MPI, func(rank record.MPIRank) string { return rank.Library.Version })),
		labelled("MPI over ", distinct(where(run.Series, isMPI), way)),
		ofSeries("wait: ", func(s *analysis.Series) string { return string(s.Conditions.Wait) }),
		ofSeries("pause: ", func(s *analysis.Series) string {
			return when(s.Conditions.Pause > 0, spelled(analysis.Nanos(s.Conditions.Pause)))
		}),
		ofSeries("with ", func(s *analysis.Series) string { return strings.TrimPrefix(setting(s), " with ") }),
		ofSeries("spacing: ", func(s *analysis.Series) string { return when(s.Conditions.Poisson, "Poisson") }),
		ofSeries("flows: ", func(s *analysis.Series) string {
			return when(s.Conditions.Flows > 1, fmt.Sprint(s.Conditions.Flows))
		}),
		ofSeries("DSCP ", func(s *analysis.Series) string {
			return when(s.Conditions.DSCP > 0, fmt.Sprint(s.Conditions.DSCP))
		}),
		ofSeries("stamps: ", func(s *analysis.Series) string { return s.StampSource }),
	}, isSet), "; ")
}

// extentOf says how much some runs measured, and when.
func extentOf(runs ...*analysis.Summary) string {
	var sent, lost, count int
	for _, run := range runs {
		ownSent, ownLost := totals(run.Series)
		sent, lost, count = sent+ownSent, lost+ownLost, count+max(1, run.Runs)
	}
	days := distinct(runs, func(run *analysis.Summary) string {
		return when(!run.Header.Started.IsZero(), run.Header.Started.UTC().Format("2 January 2006"))
	})
	return counted(sent, "exchange") + " in " + counted(count, "run") + ", " +
		cmp.Or(when(lost > 0, units.Count(lost)), "none") + " lost" +
		when(slices.ContainsFunc(runs, func(run *analysis.Summary) bool { return run.Partial }), ", cut short") +
		when(len(days) > 0, "; "+list.Names(days)) + "."
}

func endsOf(h *record.Header) (ends []record.Host) {
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		if host := h.Host(role); host != nil {
			ends = append(ends, *host)
		}
	}
	return ends
}

// unsaidFacts returns the facts on a run's two ends, less those that a caption gives in other words or has no use for.
func unsaidFacts(run *analysis.Summary) (facts []string) {
	said := []string{"name", "kernel", "stamps", "address", "gateway", "link", "CPU quota", "set-up"}
	for _, host := range endsOf(&run.Header) {
		for _, fact := range factsOf(&host) {
			if fact.Value != "" && !slices.Contains(said, fact.Name) {
				facts = append(facts, string(host.Role)+" "+fact.Name+": "+fact.Value)
			}
		}
	}
	return list.Distinct(facts)
}

// conditionsOfAll has a sentence for each of several set-ups. Those that read alike and share a name are one.
func conditionsOfAll(all []SetUp) string {
	const most = 6
	having := map[string]int{}
	for _, s := range all {
		for _, fact := range unsaidFacts(s.Summary) {
			having[fact]++
		}
	}
	describe := func(s SetUp) string {
		apart := where(unsaidFacts(s.Summary), func(fact string) bool { return having[fact] < len(all) })
		return s.Name + ": " + setUpOf(s.Summary, apart)
	}
	sentences := list.Map(list.Groups(all, describe), func(same []SetUp) string {
		return describe(same[0]) + "; " + extentOf(list.Map(same, func(s SetUp) *analysis.Summary { return s.Summary })...)
	})
	return strings.Join(sentences[:min(len(sentences), most)], " ") +
		when(len(sentences) > most, fmt.Sprintf(" Not described: %d more.", len(sentences)-most))
}

// SetUp is one of several ways in which a path was set up: its one run, or its repeats pooled.
type SetUp struct {
	Name string
	*analysis.Summary
}

// SetUps returns the report that sets several set-ups side by side. It is not for a terminal.
func SetUps(all []SetUp) document.Document {
	d := document.Document{
		Title: fmt.Sprint(len(all), " set-ups side by side"), TitleLevel: document.Page, Overall: true,
		Repeated: !slices.ContainsFunc(all, func(s SetUp) bool { return s.Runs < 2 }),
	}
	AddSetUps(&d, all)
	return d
}

// AddSetUps draws several set-ups in one figure, with like series together.
func AddSetUps(d *document.Document, all []SetUp) {
	var named seriesList
	for _, setUp := range all {
		for _, s := range where(setUp.Series, hasMedian) {
			renamed := *s
			renamed.Name += ", " + setUp.Name
			named = append(named, &renamed)
		}
	}
	likes := list.Groups(named, func(s *analysis.Series) variety {
		like := variety{s.Layer, s.Size, s.Conditions}
		like.conditions.Wait = "" // which may be how the set-ups differ
		return like
	})
	shown := slices.Concat(spread(likes, max(1, maxRows/len(all)))...)
	shown = shown[:min(len(shown), maxRows)]
	if d.Conditions == "" {
		d.Conditions = conditionsOfAll(all)
	}
	intervals := interval(d)
	if !d.Repeated {
		intervals = "each run's precision, or for repeats the 95% confidence interval"
	}
	d.Section("Side by side", "")
	if split := where(shown, hasTypical); len(split) > 0 {
		bars := barsOf(split, analysis.P50)
		bars.Title = "typical " + rttAxis
		addFigure(d, "set-ups", bars, split, len(named), "Each set-up's typical round trip"+ofStamped(split...)+
			", by component."+strings.Replace(whiskers(d), interval(d), intervals, 1))
	}
	if slices.ContainsFunc(shown, func(s *analysis.Series) bool { return !hasTypical(s) }) {
		addFigure(d, "set-ups-round-trips", mediansOf(shown), shown, len(named),
			"Each set-up's medians, with "+intervals+".")
	}
}
