// Package export writes the exchanges of a result file as a table for other programs.
package export

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/rawlat/record"
)

// maxSegments is far more than the ways in which real stamps are missing.
const maxSegments = 500

var (
	leading = []string{"series", "layer", "operation", "size_bytes", "wait", "rate_per_second", "load_streams",
		"pairs", "round", "instrumented", "batch_ns", "start_ns", "outcome", "rtt_ns"}
	components = []analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace, analysis.Unattributed}
)

// CSV writes one row for each exchange, and returns what its reader should be
// warned of. It reads the file twice, since the columns come first and the
// hooks' cost is known last. So a corrupt file gives no row at all.
func CSV(out io.Writer, in io.ReadSeeker) (warnings []string, err error) {
	t := newTable(out, components)
	run, err := t.survey(in)
	if err != nil {
		return nil, err
	}
	t.writeHead()
	if err := t.writeRun(run, in); err != nil {
		return nil, err
	}
	return run.warnings, t.Flush()
}

// surveyed is what the first reading of a run's file has found.
type surveyed struct {
	name        string // in the column "run", if the table has that
	corrections map[record.SeriesID]*breakdown.Correction
	causes      *cause.Explainer
	warnings    []string
	length      int64 // a run that is still going may have added rounds since
}

// survey reads a file for the first time, and adds the columns that it needs.
func (t *table) survey(in io.ReadSeeker) (surveyed, error) {
	if _, err := in.Seek(0, io.SeekStart); err != nil {
		return surveyed{}, errors.New("an export reads its file twice, so it cannot read a pipe: save the result first")
	}
	t.surveyed = surveyed{corrections: map[record.SeriesID]*breakdown.Correction{}}
	var file *record.Reader
	summary, err := analysis.SummarizeRun(func(handle func(record.Entry) error) (err error) {
		file, err = eachBatch(in, handle, t.learn)
		return err
	})
	if err != nil {
		return surveyed{}, err
	}
	for _, s := range summary.Series {
		t.corrections[s.ID] = &breakdown.Correction{
			Total: s.Instrument.Value, Segments: s.Segments, KeepsDisturbed: s.Disturbed == 0,
		}
	}
	t.warnings = warningsOf(file)
	t.length, err = in.Seek(0, io.SeekCurrent)
	return t.surveyed, err
}

// writeRun reads a file for the second time, and writes its rows.
func (t *table) writeRun(run surveyed, in io.ReadSeeker) error {
	if _, err := in.Seek(0, io.SeekStart); err != nil {
		return err
	}
	t.surveyed = run
	ignore := func(record.Entry) error { return nil }
	_, err := eachBatch(io.LimitReader(in, run.length), ignore, t.writeBatch)
	return err
}

type visitor func(*record.Header, *record.Series, *record.Round, *record.Batch) error

// eachBatch gives every entry of a run's file to handle, and then its batches to visit.
func eachBatch(in io.Reader, handle func(record.Entry) error, visit visitor) (*record.Reader, error) {
	file, err := record.NewReader(in)
	if err != nil {
		return nil, err
	}
	if file.Header.Kind != record.KindRun {
		return nil, fmt.Errorf("a file of kind %.20q holds no single exchanges: "+
			"'rawlat report --json' gives its figures", file.Header.Kind)
	}
	if err := handle(record.Entry{Header: &file.Header}); err != nil {
		return nil, err
	}
	byID := map[record.SeriesID]*record.Series{}
	for i := range file.Header.Series {
		byID[file.Header.Series[i].ID] = &file.Header.Series[i]
	}
	for {
		entry, err := file.Next()
		if errors.Is(err, io.EOF) {
			return file, nil
		} else if err != nil {
			return nil, err
		}
		if err := handle(entry); err != nil {
			return nil, err
		}
		for i := 0; entry.Round != nil && i < len(entry.Round.Batches); i++ {
			batch := &entry.Round.Batches[i]
			if err := visit(&file.Header, byID[batch.Series], entry.Round, batch); err != nil {
				return nil, err
			}
		}
	}
}

func warningsOf(file *record.Reader) []string {
	warnings := slices.Clone(file.Header.Warnings)
	if file.Partial() {
		warnings = append(warnings, "partial result: the run did not finish, and these are its whole rounds")
	}
	for _, series := range file.Header.Series {
		caveat := string(series.Layer) + ": " + series.Caveat
		if series.Caveat != "" && !slices.Contains(warnings, caveat) {
			warnings = append(warnings, caveat)
		}
	}
	return warnings
}

// table has, after the leading columns, the components, the switch, the segments and the cause.
type table struct {
	*bufio.Writer
	components []analysis.Component
	segments   []string
	paired     bool // some batch says which of several pairs made each exchange
	named      bool // a last column names each row's run
	surveyed        // the run that is being read
}

func newTable(out io.Writer, components []analysis.Component) *table {
	return &table{Writer: bufio.NewWriterSize(out, 1<<16), components: components}
}

