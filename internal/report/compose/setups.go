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
func conditionsOf(run *analysis.Summary) string {
	h := &run.Header
	var ends []record.Host
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		if host := h.Host(role); host != nil {
			ends = append(ends, *host)
		}
	}
	place := strings.Join(list.Map(ends, func(host record.Host) string { return host.Name + aboutLink(host.Path) }), " to ")
	if h.Lab != nil {
		place = "Simulated in one machine (" + strings.Join(append([]string{h.Lab.Topology}, h.Lab.Injected...), ", ") + ")"
	}
	labelled := func(label string, values []string) string { return when(len(values) > 0, label+list.Names(values)) }
	sent, lost := totals(run.Series)
	return strings.Join(where([]string{
		place,
		labelled("Linux ", distinct(ends, func(host record.Host) string { return host.Kernel })),
		labelled("wait: ", distinct(run.Series, func(s *analysis.Series) string { return string(s.Conditions.Wait) })),
		labelled("pause: ", distinct(run.Series, func(s *analysis.Series) string {
			return when(s.Conditions.Pause > 0, spelled(analysis.Nanos(s.Conditions.Pause)))
		})),
		labelled("with ", distinct(run.Series, func(s *analysis.Series) string {
			return strings.TrimPrefix(setting(s), " with ")
		})),
		labelled("stamps: ", distinct(run.Series, func(s *analysis.Series) string { return s.StampSource })),
		counted(sent, "exchange") + " in " + counted(max(1, run.Runs), "run") + ", " +
			cmp.Or(when(lost > 0, units.Count(lost)), "none") + " lost" + when(run.Partial, ", cut short"),
		when(!h.Started.IsZero(), h.Started.UTC().Format("2 January 2006")),
	}, isSet), "; ") + "."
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
	const mostConditions = 6
	var named seriesList
	var conditions []string
	for _, setUp := range all {
		for _, s := range where(setUp.Series, hasMedian) {
			renamed := *s
			renamed.Name += ", " + setUp.Name
			named = append(named, &renamed)
		}
		conditions = append(conditions, setUp.Name+": "+conditionsOf(setUp.Summary))
	}
	likes := list.Groups(named, func(s *analysis.Series) variety {
		like := variety{s.Layer, s.Size, s.Conditions}
		like.conditions.Wait = "" // which may be how the set-ups differ
		return like
	})
	shown := slices.Concat(spread(likes, max(1, maxRows/len(all)))...)
	shown = shown[:min(len(shown), maxRows)]
	if d.Conditions == "" {
		d.Conditions = strings.Join(conditions[:min(len(conditions), mostConditions)], " ")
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
