package compose

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
)

const maxRows = 44 // of a figure, so that it fits a printed page

// inSwitch is the part of analysis.Network that an observed switch took.
const inSwitch = analysis.Switch

// part is one colour of a bar. Neighbours differ in lightness, so that a bar reads in grey and to every eye.
type part struct {
	component analysis.Component
	colour    uint32
	ansi      uint8
	glyph     string
	phrase    string
}

var (
	// parts is in the order of a bar.
	parts = []part{
		{inSwitch, 0x08284d, 25, "█", "in the switch"},
		{analysis.Network, 0x4a9fd8, 74, "▓", "in the network"},
		{analysis.Transfer, 0xd999bd, 175, "▚", "in the transfer of long messages"},
		{analysis.Stack, 0xf5c451, 214, "▒", "in the kernel stack"},
		{analysis.Userspace, 0x008a62, 36, "░", "in userspace"},
		{analysis.Unattributed, 0xb4b4b4, 245, "·", "where the stamps cannot tell the components apart"},
	}
	// components leaves out the switch, which is within the network.
	components = parts[1:]
	// tableParts has the switch after the network.
	tableParts = slices.Concat(parts[1:2], parts[:1], parts[2:])
)

// partOf draws a component that it does not know as unattributed.
func partOf(segment analysis.Segment) part {
	for _, p := range parts {
		if p.component == segment.Component || p.component == inSwitch && segment.InSwitch() {
			return p
		}
	}
	return parts[len(parts)-1]
}

func (p part) key() figure.Key {
	return figure.Key{
		Label: string(p.component), Colour: figure.RGB(p.colour), Glyph: p.glyph, ANSI: p.ansi,
		Hatched: p.component == analysis.Transfer || p.component == analysis.Unattributed,
	}
}

// indent sets the switch off under the network, where parts are the rows of a table.
func (p part) indent() string { return when(p.component == inSwitch, "  ") }

// stats returns nil where the series has no such part. Network includes the switch.
func (p part) stats(s *analysis.Series) *analysis.Stats { return s.Part(p.component) }

// in returns the part's time in a journey. Network includes the switch.
func (p part) in(j *analysis.Journey) analysis.Nanos {
	if p.component == inSwitch {
		return j.InSwitch()
	}
	return j.In(p.component)
}

// keysOf lists the parts that some series has.
func keysOf(all ...*analysis.Series) (keys []figure.Key) {
	for _, p := range parts {
		if slices.ContainsFunc(all, func(s *analysis.Series) bool { return p.stats(s) != nil }) {
			key := p.key()
			if p.component == analysis.Network && keys != nil {
				key.Label = "rest of network"
			}
			keys = append(keys, key)
		}
	}
	return keys
}

// journeyOf returns the mean of the exchanges near p50 or p99.
func journeyOf(s *analysis.Series, near analysis.Statistic) *analysis.Journey {
	if near == analysis.P99 {
		return s.Tail
	}
	return s.Typical
}

func barsOf(all []*analysis.Series, near analysis.Statistic) figure.Bars {
	bars := figure.Bars{Keys: keysOf(all...)}
	for _, s := range all {
		j, rtt := journeyOf(s, near), s.RTT.At(near)
		if asStamped(s) {
			rtt = s.StampedRTT.At(near)
		}
		bar := figure.Bar{Label: nameOf(s), Low: us(rtt.Low), High: us(rtt.High)}
		for _, p := range parts {
			time := p.in(j)
			if p.component == analysis.Network {
				time -= j.InSwitch()
			}
			if time > 0 {
				bar.Parts = append(bar.Parts, figure.Part{Key: p.key(), Value: us(time)})
			}
		}
		if near == analysis.P50 {
			bar.Intervals = componentIntervals(s)
		}
		bars.Bars = append(bars.Bars, bar)
	}
	return bars
}

// componentIntervals returns the interval of each component's median, laid off from where it begins in a bar.
func componentIntervals(s *analysis.Series) (intervals [][2]float64) {
	var start analysis.Nanos
	for _, p := range parts {
		if e := p.stats(s).At(analysis.P50); e.Bounded() {
			intervals = append(intervals, [2]float64{us(start + e.Low), us(start + e.High)})
		}
		if p.component != inSwitch { // the network begins where its switch does
			start += p.in(s.Typical)
		}
	}
	return intervals
}

// whiskers is what a caption says of the intervals of typical bars.
func whiskers(d *document.Document) string {
	return " Whiskers give " + interval(d) + ": on a bar, of the median round trip; under it, of each component's " +
		"median, laid off from where that component begins."
}

// cell returns the part's time in a journey of a series, or its bounds. It is empty if the series has no such part.
func (p part) cell(s *analysis.Series, j *analysis.Journey) document.Cell {
	cell := number(string(p.component), micros(p.in(j)))
	bounded := p.component == analysis.Network && s.AtMost[p.component] != nil
	switch {
	case p.component == inSwitch: // in brackets, since it does not add to the total
		cell = number("("+cell.Head+")", "("+when(s.AtMost[inSwitch] != nil, "≥")+cell.Text+")")
	case bounded && p.stats(s) == nil:
		cell.Text = "≤" + micros(j.AtMost(p.component))
	case bounded:
		cell.Text += "–" + micros(j.AtMost(p.component))
	}
	return only(p.stats(s) != nil || bounded, cell)
}

