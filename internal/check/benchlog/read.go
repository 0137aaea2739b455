package benchlog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
)

// MaxBytes is the size of the largest text that Read takes.
const MaxBytes = 16 << 20

const maxLines = 2_000_000

// ErrTooLarge refuses a text of more than MaxBytes.
var ErrTooLarge = fmt.Errorf("it is larger than the limit of %d MiB: cut it down to the benchmark's output", MaxBytes>>20)

var lostUnit = verbatim(`[\d (\[_/]` + unknownPrefix + `s`)

// document is a cleaned text and what has been read from it so far.
type document struct {
	Options
	Log
	text    string
	starts  []int // the offset of each line of text
	numbers []int // and its number in the input
}

// Read finds every run in a text, in the order of the text. It fails, naming
// the cause, when there is none.
func Read(r io.Reader, options Options) (Log, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return Log{}, err
	}
	if len(raw) > MaxBytes {
		return Log{}, ErrTooLarge
	}
	lines, err := clean(raw)
	if err != nil {
		return Log{}, err
	}
	d := newDocument(lines, options)
	marks := d.findMarks()
	for i, f := range formats {
		f.read(d, marks[i])
	}
	d.readTables(marks[len(formats)])
	if len(d.Runs) == 0 && len(d.Omitted) == 0 {
		if d.nameStrangers(); len(d.Omitted) == 0 {
			d.readHeadless()
		}
	}
	if strings.Contains(d.text, unknownPrefix+"s") {
		for _, at := range lostUnit().FindAllStringIndex(d.text, 1) {
			d.omit(at[0], "a unit here has lost its first letter, perhaps µ: save the text as UTF-8, or write us")
		}
	}
	slices.SortStableFunc(d.Runs, func(a, b Run) int { return cmp.Compare(a.Line, b.Line) })
	slices.SortStableFunc(d.Omitted, func(a, b Omission) int { return cmp.Compare(a.Line, b.Line) })
	d.Omitted = slices.Compact(d.Omitted)
	if len(d.Runs) == 0 {
		return Log{}, d.whyEmpty()
	}
	return d.Log, nil
}

func newDocument(lines []line, options Options) *document {
	d := &document{Options: options}
	var text strings.Builder
	for i, l := range lines {
		if i > 0 && continuesNetperfHeading(lines[i-1].text, l.text) {
			text.WriteString(" " + strings.TrimSpace(l.text))
			continue
		}
		if i > 0 {
			text.WriteByte('\n')
		}
		d.starts, d.numbers = append(d.starts, text.Len()), append(d.numbers, l.number)
		text.WriteString(l.text)
	}
	d.text = text.String()
	return d
}

func (d *document) before(m mark) string { return d.text[m.from:m.start] }
func (d *document) after(m mark) string  { return d.text[m.end:m.to] }

func (d *document) lineIndex(offset int) int { return sort.SearchInts(d.starts, offset+1) - 1 }
func (d *document) line(offset int) int      { return d.numbers[d.lineIndex(offset)] }

func (d *document) omit(offset int, cause string, args ...any) {
	d.Omitted = append(d.Omitted, Omission{d.line(offset), fmt.Sprintf(cause, args...)})
}

// add keeps a run that begins at a mark, filling in what the options supply.
func (d *document) add(m mark, run Run) {
	if len(run.Points) == 0 {
		d.omit(m.start, "%s has a heading but no whole row of results: did it fail before it measured anything?", run.Test)
		return
	}
	run.Line, run.Statistic = d.line(m.start), cmp.Or(run.Statistic, Mean)
	run.SameEnds = cmp.Or(run.SameEnds, sameInCommand(nearby(d.before(m)), firstWord(run.Test)))
	if run.Convention == Unsaid {
		d.assume(&run, Unsaid)
	}
	for i := range run.Points {
		p := &run.Points[i]
		p.Size, p.Line = cmp.Or(p.Size, d.Size), cmp.Or(p.Line, run.Line)
	}
	d.Runs = append(d.Runs, run)
}

// assume sets a convention that the text does not prove, unless the user gave one.
func (d *document) assume(run *Run, convention Convention) {
	run.Convention = convention
	if d.Convention != "" {
		run.Convention, run.Basis = d.Convention, "--convention says so"
	}
}

func (d *document) whyEmpty() error {
	if strings.TrimSpace(d.text) == "" {
		return errors.New("it is empty")
	}
	if len(d.Omitted) == 0 {
		return errors.New("no results found: expected the client's output of OSU, IMB, perftest, ibv_rc_pingpong, sockperf, " +
			"netperf, qperf, NetPIPE, ucx_perftest, fabtests, sfnt-pingpong, eflatency, iperf, irtt, " +
			"fping or ping, with its headings, " +
			"or a table, one row a line, under a heading such as \"size,latency (us)\"")
	}
	causes := list.Map(d.Omitted[:min(len(d.Omitted), 5)], Omission.String)
	return errors.New("no results could be read\n  " + strings.Join(causes, "\n  "))
}

// squeeze makes every gap one space.
func squeeze(text string) string { return strings.Join(strings.FieldsFunc(text, isGap), " ") }

func isGap(r rune) bool { return r == ' ' || r == '\n' || r == '\t' || r == ';' || r == '|' }

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// nearby is the end of a text: where the command that printed what follows would be.
func nearby(text string) string { return text[max(0, len(text)-2000):] }
