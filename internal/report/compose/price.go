package compose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/rawlat/record"
)

func waitOf(s *analysis.Series) record.Wait { return s.Conditions.Wait }

// waitWords is how the overview says that a whole run waited in one way.
var waitWords = map[record.Wait]string{
	record.Spin: ", spinning", record.Block: ", blocking", record.Epoll: ", in epoll",
	record.Uring:    ", through io_uring",
	record.BusyPoll: ", busy polling",
}

// spinsToKeepRate reports whether the prober's CPU time is mostly that of keeping a schedule, and not of its way.
func spinsToKeepRate(s *analysis.Series) bool { return s.Conditions.Rate > 0 && waitOf(s).Sleeps() }

// pricedEnds returns the hosts by whose CPU time some series can be set against one another.
func pricedEnds(all []*analysis.Series) (ends []record.Role) {
	if !slices.ContainsFunc(all, spinsToKeepRate) {
		ends = append(ends, record.Prober)
	}
	if !slices.ContainsFunc(all, func(s *analysis.Series) bool { return s.CPU[record.Reflector] == 0 }) {
		ends = append(ends, record.Reflector)
	}
	return ends
}

// addPrice sets each series' latency beside its CPU time. That is detail, unless the run compares ways of waiting.
func addPrice(d *document.Document, run *analysis.Summary) {
	priced := where(run.Series, func(s *analysis.Series) bool { return len(s.CPU) > 0 && hasMedian(s) })
	if len(priced) == 0 {
		return
	}
	d.Section("Latency and CPU time",
		"CPU time is that of the measuring thread. It leaves out interrupts that run beside it.")
	waits, level := list.Keys(priced, waitOf), document.Detail
	if len(waits) > 1 || waits[0] == record.BusyPoll {
		level = document.Always
	}
	if ends := pricedEnds(priced); len(waits) > 1 && len(ends) > 0 {
		addPriceFigure(d, priced, ends)
	}
	t := seriesTable("cpu", "Round trip, and CPU time for one exchange, µs", priced, func(s *analysis.Series) row {
		cpu := func(role record.Role) document.Cell {
			used, known := s.CPU[role]
			return only(known, number(string(role)+" CPU", when(s.CPUWithHooks, "≤ ")+micros(used)))
		}
		polled := list.Map(record.Roles(s.Polled), func(role record.Role) string {
			return strconv.FormatFloat(s.Polled[role], 'g', 2, 64)
		})
		return row{
			number("p50", micros(median(s).Value)), cpu(record.Prober), cpu(record.Reflector),
			only(len(polled) > 0, number("packets polled", strings.Join(polled, " + "))),
		}
	})
	if slices.ContainsFunc(priced, spinsToKeepRate) {
		t.Footnotes = append(t.Footnotes, "To keep a rate, a prober that sleeps wakes up to 100 µs early and spins. "+
			"The price of sleeping is the reflector's.")
	}
	d.Add(level, t)
}

func addPriceFigure(d *document.Document, priced []*analysis.Series, ends []record.Role) {
	whose := strings.Join(list.Map(ends, func(end record.Role) string { return string(end) }), " + ")
	x := figure.Axis{Title: "CPU time for one exchange, " + whose + " (µs)"}
	var chart figure.Panels
	panels, shown := panelled(priced)
	for _, some := range panels {
		chart = append(chart,
			panelOf(x, figure.Axis{Title: "median " + rttAxis}, some, func(s *analysis.Series) []figure.Point {
				var used analysis.Nanos
				for _, end := range ends {
					used += s.CPU[end]
				}
				return []figure.Point{pointOf(us(used), median(s))}
			}))
	}
	addFigure(d, "cpu", chart, shown, len(priced),
		"Median round trip, with "+interval(d)+", against the CPU time that it takes. "+
			"Lower and further left is better.")
}

// addTailAgainstThroughput has a line through each sweep of pairs.
func addTailAgainstThroughput(d *document.Document, sweeps []seriesList) {
	drawn := balanced(sweeps, figure.MaxLines, func(sweep seriesList) variety { return familyOf(sweep[0]) })
	shown := slices.Concat(drawn...)
	tail, name := analysis.P999, "p99.9"
	if !slices.ContainsFunc(shown, func(s *analysis.Series) bool { return s.RTT.At(tail).Known() }) {
		tail, name = analysis.P99, "p99"
	}
	if !slices.ContainsFunc(shown, func(s *analysis.Series) bool { return s.RTT.At(tail).Known() }) {
		return
	}
	x := figure.Axis{Title: "thousands of exchanges a second, of all pairs"}
	panel := sweepPanel(x, name+" "+rttAxis, drawn, func(s *analysis.Series) figure.Point {
		return pointOf(s.Rate/1000, s.RTT.At(tail))
	})
	pairs := list.Map(drawn[0], func(s *analysis.Series) string { return strconv.Itoa(max(s.Conditions.Pairs, 1)) })
	addFigure(d, "tail-throughput", figure.Panels{panel}, shown, len(slices.Concat(sweeps...)),
		fmt.Sprintf("The tail against throughput, with %s. Each line goes through %s pairs at once.",
			interval(d), strings.Join(pairs, ", ")))
}

// skipped has a line for each layer that was left out, and one for the ways that it lacks for one reason.
func skipped(all []record.Skip) (lines []string) {
	for _, alike := range list.Groups(all,
		func(s record.Skip) [2]string { return [2]string{string(s.Layer), s.Reason} }) {
		waits := where(list.Map(alike, func(s record.Skip) string { return string(s.Wait) }), isSet)
		lines = append(lines,
			"Skipped "+string(alike[0].Layer)+when(len(waits) > 0, " with "+strings.Join(waits, ", "))+
				": "+alike[0].Reason)
	}
	return lines
}
