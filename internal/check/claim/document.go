package claim

import (
	"fmt"

	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/units"
)

// Document returns the verdicts on each claim and series.
func (r *Report) Document() document.Document {
	var lines document.List
	for _, judgment := range r.Claims {
		lines.Add("", fmt.Sprintf("claim '%s': %s", judgment.Claim, judgment.Verdict))
		lines.Add("  needs", judgment.Needs)
		for _, f := range judgment.Series {
			lines.Add("", fmt.Sprintf("  %s, %s: %s: %s", f.Name, f.Figure, f.describe(), f.Verdict))
			lines.Add("    needs", f.Needs)
			lines.Add("   ", f.Caveat)
			for _, doubt := range f.Doubts {
				lines.Add("    doubt:", doubt.Text)
			}
		}
	}
	lines.Add("note:", r.Notes...)
	d := document.Document{Title: string(r.Verdict), Warnings: r.Warnings, Unwrapped: true}
	d.Add(document.Always, lines)
	return d
}

func (f Finding) describe() string {
	m := f.Measured
	if !m.Known() {
		return "no figure"
	}
	if !m.Bounded() {
		return units.Time(m.Value.Duration()) + ", with no interval"
	}
	over := "one run's rounds"
	if f.Runs > 1 {
		over = fmt.Sprintf("%d runs", f.Runs)
	}
	return fmt.Sprintf("%s (95%%: %s to %s, over %s)", units.Time(m.Value.Duration()), units.Time(m.Low.Duration()), units.Time(m.High.Duration()), over)
}
