package verify

import (
	"fmt"
	"strings"

	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/rawlat/record"
)

var captions = map[string]string{
	"sum":      "The parts add up",
	"delay":    "A planted delay is found",
	"hooks":    "The hooks are taken out",
	"stamps":   "The sources of stamps agree",
	"perftest": "verbs agrees with perftest",
}

// Document returns the checks as a list for each kind.
func (r *Report) Document() document.Document {
	d := document.Document{Title: "rawlat " + r.Version}
	if len(r.Runs) > 0 {
		h := &r.Runs[0].Header
		d.Title += ", checked from " + h.Host(record.Prober).Name + " to " + h.Host(record.Reflector).Name
	}
	list := document.List{}
	for _, c := range r.Checks {
		if list.Caption != captions[c.Name] {
			d.Add(document.Always, list)
			list = document.List{Caption: captions[c.Name], Indent: len("  skipped  ")}
		}
		outcome := string(c.Outcome)
		if c.Outcome == Failed {
			outcome = strings.ToUpper(outcome)
		}
		list.Add("  "+outcome, c.Subject+": "+c.Detail)
	}
	total := fmt.Sprintf("%d passed, %d failed, %d skipped.", r.Count(Passed), r.Count(Failed), r.Count(Skipped))
	d.Add(document.Always, list, document.List{Items: []document.Item{{Text: total}}})
	return d
}