// journeyTable has each series' journey by component, and then more cells that only a page has room for.
func journeyTable(name, caption string, all seriesList, near analysis.Statistic,
	more func(*analysis.Series) row,
) document.Table {
	caption += ofStamped(all...) + ", µs: the mean of the exchanges near " + labelOf(near)
	t := seriesTable(name, caption, all, func(s *analysis.Series) row {
		j := journeyOf(s, near)
		cells := row{number("total", micros(j.RTT)).At(document.Page)}
		for _, p := range tableParts {
			cells = append(cells, p.cell(s, j))
		}
		for _, cell := range more(s) {
			cells = append(cells, cell.At(document.Page))
		}
		return cells
	})
	t.Bars = barsOf(all, near)
	if len(distinct(all, hidingNetwork)) > 0 {
		t.Footnotes = append(t.Footnotes, "Network is only bounded where some of it lies in unattributed.")
	}
	return t
}

// hidingNetwork names the segments that hold some of a series' network and are unattributed.
func hidingNetwork(s *analysis.Series) string {
	hiding := where(s.Segments, func(segment analysis.Segment) bool { return segment.MayHold(analysis.Network) })
	return listed(list.Map(hiding, func(segment analysis.Segment) string { return "“" + segment.Name + "”" }))
}

// networkBound words the bound on a typical exchange's network. It returns "" if that is isolated.
func networkBound(s *analysis.Series) string {
	return when(hidingNetwork(s) != "",
		"network takes at most "+spelled(s.Typical.AtMost(analysis.Network))+", as the stamps cannot divide "+hidingNetwork(s))
}

func hasTypical(s *analysis.Series) bool { return s.Typical != nil }
func hasTail(s *analysis.Series) bool    { return s.Typical != nil && s.Tail != nil }

func addBreakdown(d *document.Document, run *analysis.Summary) {
	split := where(run.Series, hasTypical)
	d.Section("Where the time goes", "Network is the drivers, the adapters and what lies between them, stack is "+
		"the rest of the two kernels, "+
		"and userspace is waking the programs and turning the message round. "+
		when(run.Header.Trace != nil, "Transfer runs from a message's first segment to its last. ")+"Their means "+
		"add up to the total.")
	means := journeyTable("breakdown", "Where the time goes", split, analysis.P50, func(s *analysis.Series) row {
		wakeUp := glanceParts[2]
		return row{
			only(wakeUp.isIn(s), number("(wake-up)", "("+micros(wakeUp.in(s.Typical))+")")),
			number("stamps", s.StampSource), number("stamped", units.Percent(s.StampedShare)),
		}
	})
	if len(split) > 0 {
		means.Footnotes = append(means.Footnotes, takenOut(split))
	}
	if hasGlance(run) {
		d.Add(document.Long, means)
	} else {
		d.Add(document.Always, means)
	}
	caption := "Medians of the components" + ofStamped(split...) + ", µs, which do not add up"
	d.Add(document.Page, seriesTable("components", caption, split, func(s *analysis.Series) (cells row) {
		for _, p := range tableParts {
			median := estimate(string(p.component), p.stats(s).At(analysis.P50), micros)
			cells = append(cells, only(p.stats(s) != nil, median))
		}
		return cells
	}))
}

// growth is the component that grows most from a typical exchange to one near p99, and its segment that does.
type growth struct {
	part
	step int
	// Both are shares of all the growth.
	share, segmentShare float64
}

// tailSource ranks components and not segments, which would favour the network: its one segment holds both directions.
func tailSource(s *analysis.Series) (most growth, ok bool) {
	if !hasTail(s) || s.Tail.RTT < s.Typical.RTT+1 {
		return growth{}, false
	}
	all := s.Tail.RTT - s.Typical.RTT
	ofPart := func(p part) analysis.Nanos { return p.in(s.Tail) - p.in(s.Typical) }
	most.part = slices.MaxFunc(components, func(a, b part) int { return cmp.Compare(ofPart(a), ofPart(b)) })
	most.share = float64(ofPart(most.part) / all)
	for i, step := range s.Tail.Steps {
		share := float64((step.Mean - s.Typical.Steps[i].Mean) / all)
		if step.Component == most.component && share > most.segmentShare {
			most.step, most.segmentShare = i, share
		}
	}
	return most, true
}

func addTail(d *document.Document, run *analysis.Summary) {
	tailed := where(run.Series, hasTail)
	shown := spread(tailed, maxRows)
	bars := barsOf(shown, analysis.P99)
	bars.Title = "mean " + rttAxis + " near p99"
	for i, s := range shown {
		if most, ok := tailSource(s); ok {
			bars.Bars[i].Note = wholePercent(most.share) + " " + string(most.component)
		}
	}
	d.Section("The tail", "")
	addFigure(d, "tail", bars, shown, len(tailed),
		"The mean of the exchanges near p99"+ofStamped(shown...)+", with "+interval(d)+" of p99. "+
			"On the right is the component that adds most to a typical exchange, and its share of all that is added.")
	addDistribution(d, run.Series)
	t := journeyTable("tail", "Where the tail's time goes", tailed, analysis.P99, func(s *analysis.Series) row {
		most, ok := tailSource(s)
		return row{
			only(ok, words("grows most", string(most.component))),
			only(ok, number("by", micros(most.in(s.Tail)-most.in(s.Typical)))),
			only(ok, number("share of growth", wholePercent(most.share))),
			only(ok, words("its segment that grows most", s.Tail.Steps[most.step].Name)),
		}
	})
	d.Add(document.Long, t)
}
