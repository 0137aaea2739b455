package compose

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/report/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxRows          = 44 // of a figure, so that it fits a printed page
	maxJourneys      = 6
	maxSegmentTables = 100
)

// inSwitch is the part of analysis.Network that an observed switch took.
const inSwitch analysis.Component = "switch"

// part is one colour of a bar. The colours are Okabe and Ito's, which suit colour-blind readers.
type part struct {
	component analysis.Component
	colour    uint32
	phrase    string
}

var parts = [...]part{
	{inSwitch, 0x0072b2, "in the switch"},
	{analysis.Network, 0x56b4e9, "in the network"},
	{analysis.Stack, 0xe69f00, "in the kernel stack"},
	{analysis.Userspace, 0x009e73, "in userspace"},
	{analysis.Unattributed, 0xbbbbbb, "where the stamps cannot tell the components apart"},
}

func partOf(segment analysis.Segment) part {
	if segment.InSwitch() {
		return parts[0]
	}
	return parts[slices.IndexFunc(parts[:], func(p part) bool { return p.component == segment.Component })]
}

func (p part) key() figure.Key {
	return figure.Key{Label: string(p.component), Colour: figure.RGB(p.colour)}
}

// stats returns nil where the series has no such part. Network includes the switch.
func (p part) stats(s *analysis.Series) *analysis.Stats {
	if p.component == inSwitch {
		return s.Switch
	}
	return s.Components.Of(p.component)
}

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

func barOf(s *analysis.Series, j *analysis.Journey, near analysis.Statistic) figure.Bar {
	bar := figure.Bar{Label: nameOf(s), Low: us(s.StampedRTT.At(near).Low), High: us(s.StampedRTT.At(near).High)}
	for _, p := range parts {
		time := p.in(j)
		if p.component == analysis.Network {
			time -= j.InSwitch()
		}
		if time > 0 {
			bar.Parts = append(bar.Parts, figure.Part{Key: p.key(), Value: us(time)})
		}
	}
	return bar
}

func hasTypical(s *analysis.Series) bool { return s.Typical != nil }
func hasTail(s *analysis.Series) bool    { return s.Typical != nil && s.Tail != nil }

func breakdownSection(all []*analysis.Series) document.Section {
	split := where(all, hasTypical)
	if len(split) == 0 {
		return document.Section{}
	}
	shown := spread(split, maxRows)
	bars := figure.Bars{Title: "typical " + rttAxis + "; whiskers: 95% CI of p50", Keys: keysOf(shown...)}
	for _, s := range shown {
		bars.Bars = append(bars.Bars, barOf(s, s.Typical, analysis.P50))
	}
	sums := document.Table{
		Name: "breakdown", Caption: "Components of a typical round trip, µs: means of the exchanges near p50, which add up",
		Head: []string{"series", "total", "network", "of it switch", "stack", "userspace", "unattributed", "stamps", "stamped"}, Footnotes: caveats(split),
	}
	medians := document.Table{Name: "components", Caption: "Medians of the components, µs, which do not add up", Head: []string{"series"}, Footnotes: caveats(split)}
	columns := []part{parts[1], parts[0], parts[2], parts[3], parts[4]}
	for _, p := range columns {
		medians.Head = append(medians.Head, string(p.component), intervalHead)
	}
	for _, s := range split {
		sum, median := []string{nameOf(s), text.Micros(s.Typical.RTT)}, []string{nameOf(s)}
		for _, p := range columns {
			has, p50 := p.stats(s) != nil, estimate(p.stats(s).At(analysis.P50))
			sum, median = append(sum, when(has, text.Micros(p.in(s.Typical)))), append(median, when(has, p50[0]), p50[1])
		}
		sums.Add(append(sum, s.StampSource, units.Percent(s.StampedShare))...)
		medians.Add(median...)
	}
	return document.Section{
		Title: "Where the time goes",
		Lead: "Network is what lies between the two kernels, stack is the time inside them, " +
			"and userspace is waking the programs and turning the message round.",
		Figures: []figure.Figure{{
			Name: "breakdown", Chart: bars, Footnotes: caveats(shown),
			Caption: "The mean of the stamped exchanges near the median, by component. The whisker is the median's 95% confidence interval." +
				selection(len(shown), len(split)),
		}},
		Tables: []document.Table{sums, medians},
	}
}

// tailSource returns the segment that grows most from a typical exchange to one near p99, and its share of all the growth.
func tailSource(s *analysis.Series) (step int, share float64, ok bool) {
	if !hasTail(s) || s.Tail.RTT < s.Typical.RTT+1 {
		return 0, 0, false
	}
	growth := func(i int) analysis.Nanos { return s.Tail.Steps[i].Mean - s.Typical.Steps[i].Mean }
	for i := range s.Tail.Steps {
		if growth(i) > growth(step) {
			step = i
		}
	}
	return step, float64(growth(step) / (s.Tail.RTT - s.Typical.RTT)), true
}

