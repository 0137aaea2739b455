package text

import (
	"math"
	"strings"

	"github.com/rawlat/rawlat/analysis"
)

const (
	minBar = 16
	maxBar = 40
)

// ink is how one part of a bar is drawn. The shades tell the parts apart
// without colour, and the colours (after Okabe and Ito) suit colour-blind readers.
type ink struct {
	name, glyph string
	style       style
}

var inks = [...]ink{
	{"switch", "█", "38;5;25"},
	{"network", "▓", "38;5;74"},
	{"stack", "▒", "38;5;214"},
	{"userspace", "░", "38;5;36"},
	{"unattributed", "·", "38;5;245"},
}

// parts is a journey's time for each of inks.
type parts [len(inks)]analysis.Nanos

func partsOf(j *analysis.Journey) parts {
	return parts{
		j.InSwitch(), j.In(analysis.Network) - j.InSwitch(),
		j.In(analysis.Stack), j.In(analysis.Userspace), j.In(analysis.Unattributed),
	}
}

// bar rounds the running total, so that the errors of the parts do not add up.
func (p *page) bar(times parts, perCell analysis.Nanos) string {
	var bar strings.Builder
	total, drawn := analysis.Nanos(0), 0
	for i, time := range times {
		total += time
		cells := max(0, int(math.Round(float64(total/perCell)))-drawn)
		bar.WriteString(p.paint(inks[i].style, strings.Repeat(inks[i].glyph, cells)))
		drawn += cells
	}
	return bar.String()
}

// breakdown writes one journey of each series that has it, with bars on one scale.
func (p *page) breakdown(title string, all []*analysis.Series, pick func(*analysis.Series) *analysis.Journey) {
	t := newTable("", "network", "(switch)", "stack", "userspace", "unattrib.")
	var bars []parts
	var present parts
	longest := analysis.Nanos(1)
	for _, series := range all {
		j := pick(series)
		if j == nil {
			continue
		}
		cell := func(c analysis.Component) string { return when(series.Components.Of(c) != nil, Micros(j.In(c))) }
		t.add(nameOf(series), cell(analysis.Network), when(series.Switch != nil, "("+Micros(j.InSwitch())+")"),
			cell(analysis.Stack), cell(analysis.Userspace), cell(analysis.Unattributed))
		bars, longest = append(bars, partsOf(j)), max(longest, j.RTT)
		for i, time := range partsOf(j) {
			present[i] += time
		}
	}
	if bars == nil {
		return
	}
	p.heading(title)
	texts, used := t.layOut(width - gutter - minBar)
	cells := max(1, min(maxBar, width-gutter-used))
	p.line(p.paint(faint, texts[0]))
	for i, times := range bars {
		p.line(texts[i+1] + spaces(gutter) + p.bar(times, longest/analysis.Nanos(cells)))
	}
	p.legend(present, used+gutter+cells)
}

func (p *page) legend(present parts, rightEdge int) {
	var legend string
	for i, ink := range inks {
		if present[i] <= 0 {
			continue
		}
		if i == 1 && present[0] > 0 {
			ink.name = "rest of network"
		}
		legend += "  " + p.paint(ink.style, ink.glyph) + " " + ink.name
		rightEdge -= columns("  " + ink.glyph + " " + ink.name)
	}
	p.line(spaces(rightEdge) + legend)
}
