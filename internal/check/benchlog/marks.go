package benchlog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
)

// format is one tool's output. Its marks are the titles, headings and result
// lines that no other tool prints.
type format struct {
	hints []string // every mark holds one of these
	marks expression
	read  func(*document, []mark)
}

var formats = slices.Concat(
	[]format{osu, imb, perftest, perftestJSON, sockperf, netperf, qperf, netpipe, ucx, iperf, ping, fpingLists},
	list.Map(sweeps, sweep.format), list.Map(summaries, summary.format), list.Map(lookalikes, foreign.format))

// mark is one match of a format's pattern. The marks of all formats cut the
// text into pieces, so no reader strays into another tool's table.
type mark struct {
	start, end int
	from, to   int // the end of the mark before, and the start of the next
	text       string
	previous   string // the text of the mark before
	format     int
}

// A mark is sought this many bytes either side of a hint: patterns are slow, and substrings fast.
const (
	reachBack = 400
	reachOn   = 1000
)

// find returns the start and end of each of a format's marks.
func (f format) find(text string) (spans [][]int) {
	var hints []int
	for _, hint := range f.hints {
		at := 0
		for piece := range strings.SplitAfterSeq(text, hint) {
			at += len(piece)
			if strings.HasSuffix(piece, hint) {
				hints = append(hints, at)
			}
		}
	}
	slices.Sort(hints)
	for to := 0; len(hints) > 0; {
		from := max(to, hints[0]-reachBack)
		from = to + strings.LastIndexFunc(text[to:from], isGap) + 1 // not within a word
		for to = hints[0] + reachOn; len(hints) > 0 && hints[0]-reachBack < to; hints = hints[1:] {
			to = min(len(text), hints[0]+reachOn)
		}
		for _, span := range f.marks().FindAllStringIndex(text[from:to], -1) {
			spans = append(spans, []int{from + span[0], from + span[1]})
		}
	}
	return spans
}

// findMarks returns each format's marks, and last the headings of plain tables.
func (d *document) findMarks() [][]mark {
	var all []mark
	for i, f := range formats {
		for _, span := range f.find(d.text) {
			all = append(all, mark{start: span[0], end: span[1], format: i})
		}
	}
	byStart := func(a, b mark) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) }
	slices.SortStableFunc(all, byStart)
	all = append(all, d.findTables(all, len(formats))...)
	slices.SortStableFunc(all, byStart)

	kept, from := all[:0], 0
	for _, m := range all {
		if m.start >= from {
			m.from, m.text, from = from, d.text[m.start:m.end], m.end
			kept = append(kept, m)
		}
	}
	marks := make([][]mark, len(formats)+1)
	for i, m := range kept {
		m.to = len(d.text)
		if i > 0 {
			m.previous = kept[i-1].text
		}
		if i+1 < len(kept) {
			m.to = kept[i+1].start
		}
		marks[m.format] = append(marks[m.format], m)
	}
	return marks
}
