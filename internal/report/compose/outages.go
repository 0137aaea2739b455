package compose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

func byLength(a, b analysis.Outage) int { return cmp.Compare(b.Length, a.Length) }

func seriesNamed(run *analysis.Summary, id record.SeriesID) string {
	if i := slices.IndexFunc(run.Series, func(s *analysis.Series) bool { return s.ID == id }); i >= 0 && id != "" {
		return run.Series[i].Name
	}
	return "all"
}

func addOutages(d *document.Document, run *analysis.Summary) {
	table := func(most int) document.Table {
		longest := slices.SortedStableFunc(slices.Values(run.Outages), byLength)[:min(most, len(run.Outages))]
		slices.SortStableFunc(longest, func(a, b analysis.Outage) int { return cmp.Compare(a.Offset, b.Offset) })
		t := document.Table{Name: "outages", Caption: "Outages" +
			when(len(longest) < run.OutageCount,
				fmt.Sprintf(": the longest %d of %s", len(longest), units.Count(run.OutageCount)))}
		for _, o := range longest {
			t.Add(words("from", units.Clock(o.Start, run.Header.Started)), number("length", units.Length(o.Length)),
				words("series", seriesNamed(run, o.Series)),
				words("what", outageKeys[o.Kind].Label+when(o.Error != "", ": "+o.Error)+
					when(o.UntilEnd, ", to the end")),
				only(o.Lost > 0, number("lost", units.Count(o.Lost))))
		}
		return t
	}
	const onATerminal = 10
	d.Add(document.Spare, table(onATerminal))
	d.Add(document.Long, table(len(run.Outages)))
}

// outageFindings tells of the longest outage, and of a silence that the run ended in.
func outageFindings(run *analysis.Summary) (sentences []string) {
	if len(run.Outages) == 0 {
		return nil
	}
	describe := func(o analysis.Outage) string {
		length, name := units.Length(o.Length), seriesNamed(run, o.Series)
		return "from " + units.Clock(o.Start, run.Header.Started) + ", " + map[analysis.OutageKind]string{
			analysis.OutageLost: name + " got no reply for " + length + " and lost " + counted(o.Lost, "exchange") +
				" in a row.",
			analysis.OutageRefused: o.What() + " for " + length + ", and " + name + " lost " +
				counted(o.Lost, "exchange") + ".",
			analysis.OutageUnsent: o.What() + " the probes of " + name + " for " + length + ".",
			analysis.OutageStall:  "the replies of " + name + " were held up for " + length + ".",
			analysis.OutageGap:    "no probe was sent for " + length + ", so nothing is known of the path then.",
		}[o.Kind]
	}
	longest := slices.MinFunc(run.Outages, byLength)
	opening := "There was an outage: "
	if run.OutageCount > 1 {
		opening = "There were " + counted(run.OutageCount, "outage") + ", counting each series' own. In the longest, "
	}
	sentences = append(sentences, opening+describe(longest))
	if i := slices.IndexFunc(run.Outages, func(o analysis.Outage) bool { return o.UntilEnd }); i >= 0 {
		sentences = append(sentences, "The run ended "+run.Outages[i].Ending()+cmp.Or(when(run.Outages[i] == longest,
			"."), ": "+describe(run.Outages[i])))
	}
	return sentences
}

// lossFinding claims that nothing was lost only of a run that was listening to its end.
func lossFinding(run *analysis.Summary) string {
	unwatched := run.Partial || run.OutageCount > len(run.Outages) ||
		slices.ContainsFunc(run.Outages, func(o analysis.Outage) bool { return o.Kind == analysis.OutageGap })
	if sent, lost := totals(run.Series); sent > 0 && lost == 0 && unwatched {
		return "Every exchange in the file was answered, but the file does not cover all of the run that was asked for."
	}
	return loss(run.Series)
}

// slowestFinding names an exchange that took far longer than the percentiles let on.
func slowestFinding(run *analysis.Summary) string {
	const far, noticeable = 100, 10e6
	stalled := where(run.Series, func(s *analysis.Series) bool {
		return s.AllRTT != nil && s.AllRTT.Max > max(far*s.AllRTT.P50.Value, noticeable)
	})
	if len(stalled) == 0 {
		return ""
	}
	worst := slices.MaxFunc(stalled, func(a, b *analysis.Series) int { return cmp.Compare(a.AllRTT.Max, b.AllRTT.Max) })
	return "The slowest exchange of all rounds took " + spelled(worst.AllRTT.Max) +
		when(len(run.Series) > 1, ", in "+worst.Name) + "."
}
