package physics

import (
	"fmt"
	"strings"

	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/stats"
)

// maxShown is how many runs of each kind, adverse or not, the text shows.
const maxShown = 8

// Document returns the verdict and its arithmetic.
func (r *Report) Document() document.Document {
	var lines document.List
	line := func(format string, args ...any) { lines.Add("", fmt.Sprintf(format, args...)) }
	shown, hidden := map[bool]int{}, 0
	for i, run := range r.Runs {
		shown[run.Verdict.Adverse()]++
		if shown[run.Verdict.Adverse()] > maxShown {
			hidden++
			continue
		}
		if run.Tool == benchlog.Claim {
			line("claim %s: %s", run.Test, run.Verdict)
		} else {
			line("run %d, line %d: %s, %s: %s", i+1, run.Line, run.Test, plural(len(run.Points), "row"), run.Verdict)
			line("  %s (%s)", conversions[run.Convention], run.Basis)
		}
		for _, reading := range run.Readings {
			indent := "  "
			if len(run.Readings) > 1 {
				line("  as %s: %s", label(reading.Convention), reading.Verdict)
				indent = "    "
			}
			for _, reason := range reading.Reasons {
				line("%s%s", indent, reason)
			}
		}
		for _, b := range run.Beside {
			var layers []string
			for _, layer := range b.Layers {
				layers = append(layers, layer.Name+" "+nanos(float64(layer.like.Value)))
			}
			size := "size unknown"
			if b.Size != nil {
				size = plural(int(*b.Size), "byte")
			}
			line("  %s%s: %s RTT %s; measured %s: %s", size, when(len(run.Readings) > 1, ", as "+label(b.Convention)),
				b.Statistic, nanos(b.RTT), b.Statistic, strings.Join(layers, ", "))
			line("    %s", b.Finding)
		}
	}
	if hidden > 0 {
		line("and %s, which --json lists", plural(hidden, "more run"))
	}
	lines.Add("note:", r.Notes...)
	lines.Add("next:", r.Next...)
	d := document.Document{Title: string(r.Verdict) + r.describe(), Warnings: r.Warnings, Unwrapped: true}
	d.Short, d.Title, d.FindingsLevel = d.Title, "Latency claim: "+d.Title, document.Page
	d.Add(document.Always, lines)
	compose.AddAgainstSize(&d, r.againstSize())
	return d
}

// againstSize has the round trips of the runs that give several sizes, and say what their times are.
func (r *Report) againstSize() compose.AgainstSize {
	sizes := compose.AgainstSize{
		Name: "size", What: "full round trip", Caption: "The log's own times, as full round trips.",
	}
	for i, run := range r.Runs {
		for _, p := range run.Points {
			if len(run.Points) > 1 && p.Size != nil && p.RTT != nil {
				time := stats.Across(nil) // with no interval
				time.Value = stats.Nanos(*p.RTT)
				sizes.Times = append(sizes.Times,
					compose.SizedTime{Line: fmt.Sprintf("run %d: %s", i+1, run.Test), Size: *p.Size, Time: time})
			}
		}
	}
	return sizes
}

var conversions = map[benchlog.Convention]string{
	benchlog.HalfRTT: "read as half round trips, and doubled",
	benchlog.FullRTT: "read as full round trips",
	benchlog.Unsaid:  "read both as half and as full round trips",
	benchlog.Stream:  "read as a stream, with no round trip",
}

func (p Path) describe() string {
	if p.Link == nil {
		return ""
	}
	return " on " + p.Link.String() + when(p.Transport != "", ", "+string(p.Transport)) +
		when(p.CableMetres > 0, fmt.Sprintf(", %g m of cable", p.CableMetres)) +
		when(p.Hops > 0, ", "+plural(p.Hops, "hop"))
}
