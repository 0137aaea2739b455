package compose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/units"
)

func hasFlows(s *analysis.Series) bool { return len(s.Flows) > 1 }

func verdictOnFlows(slow, lossy bool) string {
	return strings.Join(where([]string{when(slow, "slow"), when(lossy, "lossy")}, isSet), ", ")
}

// addFlows has a row for each group of flows, and in detail one for each flow.
func addFlows(d *document.Document, run *analysis.Summary) {
	spread := where(run.Series, func(s *analysis.Series) bool { return len(s.Flows) > 0 })
	groups := document.Table{
		Name: "flow-groups", Caption: "Flows, grouped where they differ, µs", Footnotes: caveats(spread...),
	}
	flows := document.Table{
		Name: "flows", Caption: "Each flow's round trips, in all rounds, µs", Footnotes: caveats(spread...),
	}
	for _, s := range spread {
		for _, g := range s.FlowGroups {
			ports := strings.ReplaceAll(strings.Trim(fmt.Sprint(g.Ports), "[]"), " ", ", ")
			verdict := verdictOnFlows(g.Slow, g.Lossy)
			groups.Add(words("series", nameOf(s)), number("flows", strconv.Itoa(len(g.Ports))),
				number("p50", micros(g.P50)),
				number("sent", units.Count(g.Sent)), number("lost", units.Count(g.Lost)),
				words("verdict", verdict+when(len(s.FlowGroups) == 1 && hasFlows(s) &&
					s.Flows[0].Timed(), "none stands out")),
				words("source ports", ports).At(document.Page))
			if verdict != "" {
				groups.Footnotes = append(groups.Footnotes, s.Name+", "+verdict+": from "+ports+".")
			}
		}
		for _, f := range s.Flows {
			flows.Add(words("series", nameOf(s)), words("port", strconv.Itoa(int(f.Port))),
				only(f.FarPort != 0, words("far port", strconv.Itoa(int(f.FarPort)))),
				number("sent", units.Count(f.Sent)), number("lost", units.Count(f.Lost)),
				noMargin(percentile(f.RTT, analysis.P50)), noMargin(percentile(f.RTT, analysis.P99)),
				words("verdict", verdictOnFlows(f.Slow, f.Lossy)))
		}
	}
	d.Section("Flows", "The flows took turns exchange by exchange, in shuffled order. Where a network "+
		"hashes the ports, "+
		"each keeps to one of its routes.")
	d.Add(document.Always, groups)
	d.Add(document.Detail, flows)
}

// flowFinding speaks of the first series whose flows differ, or else says that none do.
func flowFinding(all []*analysis.Series) string {
	for _, s := range all {
		var phrases []string
		for _, g := range s.FlowGroups {
			of := fmt.Sprintf("%d of %d flows", len(g.Ports), s.Conditions.Flows)
			if g.Slow {
				phrases = append(phrases,
					fmt.Sprintf("%s take %s where the fastest take %s", of, spelled(g.P50),
						spelled(s.FlowGroups[0].P50)))
			}
			if g.Lossy {
				phrases = append(phrases, fmt.Sprintf("%s lose %s", of, units.Percent(float64(g.Lost)/float64(g.Sent))))
			}
		}
		if phrases != nil {
			return "In " + s.Name + ", " + listed(phrases) + "."
		}
	}
	spread := where(all, hasFlows)
	untold := func(s *analysis.Series) bool {
		return slices.ContainsFunc(s.Flows, func(f analysis.Flow) bool { return !f.Timed() })
	}
	return when(len(spread) > 0 && !slices.ContainsFunc(spread, untold),
		"No flow stands out from the others, in its median or its loss.")
}
