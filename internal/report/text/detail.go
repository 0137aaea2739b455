package text

import (
	"fmt"
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

var components = []analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace, analysis.Unattributed}

func (p *page) details(s *analysis.Summary) {
	for _, series := range s.Series {
		p.seriesDetail(series)
	}
	for _, host := range s.Header.Hosts {
		p.heading(fmt.Sprintf("%s %s", host.Role, host.Name))
		p.facts(append([]record.Fact{
			{Name: "kernel", Value: host.Kernel},
			{Name: "rawlat", Value: host.Version},
			{Name: "address", Value: when(host.Path.Address.IsValid(), host.Path.Address.String())},
			{Name: "gateway", Value: when(host.Path.Gateway.IsValid(), host.Path.Gateway.String())},
			{Name: "pinned to CPUs", Value: strings.Trim(fmt.Sprint(host.CPUs), "[]")},
			{Name: "stamps", Value: string(host.Stamps)},
		}, host.Facts...))
	}
	p.heading("run")
	p.facts([]record.Fact{
		{Name: "started", Value: s.Header.Started.Format(time.RFC3339)},
		{Name: "command", Value: strings.Join(s.Header.Command, " ")},
	})
}

func (p *page) facts(facts []record.Fact) {
	for _, fact := range facts {
		if fact.Value != "" {
			p.wrap("  ", fact.Name+": "+fact.Value+when(fact.Concern != "", " ("+fact.Concern+")"))
		}
	}
}

func (p *page) seriesDetail(s *analysis.Series) {
	p.heading(nameOf(s) + ": us, with 95% intervals")
	p.wrap("", fmt.Sprintf("%s sent; stamps: %s; %s of the instrumented exchanges are split%s",
		units.Count(s.Sent), s.StampSource, units.Percent(s.StampedShare),
		when(s.ProbeEffect.Known(), "; probe effect "+Signed(s.ProbeEffect.Value)+" "+margin(s.ProbeEffect))))
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		for _, setting := range s.Settings[role] {
			setting.Name = string(role) + " " + setting.Name
			p.facts([]record.Fact{setting})
		}
	}
	t := newTable("", "min", "p50", "p99", "p99.9", "max", "mean")
	add := func(name string, stats *analysis.Stats) {
		if stats == nil {
			return
		}
		t.add(name, Micros(stats.Min), Micros(stats.P50.Value), Micros(stats.P99.Value), Micros(stats.P999.Value),
			Micros(stats.Max), Micros(stats.Mean.Value))
		if stats.Mean.Bounded() {
			t.add("", "", bounds(stats.P50), bounds(stats.P99), bounds(stats.P999), "", bounds(stats.Mean))
		}
	}
	add("round trip", s.RTT)
	if s.BareRTT != s.RTT {
		add("bare", s.BareRTT)
	}
	for _, component := range components {
		add(string(component), s.Components.Of(component))
		if component == analysis.Network {
			add("  switch", s.Switch)
		}
	}
	p.table("", t)

	t = newTable("segment", "of", "near p50", "near p99", "p50", "95%", "p99")
	for i, segment := range s.Segments {
		step := func(j *analysis.Journey) string {
			if j == nil {
				return withheld
			}
			return Micros(j.Steps[i].Mean)
		}
		t.add(segment.Name, map[analysis.Component]string{
			analysis.Network: "net", analysis.Stack: "stack", analysis.Userspace: "user", analysis.Unattributed: "mixed",
		}[segment.Component], step(s.Typical), step(s.Tail),
			Micros(segment.Stats.P50.Value), margin(segment.Stats.P50), Micros(segment.Stats.P99.Value))
	}
	for _, span := range s.Spans {
		t.add("span: "+span.Name, "", "", "", Micros(span.Stats.P50.Value), margin(span.Stats.P50), Micros(span.Stats.P99.Value))
	}
	p.blank()
	p.table("", t)
}