// learn is the first pass, which finds the columns and what the causes rest on.
func (t *table) learn(header *record.Header, series *record.Series, round *record.Round, batch *record.Batch) error {
	if t.causes == nil {
		t.causes = cause.NewExplainer(header)
	}
	t.causes.Learn(series, round, batch)
	t.paired = t.paired || tellsPairs(series, batch)
	found, _ := breakdown.Split(series, batch, nil)
	for _, segment := range found {
		if !slices.Contains(t.segments, segment.Name) {
			t.segments = append(t.segments, segment.Name)
		}
	}
	if len(t.segments) > maxSegments {
		return fmt.Errorf("the file has more than %d kinds of segment, which is the limit", maxSegments)
	}
	return nil
}

func (t *table) writeHead() {
	head, notWord := slices.Clone(leading), regexp.MustCompile(`[^a-z0-9]+`)
	for _, component := range t.components {
		head = append(head, string(component)+"_ns")
	}
	head = append(head, "switch_ns")
	for _, name := range t.segments {
		head = append(head, "segment_"+notWord.ReplaceAllString(strings.ToLower(name), "_")+"_ns")
	}
	head = append(head, "instrument_ns", "cause_host", "cause_name", "cause")
	if t.paired {
		head = append(head, "pair")
	}
	if t.named {
		head = append(head, "run")
	}
	fmt.Fprintln(t, strings.Join(head, ","))
}

func (t *table) writeBatch(_ *record.Header, series *record.Series, round *record.Round, batch *record.Batch) error {
	segments, exchanges := breakdown.Split(series, batch, t.corrections[series.ID])
	// Each column of times is the sum of some segments.
	sums := make([][]int, len(t.components)+1+len(t.segments))
	for i, segment := range segments {
		ownColumn := len(t.components) + 1 + slices.Index(t.segments, segment.Name)
		columns := []int{slices.Index(t.components, segment.Component), ownColumn}
		if segment.InSwitch() {
			columns = append(columns, len(t.components))
		}
		for _, column := range columns {
			if column >= 0 { // a damaged header may name a component that has no column
				sums[column] = append(sums[column], i)
			}
		}
	}
	row := batchFields(series, round, batch)
	common, end := len(row), []byte("\n")
	if t.named {
		end = append(csvLine("", inert(t.name)), '\n')
	}
	culprits, index := t.causes.Explain(series, round, batch), 0
	pairs := batch.Pairs()
	for exchange := range exchanges {
		row = strconv.AppendInt(row[:common], int64(exchange.Start), 10)
		row = append(append(append(row, ','), exchange.Outcome...), ',')
		if exchange.Outcome != breakdown.Lost {
			row = strconv.AppendInt(row, int64(exchange.RTT), 10)
		}
		for _, terms := range sums {
			row = append(row, ',')
			if terms == nil || len(exchange.Segments) == 0 {
				continue
			}
			var sum time.Duration
			for _, i := range terms {
				sum += exchange.Segments[i]
			}
			row = strconv.AppendInt(row, int64(sum), 10)
		}
		row = append(row, ',')
		if exchange.Outcome != breakdown.Lost && (!round.Instrumented || len(batch.Hooks) > 0) {
			row = strconv.AppendInt(row, int64(exchange.Hooks), 10)
		}
		if c, slow := culprits[index]; slow {
			row = append(row, csvLine("", inert(c.Host), inert(c.Name), string(c.Cause))...)
		} else {
			row = append(row, ",,,"...)
		}
		if t.paired {
			row = append(row, ',')
		}
		if tellsPairs(series, batch) {
			pair := slices.IndexFunc(pairs, func(rows record.Rows) bool { return index < rows.To })
			row = strconv.AppendInt(row, int64(pair+1), 10)
		}
		row, index = append(row, end...), index+1
		if _, err := t.Write(row); err != nil {
			return err
		}
	}
	return nil
}

func tellsPairs(series *record.Series, batch *record.Batch) bool {
	return series.Conditions.Pairs > 1 && batch.PairRows != nil
}

// batchFields returns the start of every row of a batch.
func batchFields(series *record.Series, round *record.Round, batch *record.Batch) []byte {
	c := series.Conditions
	return csvLine(
		inert(series.ID), inert(series.Layer), inert(c.Operation), fmt.Sprint(series.Size), inert(c.Wait),
		strconv.FormatFloat(c.Rate, 'f', -1, 64), fmt.Sprint(c.Load), fmt.Sprint(max(1, c.Pairs)),
		fmt.Sprint(round.Index), fmt.Sprint(round.Instrumented), fmt.Sprint(int64(batch.Offset)), "",
	)
}

func csvLine(fields ...string) []byte {
	var line bytes.Buffer
	_ = csv.NewWriter(&line).WriteAll([][]string{fields}) // memory takes every write
	return bytes.TrimSuffix(line.Bytes(), []byte("\n"))
}

// inert keeps a spreadsheet from taking a file's text for a formula, also one
// that splits its cells at semicolons. The text is in every row, so it is kept short.
func inert[T ~string](field T) string {
	clean := strings.ReplaceAll(fmt.Sprintf("%.256s", text.Clean(string(field))), ";", ";'")
	if start := strings.TrimSpace(clean); start != "" && strings.ContainsRune("=+-@", rune(start[0])) {
		return "'" + clean
	}
	return clean
}