func tailSection(all []*analysis.Series) document.Section {
	section := document.Section{Title: "The tail", Figures: distributionFigure(all)}
	tailed := where(all, hasTail)
	if len(tailed) == 0 {
		return section
	}
	shown := spread(tailed, maxRows)
	bars := figure.Bars{Title: "mean " + rttAxis + " near p99; whiskers: 95% CI of p99", Keys: keysOf(shown...)}
	t := document.Table{
		Name: "tail", Caption: "Where the tail comes from, µs: the exchanges near p99 against those near p50", Footnotes: caveats(tailed),
		Head: []string{"series", "near p50", "near p99", "segment that grows most", "it grows by", "share of the growth"}, Words: []int{3},
	}
	for _, s := range tailed {
		bar := barOf(s, s.Tail, analysis.P99)
		if i, share, ok := tailSource(s); ok {
			bar.Note = wholePercent(share) + " " + s.Tail.Steps[i].Name
			t.Add(nameOf(s), text.Micros(s.Typical.RTT), text.Micros(s.Tail.RTT), s.Tail.Steps[i].Name,
				text.Micros(s.Tail.Steps[i].Mean-s.Typical.Steps[i].Mean), wholePercent(share))
		}
		if slices.Contains(shown, s) {
			bars.Bars = append(bars.Bars, bar)
		}
	}
	section.Tables = []document.Table{t}
	section.Figures = slices.Insert(section.Figures, 0, figure.Figure{
		Name: "tail", Chart: bars, Footnotes: caveats(shown),
		Caption: "The mean of the stamped exchanges near p99, with the 95% confidence interval of p99. " +
			"On the right is the segment that adds most to a typical exchange, and its share of all that is added." + selection(len(shown), len(tailed)),
	})
	return section
}

func journeySection(all []*analysis.Series) document.Section {
	split := where(all, hasTypical)
	section := document.Section{
		Title: "The journey of an exchange",
		Lead: "Read each from the top down. The hosts' clocks are never compared, so a segment between two hosts " +
			"holds both directions, and is drawn once.",
	}
	// Each layer comes first in its plainest form; then come its other conditions.
	var plainest, others []*analysis.Series
	for _, family := range groups(split, familyOf) {
		plainest = append(plainest, family[0])
		if last := family[len(family)-1]; last.Conditions != family[0].Conditions {
			others = append(others, last)
		}
	}
	shown := slices.Concat(plainest, others)
	for _, s := range shown[:min(len(shown), maxJourneys)] {
		name := fmt.Sprintf("journey-%d", slices.Index(all, s)+1)
		section.Figures = append(section.Figures, figure.Figure{
			Name: name, Chart: waterfallOf(s), Footnotes: caveats([]*analysis.Series{s}),
			Caption: s.Name + ", segment by segment, in µs: the mean of the exchanges near p50" +
				when(s.Tail != nil, " and of those near p99, each on its own scale. The segment in bold adds most to the tail") + ".",
		})
	}
	for i, s := range all {
		if s.Typical != nil && len(section.Tables) < maxSegmentTables {
			section.Tables = append(section.Tables, segmentTable(s, fmt.Sprintf("segments-%d", i+1)))
		}
	}
	return section
}

func waterfallOf(s *analysis.Series) figure.Waterfall {
	w := figure.Waterfall{Title: nameOf(s), Unit: "µs", Keys: keysOf(s)}
	source, _, tailed := tailSource(s)
	for i, segment := range s.Segments {
		place := cmp.Or(map[record.Role]string{record.Prober: "prober", record.Reflector: "reflector"}[segment.Host], "between")
		key := figure.Key{Label: strings.TrimPrefix(segment.Name, place+" "), Colour: partOf(segment).key().Colour}
		w.Steps = append(w.Steps, figure.Step{Key: key, Place: place, Strong: tailed && i == source})
	}
	add := func(title string, j *analysis.Journey) {
		times := make([]float64, len(j.Steps))
		for i, step := range j.Steps {
			times[i] = us(step.Mean)
		}
		w.Journeys = append(w.Journeys, figure.Journey{Title: title, Times: times})
	}
	if add("typical", s.Typical); s.Tail != nil {
		add("near p99", s.Tail)
	}
	return w
}

func segmentTable(s *analysis.Series, name string) document.Table {
	t := document.Table{
		Name: name, Caption: "Every segment of " + nameOf(s) + ", µs", Words: []int{1}, Detail: true, Footnotes: caveats([]*analysis.Series{s}),
		Head: []string{"segment", "component", "near p50", "near p99", "p50", intervalHead, "p99", intervalHead},
	}
	add := func(stats *analysis.Stats, cells ...string) {
		t.Add(slices.Concat(cells, estimate(stats.At(analysis.P50)), estimate(stats.At(analysis.P99)))...)
	}
	for i, segment := range s.Segments {
		tail := analysis.Nanos(math.NaN())
		if s.Tail != nil {
			tail = s.Tail.Steps[i].Mean
		}
		add(segment.Stats, segment.Name, string(segment.Component), text.Micros(s.Typical.Steps[i].Mean), text.Micros(tail))
	}
	for _, span := range s.Spans {
		add(span.Stats, span.Name, "overlaps the above", "", "")
	}
	return t
}
