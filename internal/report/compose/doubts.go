package compose

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A doubt about the round trip goes wherever the series is named, as a caveat does.
// One about a component goes only where the round trip is shown split.

const dagger = "†"

func withDagger(name string, doubts []record.Doubt) string {
	return name + when(len(doubts) > 0, " "+dagger)
}

func doubtNotes(doubts []record.Doubt) []string {
	return distinct(doubts, func(d record.Doubt) string { return dagger + " " + d.Text })
}

// doubtSentences follows a finding that rests on a doubted figure.
func doubtSentences(doubts []record.Doubt) (sentences string) {
	for _, doubt := range doubts {
		sentences += " Note: " + doubt.Text + "."
	}
	return sentences
}

func ofRoundTrip(s *analysis.Series) []record.Doubt {
	return where(s.Doubts, func(d record.Doubt) bool { return d.Concerns(record.RoundTrip) })
}

// splitName is nameOf for a place that shows components.
func splitName(s *analysis.Series) string { return withDagger(withStar(s.Name, s.Caveat), s.Doubts) }

// splitCaveats is caveats for such a place.
func splitCaveats(all ...*analysis.Series) []string {
	notes := caveats(all...)
	for _, s := range all {
		notes = append(notes, doubtNotes(s.Doubts)...)
	}
	return distinct(notes, func(note string) string { return note })
}

// splitTable is seriesTable for a table of components.
func splitTable(name, caption string, all seriesList, cells func(*analysis.Series) row) document.Table {
	t := seriesTable(name, caption, all, cells)
	t.Footnotes = splitCaveats(all...)
	for i, s := range all {
		t.Rows[i][0].Text = splitName(s)
	}
	return t
}

// addSplitFigure is addFigure for a chart of components.
func addSplitFigure(d *document.Document, name string, chart figure.Chart, shown seriesList, total int, caption string) {
	if len(shown) > 0 {
		caption += selection(len(shown), total)
		d.Add(document.Page, document.Figure{Name: name, Chart: chart, Caption: caption, Footnotes: splitCaveats(shown...)})
	}
}

// comparedNotes returns the footnotes of a comparison's series.
func comparedNotes[T any](sides *compare.Sides, all []T, compared func(T) compare.Compared) []string {
	var notes []string
	for _, item := range all {
		c := compared(item)
		notes = slices.Concat(notes, []string{footnote(c.Layer, c.Caveat)}, doubtNotes(sides.Doubts[c.ID]))
	}
	return distinct(notes, func(note string) string { return note })
}
