package claim

import (
	"fmt"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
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
		}
	}
	lines.Add("note:", r.Notes...)
	d := document.Document{
		Title: "Latency claim: " + string(r.Verdict), Short: string(r.Verdict), FindingsLevel: document.Page,
		Warnings: r.Warnings, Unwrapped: true,
	}
	d.Add(document.Short, lines)
	r.addTicket(&d)
	return d
}

func (f Finding) describe() string {
	figure := "no figure"
	switch {
	case f.Lost:
		figure = "among the lost exchanges"
	case f.AtMost != nil && f.Measured.Known():
		figure = "from " + units.Time(f.Measured.Value.Duration()) + " to at most " + f.withInterval(*f.AtMost)
	case f.AtMost != nil:
		figure = "at most " + f.withInterval(*f.AtMost)
	case f.Measured.Known():
		figure = f.withInterval(f.Measured)
	}
	return figure + text.When(f.LostShare > 0, ", with "+units.Percent(f.LostShare)+" lost")
}

func (f Finding) withInterval(e analysis.Estimate) string {
	value := units.Time(e.Value.Duration())
	if !e.Bounded() {
		return value + ", with no interval"
	}
	interval := units.Time(e.Low.Duration()) + " to " + units.Time(e.High.Duration())
	if f.Runs > 1 {
		return fmt.Sprintf("%s (95%% CI: %s, over %d runs)", value, interval, f.Runs)
	}
	return fmt.Sprintf("%s (one run's precision: %s)", value, interval)
}
