package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxStagedSeries = 4 // that get a table without --detail, and a flame graph
	maxStageTables  = 32
	maxStageBars    = 16
	hostsPerStages  = 3 // in one table
	// A stage under this share of a round trip is named only in the table of every segment.
	smallStage = 0.005
)

// These parts of a bar are no stages.
const (
	smallerStages stage.Name = "smaller"
	betweenHosts  stage.Name = "between hosts"
)

// stageKey gives related stages related colours, in which neighbours on a bar differ in lightness.
func stageKey(name stage.Name) figure.Key {
	colour, known := map[stage.Name]uint32{
		stage.Program: 0x007a59, stage.Syscall: 0x6fcfa8, stage.Socket: 0x2f9e78, stage.Security: 0xc2e8b4,
		stage.Copy: 0x86a830, stage.Memory: 0xdbe37a, stage.Scheduler: 0x0b4f4a,
		stage.TCP: 0xe69f00, stage.UDP: 0xf5c84c, stage.Packet: 0xc98b3c, stage.RDMA: 0xb8860b,
		stage.IP: 0xa85a00, stage.Route: 0xffd9a8, stage.Neighbour: 0x7a4a1e,
		stage.Netfilter: 0xcc3311, stage.Conntrack: 0xf08a70, stage.XFRM: 0x8c1c13, stage.Tunnel: 0xf7bfb4,
		stage.TC: 0xaa3377, stage.Qdisc: 0xe3a5c7, stage.Tap: 0x6a3d9a, stage.XDP: 0xc77cd6,
		stage.Bridge: 0x0072b2, stage.Device: 0x9fb6e0, stage.Driver: 0x33488c, stage.Softirq: 0x7f8fc9,
		stage.Interrupt: 0x4d4d66, stage.Waiting: 0x8a7f72, stage.Other: 0x777777,
		smallerStages: 0xd0d0d0, stage.Unsampled: 0xeeeeee, betweenHosts: 0x56b4e9,
	}[name]
	if !known {
		colour = 0xee3377 // a program or a module
	}
	return figure.Key{Label: string(name), Colour: figure.RGB(colour)}
}

func hasStages(s *analysis.Series) bool { return len(s.Stages) > 0 && s.StampedRTT != nil }

func addStages(d *document.Document, run *analysis.Summary) {
	staged := list.Where(run.Series, hasStages)
	if len(staged) == 0 {
		return
	}
	d.Section("Inside the kernels", "The stamps say how long each segment is, and samples of the kernel's call "+
		"chains say what took that time. These are means, so they hold the slow exchanges too.")
	bars := spread(staged, maxStageBars)
	addFigure(d, "stages", stacksOf(list.Map(bars, roundTripBar)), bars, len(staged),
		"The mean round trip by stage, over all hosts.")
	shown := balanced(staged, maxStagedSeries, familyOf)
	var byHost []figure.Bar
	for _, s := range shown {
		for _, host := range hostsOnPath(s) {
			own := list.Where(s.HostStages, func(st stage.Stage) bool { return st.Host == host })
			byHost = append(byHost, figure.Bar{Label: s.Name + ", " + hostLabel(host), Parts: stageParts(s, own)})
		}
	}
	addFigure(d, "stages-by-host", stacksOf(spread(byHost, maxStageBars)), shown, len(staged),
		"Each host's part of the mean round trip, by stage.")
	var dictionary stage.Dictionary
	for _, s := range list.Distinct(slices.Concat(shown, spread(staged, maxStageTables))) {
		number, level := fmt.Sprint(slices.Index(run.Series, s)+1), document.Detail
		if slices.Contains(shown, s) {
			level = document.Always
		}
		for i, hosts := range slices.Collect(slices.Chunk(hostsOnPath(s), hostsPerStages)) {
			d.Add(level, stageTable("stages-"+number+when(i > 0, fmt.Sprint("-", i+1)), s, hosts))
		}
		if slices.Contains(shown, s) {
			addFigure(d, "flame-"+number, flameOf(s, &dictionary), seriesList{s}, 1, s.Name+": a flame graph of "+
				"the mean round trip. On top are its hosts and segments, in order, "+
				"and under each function are those that "+
				"it calls. rawlat export --format folded or pprof gives the same to a viewer that can zoom.")
		}
		d.Add(document.Detail, segmentStageTable("segment-stages-"+number, s))
	}
}

// hostLabel is what the segments call a host.
func hostLabel(host record.Role) string {
	return strings.Replace(string(host), string(record.Observer), "switch", 1)
}

