package claim

import (
	"fmt"
	"io"

	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/report/units"
)

// WriteText writes the verdicts for a terminal.
func (r *Report) WriteText(out io.Writer) error {
	lines := []string{string(r.Verdict)}
	add := func(label, text string) {
		if text != "" {
			lines = append(lines, label+text)
		}
	}
	for _, judgment := range r.Claims {
		lines = append(lines, fmt.Sprintf("claim '%s': %s", judgment.Claim, judgment.Verdict))
		add("  needs ", judgment.Needs)
		for _, f := range judgment.Series {
			lines = append(lines, fmt.Sprintf("  %s, %s: %s: %s", f.Name, f.Figure, f.describe(), f.Verdict))
			add("    needs ", f.Needs)
			add("    ", f.Caveat)
		}
	}
	for _, note := range r.Notes {
		add("note: ", note)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(out, text.Clean(line)); err != nil {
			return err
		}
	}
	return nil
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
