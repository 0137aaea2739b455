package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/control/shell"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Run returns the report on one run.
func Run(s *analysis.Summary) document.Document {
	return document.Document{
		Title:    cmp.Or(s.Header.Label, titleOf(&s.Header)),
		Subtitle: subtitleOf(s),
		Findings: findings(s),
		Warnings: s.Warnings,
		Sections: []document.Section{
			breakdownSection(s.Series),
			roundTripSection(s.Series),
			journeySection(s.Series),
			tailSection(s.Series),
			sizeSection(s),
			conditionSection(s.Series),
			timeSection(s.Series),
			probeEffectSection(s.Series),
			setUpSection(s),
			Command(&s.Header),
		},
	}
}

func titleOf(h *record.Header) string {
	prober, reflector := h.Host(record.Prober), h.Host(record.Reflector)
	switch {
	case h.Lab != nil:
		return "Latency in the " + h.Lab.Topology + " lab"
	case prober == nil || reflector == nil:
		return "Latency"
	}
	return "Latency from " + prober.Name + " to " + reflector.Name
}

func subtitleOf(s *analysis.Summary) string {
	sent := 0
	for _, series := range s.Series {
		sent += series.Sent
	}
	return when(s.Header.Label != "", titleOf(&s.Header)+". ") +
		when(s.Header.Lab != nil, "A network simulated inside one machine, with no NIC or cable. ") +
		fmt.Sprintf("%s in %s, %s. Every time is a full round trip or a part of one.",
			counted(sent, "exchange"), counted(s.Rounds, "round"), s.Header.Started.UTC().Format("2 January 2006, 15:04 MST"))
}

// Command returns the section that says how to repeat a run.
func Command(h *record.Header) document.Section {
	return document.Section{Title: "To repeat this run", Verbatim: shell.Join(h.Command)}
}

func setUpSection(s *analysis.Summary) document.Section {
	notes := slices.Clone(s.Notes)
	for _, skip := range s.Header.Skipped {
		notes = append(notes, "Skipped "+string(skip.Layer)+": "+skip.Reason)
	}
	settings := document.Table{
		Name: "settings", Caption: "What each end chose for a series", Head: []string{"series", "host", "setting", "value"},
		Words: []int{1, 2, 3}, Detail: true,
	}
	for _, sweep := range groups(s.Series, sweepOf) {
		for _, role := range []record.Role{record.Prober, record.Reflector} {
			for _, fact := range sweep[0].Settings[role] {
				settings.Add(sweepName(sweep[0]), string(role), fact.Name, fact.Value+when(fact.Concern != "", " ("+fact.Concern+")"))
			}
		}
	}
	return document.Section{Title: "Hosts and path", Lead: pathOf(&s.Header), Tables: []document.Table{hostTable(&s.Header), settings}, Notes: notes}
}

func pathOf(h *record.Header) string {
	var stops []string
	for _, role := range []record.Role{record.Prober, record.Observer, record.Reflector} {
		if host := h.Host(role); host != nil {
			stops = append(stops, host.Name+when(host.Path.Interface != "", " ("+host.Path.Interface+")"))
		}
	}
	return when(len(stops) > 1, "The path: "+strings.Join(stops, " → ")+", and back. The prober sends, and the reflector answers.")
}

// hostTable has a column for each role and a row for each fact that any host has.
func hostTable(h *record.Header) document.Table {
	t := document.Table{Name: "hosts", Caption: "The hosts", Head: []string{""}, Words: []int{1, 2, 3}}
	roles := []record.Role{record.Prober, record.Reflector, record.Observer}
	rowOf := map[string]int{}
	for column, role := range roles {
		t.Head = append(t.Head, string(role))
		host := h.Host(role)
		if host == nil {
			continue
		}
		for _, fact := range where(factsOf(host), func(f record.Fact) bool { return f.Value != "" }) {
			if _, seen := rowOf[fact.Name]; !seen {
				rowOf[fact.Name] = len(t.Rows)
				t.Add(fact.Name, "", "", "")
			}
			t.Rows[rowOf[fact.Name]][column+1] = fact.Value + when(fact.Concern != "", " †")
			t.Footnotes = append(t.Footnotes, when(fact.Concern != "", "† "+fact.Name+": "+fact.Concern))
		}
	}
	t.Footnotes = distinct(where(t.Footnotes, func(note string) bool { return note != "" }))
	return t
}

func distinct(notes []string) (kept []string) {
	for _, same := range groups(notes, func(note string) string { return note }) {
		kept = append(kept, same[0])
	}
	return kept
}

func factsOf(host *record.Host) []record.Fact {
	path := host.Path
	return append([]record.Fact{
		{Name: "name", Value: host.Name},
		{Name: "interface", Value: path.Interface},
		{Name: "driver", Value: path.Driver},
		{Name: "speed", Value: linkOf(path)},
		{Name: "MTU", Value: when(path.MTU > 0, units.Count(path.MTU)+" B")},
		{Name: "address", Value: when(path.Address.IsValid(), path.Address.String())},
		{Name: "gateway", Value: when(path.Gateway.IsValid(), path.Gateway.String())},
		{Name: "kernel", Value: host.Kernel},
		{Name: "rawlat", Value: host.Version},
		{Name: "pinned to CPUs", Value: strings.Trim(fmt.Sprint(host.CPUs), "[]")},
		{Name: "stamps", Value: string(host.Stamps)},
	}, host.Facts...)
}

func linkOf(path record.Path) string {
	switch {
	case path.Loopback:
		return "loopback"
	case path.Virtual:
		return "virtual"
	}
	return when(path.Speed > 0, units.BitRate(path.Speed))
}