// hostsOnPath returns those with stages, from the prober to the reflector.
func hostsOnPath(s *analysis.Series) []record.Role {
	hosts := list.Keys(s.Stages, func(st stage.Stage) record.Role { return st.Host })
	// A prober that has no stage on the way out, as with afxdp, appears last.
	if i := slices.Index(hosts, record.Prober); i > 0 {
		hosts = slices.Insert(slices.Delete(hosts, i, i+1), 0, record.Prober)
	}
	return hosts
}

// stageTotals sums some stages by name, in the order of a report. It also returns the sum of those that
// are too small to name.
func stageTotals(s *analysis.Series, stages []stage.Stage) (named []stage.Stage, smaller analysis.Nanos) {
	usual := s.StampedRTT.Mean.Value
	if median := s.StampedRTT.P50.Value; median < usual {
		usual = median
	}
	for _, same := range list.Groups(stages, func(st stage.Stage) stage.Name { return st.Name }) {
		sum := stage.Stage{Name: same[0].Name}
		for _, st := range same {
			sum.Mean.Value += st.Mean.Value
			sum.Functions = append(sum.Functions, st.Functions...)
		}
		if sum.Mean.Value >= smallStage*usual {
			named = append(named, sum)
		} else {
			smaller += sum.Mean.Value
		}
	}
	slices.SortFunc(named, func(a, b stage.Stage) int { return stage.Compare(a.Name, b.Name) })
	return named, smaller
}

func stageParts(s *analysis.Series, stages []stage.Stage) (all []figure.Part) {
	named, smaller := stageTotals(s, stages)
	for _, st := range named {
		all = append(all, figure.Part{Key: stageKey(st.Name), Value: us(st.Mean.Value)})
	}
	return append(all, figure.Part{Key: stageKey(smallerStages), Value: us(smaller)})
}

// undivided names what a segment without stages is.
func undivided(segment breakdown.Segment) stage.Name {
	switch {
	case segment.Name == breakdown.Retransmission.Name:
		return stage.Waiting
	case segment.Host == "":
		return betweenHosts
	}
	return stage.Unsampled
}

func isDivided(s *analysis.Series, segment breakdown.Segment) bool {
	return slices.ContainsFunc(s.Stages, func(st stage.Stage) bool { return st.Segment == segment.Name })
}

func roundTripBar(s *analysis.Series) figure.Bar {
	bar := figure.Bar{Label: s.Name, Parts: stageParts(s, s.HostStages)}
	for _, name := range []stage.Name{stage.Waiting, stage.Unsampled, betweenHosts} {
		rest := figure.Part{Key: stageKey(name)}
		for _, segment := range s.Segments {
			if !isDivided(s, segment) && undivided(segment) == name {
				rest.Value += us(segment.Stats.At(analysis.Mean).Value)
			}
		}
		bar.Parts = append(bar.Parts, rest)
	}
	return bar
}

func stacksOf(bars []figure.Bar) figure.Stacks {
	var names []stage.Name
	for i, bar := range bars {
		bars[i].Parts = list.Where(bar.Parts, func(p figure.Part) bool { return p.Value > 0 })
		names = append(names, list.Map(bars[i].Parts, func(p figure.Part) stage.Name { return stage.Name(p.Label) })...)
	}
	return figure.Stacks{Title: "mean time in a round trip (µs)", Keys: stageKeys(names), Bars: bars}
}

func stageKeys(names []stage.Name) []figure.Key {
	const most = 48
	names = list.Distinct(names)
	last := func(name stage.Name) int {
		return slices.Index([]stage.Name{smallerStages, betweenHosts}, name)
	}
	slices.SortFunc(names, func(a, b stage.Name) int { return cmp.Or(last(a)-last(b), stage.Compare(a, b)) })
	return list.Map(names[:min(len(names), most)], stageKey)
}

