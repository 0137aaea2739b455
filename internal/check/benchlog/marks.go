package benchlog

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// format is one tool's output. Its marks are the titles, headings and result
// lines that no other tool prints.
type format struct {
	hints []string // every mark holds one of these
	marks expression
	read  func(*document, []mark)
}

var formats = slices.Concat(
	[]format{osu, imb, perftest, perftestJSON, ibvPingpong, sockperf, netperf, qperf, netpipe, ucx, iperf, iperfJSON, ping},
	formatsOf(sweeps), formatsOf(summaries), formatsOf(lookalikes))

func formatsOf[T interface{ format() format }](described []T) (formats []format) {
	for _, tool := range described {
		formats = append(formats, tool.format())
	}
	return formats
}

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

// find yields the start and end of each of a format's marks.
func (f format) find(text string) iter.Seq2[int, int] {
	var hints []int
	for _, hint := range f.hints {
		for at := 0; ; at += len(hint) {
			next := strings.Index(text[at:], hint)
			if next < 0 {
				break
			}
			at += next
			hints = append(hints, at)
		}
	}
	slices.Sort(hints)
	return func(yield func(int, int) bool) {
		end, searched := 0, 0 // of the last mark, and of the text known to start none
		for _, hint := range hints {
			for hint >= max(end, searched) {
				from := max(end, hint-reachBack)
				for from > end && from > hint-2*reachBack && !isGap(rune(text[from-1])) {
					from--
				}
				span := f.marks().FindStringIndex(text[from:min(len(text), hint+2*reachOn)])
				if span == nil || from+span[0] > hint+reachOn {
					searched = hint + reachOn
					break
				}
				if end = from + span[1]; !yield(from+span[0], end) {
					return
				}
			}
		}
	}
}

// findMarks returns each format's marks, and last the headings of plain tables.
func (d *document) findMarks() [][]mark {
	var all []mark
	for i, f := range formats {
		for start, end := range f.find(d.text) {
			all = append(all, mark{start: start, end: end, format: i})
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
