package compat

import (
	"encoding/csv"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
)

// A file's segments depend on its stamps, so columns are pooled over the files as JSON keys are.
func TestCSVColumnsStay(t *testing.T) {
	for _, kind := range []output{runCSV, meshCSV, traceCSV} {
		var then, now []string
		for _, one := range newest.replays(t, kind.is) {
			then = append(then, parseCSV(t, one.then.Stdout).columns...)
			now = append(now, parseCSV(t, one.now.Stdout).columns...)
		}
		slices.Sort(then)
		for _, column := range slices.Compact(then) {
			if !slices.Contains(now, column) {
				t.Errorf("%s: the column %s is gone", kind, column)
			}
		}
	}
}

// attribution matches the columns that say where a round trip's time went, which analysis may improve.
var attribution = regexp.MustCompile(`^(segment_.*|network|stack|userspace|unattributed|switch)_ns$`)

func TestEveryExchangeAndPairIsExported(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		for _, one := range r.replays(t, func(o output) bool { return o == runCSV || o == meshCSV }) {
			fail(t, one.then.String(), parseCSV(t, one.then.Stdout).changedIn(parseCSV(t, one.now.Stdout)))
		}
	})
}

func TestMatricesStay(t *testing.T) {
	// gnuplot's comments, and the title in the first cell of a CSV, are wording.
	wording := regexp.MustCompile(`(?m)^#.*\n|\A"[^"]*"`)
	eachRelease(t, func(t *testing.T, r release) {
		for _, one := range r.replays(t, matrix.is) {
			if wording.ReplaceAllString(one.now.Stdout, "") != wording.ReplaceAllString(one.then.Stdout, "") {
				t.Errorf("%v prints\n%s\nand printed\n%s", one.then, one.now.Stdout, one.then.Stdout)
			}
		}
	})
}

type table struct {
	columns []string
	rows    [][]string
}

func parseCSV(t testing.TB, text string) table {
	t.Helper()
	lines, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	rig.Must(t, err)
	if len(lines) < 2 {
		t.Fatalf("this table has no row: %q", text)
	}
	return table{lines[0], lines[1:]}
}

// changedIn returns the first cell of each measured column that a later table does not repeat.
func (then table) changedIn(now table) (broken []string) {
	if len(now.rows) != len(then.rows) {
		return []string{fmt.Sprintf("there are %d rows, were %d", len(now.rows), len(then.rows))}
	}
	for was, column := range then.columns {
		if attribution.MatchString(column) {
			continue
		}
		is := slices.Index(now.columns, column)
		if is < 0 {
			broken = append(broken, "the column "+column+" is gone")
			continue
		}
		for i, row := range then.rows {
			if cell := now.rows[i][is]; cell != row[was] {
				broken = append(broken, fmt.Sprintf("%s of row %d is %q, was %q", column, i+1, cell, row[was]))
				break
			}
		}
	}
	return broken
}

func TestTheTableCheckerFindsEachBreak(t *testing.T) {
	const sample = "outcome,rtt_ns,stack_ns\nok,70,30\nlost,,\n"
	check := func(then, now string) []string { return parseCSV(t, then).changedIn(parseCSV(t, now)) }
	tryEdits(t, sample, check, []edit{
		{"rtt_ns", "rtt", "rtt_ns is gone"},
		{"70", "71", "rtt_ns of row 1"},
		{"lost,,\n", "", "1 rows, were 2"},
		{"30", "31", ""},
		{sample, "flow,outcome,rtt_ns,stack_ns\n1,ok,70,30\n1,lost,,\n", ""},
	})
}