// stageTable has a row for each stage, and a column for each of some hosts.
func stageTable(name string, s *analysis.Series, hosts []record.Role) document.Table {
	t := document.Table{Name: name, Caption: s.Name + " by stage, µs: the mean of a round trip", Footnotes: caveats(s)}
	own := list.Where(s.HostStages, func(st stage.Stage) bool { return slices.Contains(hosts, st.Host) })
	named, smaller := stageTotals(s, own)
	for _, total := range named {
		cells := row{words("stage", string(total.Name))}
		for _, host := range hosts {
			mean := s.Profile.Of(host, total.Name).Mean
			cells = append(cells, only(mean.Value != 0, estimate(hostLabel(host), mean, micros)))
		}
		t.Add(append(cells, functionCells(total.Name, stage.Largest(total.Functions))...)...)
	}
	addSum := func(label string, counts func(stage.Stage) bool) {
		cells := row{words("stage", label)}
		for _, host := range hosts {
			var sum analysis.Nanos
			for _, st := range own {
				if st.Host == host && counts(st) {
					sum += st.Mean.Value
				}
			}
			cells = append(cells, number(hostLabel(host), micros(sum)))
		}
		t.Add(append(cells, functionCells("", nil)...)...)
	}
	if smaller != 0 {
		addSum(string(smallerStages), func(st stage.Stage) bool {
			return !slices.ContainsFunc(named, func(n stage.Stage) bool { return n.Name == st.Name })
		})
	}
	addSum("all", func(stage.Stage) bool { return true })
	return t
}

// functionCells names the largest functions. A short report has room only for
// one, and gives it where the stage's own name says little.
func functionCells(name stage.Name, functions []stage.Function) row {
	const most, shortLength = 3, 19
	names := list.Map(functions[:min(len(functions), most)], func(f stage.Function) string { return f.Name })
	short := ""
	if len(names) > 0 && (name == stage.Other || strings.HasSuffix(names[0], " [bpf]")) {
		short = fmt.Sprintf("%.*s", shortLength, names[0])
	}
	return row{words("most in", strings.Join(names, ", ")).At(document.Long),
		words("most in", short).At(document.Short)}
}

func segmentStageTable(name string, s *analysis.Series) document.Table {
	t := document.Table{Name: name, Caption: s.Name + ": the stages of each segment, µs"}
	for i, st := range s.Stages {
		cells := row{
			words("segment", when(i == 0 || s.Stages[i-1].Segment != st.Segment, st.Segment)),
			words("stage", string(st.Name)), estimate("mean", st.Mean, micros),
		}
		t.Add(append(cells, functionCells(st.Name, st.Functions)...)...)
	}
	return t
}

func flameOf(s *analysis.Series, dictionary *stage.Dictionary) figure.Flame {
	flame := figure.Flame{Title: "mean time in a round trip (µs)"}
	times := map[stage.Name]analysis.Nanos{}
	var host *figure.Frame
	for i, segment := range s.Segments {
		// The graph can be broken only between two of these frames, and is best broken where the reply begins.
		if i == 0 || segment.Host != s.Segments[i-1].Host ||
			strings.HasSuffix(s.Segments[i-1].Name, points.Turnaround) {
			host = &figure.Frame{Label: cmp.Or(hostLabel(segment.Host), "between"), Colour: figure.RGB(0xafb8c1)}
			flame.Root.Children = append(flame.Root.Children, host)
		}
		top := host.Child(strings.TrimPrefix(segment.Name, host.Label+" "), figure.RGB(0xdde2e7))
		top.Value = max(us(segment.Stats.At(analysis.Mean).Value), 0)
		host.Value, flame.Root.Value = host.Value+top.Value, flame.Root.Value+top.Value
		for _, chain := range list.Where(s.Chains, func(c stage.Chain) bool { return c.Segment == segment.Name }) {
			under := top
			for _, frame := range dictionary.Frames(chain) {
				under = under.Child(frame.Label, stageKey(frame.Stage).Colour)
				under.Value += us(chain.Mean)
				times[frame.Stage] += chain.Mean
			}
		}
		sortFrames(top)
	}
	var names []stage.Name
	for name, time := range times {
		if us(time) >= smallStage*flame.Root.Value {
			names = append(names, name)
		}
	}
	flame.Keys = stageKeys(names)
	return flame
}

func sortFrames(f *figure.Frame) {
	slices.SortStableFunc(f.Children, func(a, b *figure.Frame) int { return cmp.Compare(b.Value, a.Value) })
	for _, child := range f.Children {
		sortFrames(child)
	}
}

// stageFinding names the largest stages of a series.
func stageFinding(s *analysis.Series) string {
	const most = 3
	if !hasStages(s) {
		return ""
	}
	named, _ := stageTotals(s, s.HostStages)
	slices.SortStableFunc(named, func(a, b stage.Stage) int { return cmp.Compare(b.Mean.Value, a.Mean.Value) })
	phrases := list.Map(named[:min(len(named), most)], func(st stage.Stage) string {
		return string(st.Name) + " with " + spelled(st.Mean.Value)
	})
	return when(len(phrases) > 0, "Within the hosts, the stages that take most of its mean are "+listed(phrases)+".")
}
