package claim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/units"
)

const howJudged = "A claim is confirmed only if the figure's whole interval meets it, and refuted only if none of the " +
	"interval does. It must hold of every series that it covers: without a size, of every size that fits a packet. " +
	"RTT is a full round trip, p50 is the median, and p99 is the time that 1 exchange in 100 exceeds."

// addTicket words the verdicts for a reader who has never run rawlat, such as a vendor. A terminal gets none of it.
func (r *Report) addTicket(d *document.Document) {
	d.Repeated = !slices.ContainsFunc(r.Claims, func(j Judgment) bool {
		return slices.ContainsFunc(j.Series, func(f Finding) bool { return f.Runs == 1 })
	})
	for i, j := range r.Claims {
		d.Findings = append(d.Findings, j.sentence())
		d.Section("The claim “"+j.Claim+"”", text.When(i == 0, howJudged))
		t := document.Table{Name: fmt.Sprint("claim-", i+1), Caption: "The measurement against “" + j.Claim + "”"}
		for _, f := range j.Series {
			t.Add(document.Words("series", f.Name), document.Words("figure", f.Figure),
				document.Words("measured", spelled(f.describe())), document.Number("claimed", j.bound()),
				document.Words("verdict", string(f.Verdict)))
			t.Footnotes = append(t.Footnotes, text.When(f.Needs != "", f.Name+" needs "+f.Needs+"."),
				text.When(f.Caveat != "", string(f.Layer)+": "+f.Caveat+"."))
		}
		t.Footnotes = list.Where(list.Distinct(t.Footnotes), func(footnote string) bool { return footnote != "" })
		d.Add(document.Page, t)
		j.addSizes(d, fmt.Sprint("size-", i+1))
	}
	var notes document.List
	notes.Add("", r.Notes...)
	d.Add(document.Page, notes)
}

// spelled has microseconds as print does.
func spelled(times string) string { return strings.ReplaceAll(times, " us", " µs") }

func (j Judgment) bound() string {
	return cmp.Or(text.When(j.claim.AtLeast, "at least "), "at most ") +
		spelled(units.Time(analysis.Nanos(j.Limit).Duration()))
}

// sentence gives the verdict, and of the series that decide it the one that is worst for the claim.
func (j Judgment) sentence() string {
	sentence := "The claim “" + j.Claim + "” is " + string(j.Verdict) + "."
	deciding := list.Where(j.Series, func(f Finding) bool { return f.Verdict == j.Verdict })
	if len(deciding) == 0 {
		return sentence + " It needs " + j.Needs + "."
	}
	byTime := func(a, b Finding) int { return cmp.Compare(a.most.Value, b.most.Value) }
	worst := slices.MaxFunc(deciding, byTime)
	if j.claim.AtLeast {
		worst = slices.MinFunc(deciding, byTime)
	}
	sentence += fmt.Sprintf(" Measured for %s, as %s: %s.", worst.Name, worst.Figure, spelled(worst.describe()))
	if len(j.Series) > 1 {
		sentence += fmt.Sprintf(" It covers %d series, and is %s for %d.", len(j.Series), j.Verdict, len(deciding))
	}
	needs := cmp.Or(j.Needs, worst.Needs)
	return sentence + text.When(needs != "", " It needs "+needs+".") +
		text.When(worst.Caveat != "", " Note: "+worst.Caveat+".")
}

func (j Judgment) addSizes(d *document.Document, name string) {
	if len(j.bySize) == 0 {
		return
	}
	judged := list.Map(j.Series, func(f Finding) string { return f.Name })
	sizes := compose.AgainstSize{
		Name: name, What: j.bySize[0].Figure, Limit: analysis.Nanos(j.Limit), LimitLabel: "claimed: " + j.bound(),
		Caption: "The claim's figure at every size that was measured, with " +
			cmp.Or(text.When(d.Repeated, "its 95% confidence interval"), "its run's precision") +
			"." + text.When(len(judged) > 0, " The verdict on “"+j.Claim+"” is on "+list.Names(judged)+"."),
	}
	for _, f := range j.bySize {
		point := compose.SizedTime{Line: cmp.Or(f.sweep, string(f.Layer)), Size: f.Size, Time: f.Measured}
		if f.AtMost != nil {
			point.Line, point.Time = point.Line+", at most", *f.AtMost
		}
		if f.Caveat != "" {
			point.Line += " *"
			if caveat := " * " + string(f.Layer) + ": " + f.Caveat + "."; !strings.Contains(sizes.Caption, caveat) {
				sizes.Caption += caveat
			}
		}
		if !f.Lost {
			sizes.Times = append(sizes.Times, point)
		}
	}
	compose.AddAgainstSize(d, sizes)
}
