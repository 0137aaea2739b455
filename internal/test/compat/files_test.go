package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The file is read twice: by package record, and here by the rules of docs/reference/result-file.md alone.
func TestEveryValueAndStampIsRead(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		files, stamps := 0, 0
		rig.Must(t, filepath.WalkDir(r.data(), func(path string, _ fs.DirEntry, err error) error {
			if filepath.Ext(path) == ".rawlat" {
				files, stamps = files+1, stamps+readWhole(t, path)
			}
			return err
		}))
		if t.Logf("%d stamps in %d files", stamps, files); stamps == 0 {
			t.Error("no stamp was compared")
		}
	})
}

var everyKey = regexp.MustCompile(``)

// readWhole returns how many stamps it compared.
func readWhole(t *testing.T, path string) (stamps int) {
	packed, err := os.ReadFile(path)
	rig.Must(t, err)
	text, err := unpack(packed)
	rig.Must(t, err)
	reader, err := record.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		where := fmt.Sprintf("%s, line %d", path, number)
		entry := record.Entry{Header: &reader.Header}
		switch {
		case strings.HasPrefix(line, `{"trailer"`):
			// The reader keeps the trailer for its end.
			_, err = reader.Next()
			entry = record.Entry{Trailer: reader.Trailer}
			if errors.Is(err, io.EOF) {
				err = nil
			}
		case number > 1:
			entry, err = reader.Next()
		}
		if err != nil {
			t.Fatalf("%s: %v", where, err)
		}
		if entry.Round != nil {
			stamps += compareStamps(t, where, line, entry.Round)
			line = columnsOfBatch.ReplaceAllString(line, "")
		}
		fail(t, where, parseJSON(t, line).changedIn(flatten(t, entry), everyKey))
	}
	if _, err := reader.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("%s does not end after its %d lines: %v", path, number, err)
	}
	return stamps
}

var columnsOfBatch = regexp.MustCompile(`,"columns":\[.*?\]\}\]`)

// compareStamps adds up the deltas of a round's line, and takes the columns out of the round that was read.
func compareStamps(t *testing.T, where, line string, round *record.Round) (compared int) {
	var written struct {
		Round struct {
			Batches []struct {
				Sent    int
				Columns []struct {
					Host      record.Role
					Direction record.Direction
					Point     record.Point
					Clock     string
					Deltas    []*record.Stamp
				}
			}
		}
	}
	rig.Must(t, json.Unmarshal([]byte(line), &written))
	if len(round.Batches) != len(written.Round.Batches) {
		t.Fatalf("%s: %d batches were read of %d", where, len(round.Batches), len(written.Round.Batches))
	}
	for i, batch := range written.Round.Batches {
		sums, want := map[string]record.Stamp{}, make([][]record.Stamp, len(batch.Columns))
		for exchange := range batch.Sent {
			for j, column := range batch.Columns {
				stamp := record.Missing
				if delta, clock := column.Deltas[exchange], string(column.Host)+" "+column.Clock; delta != nil {
					sums[clock] += *delta
					stamp = sums[clock]
					compared++
				}
				want[j] = append(want[j], stamp)
			}
		}
		for j, column := range batch.Columns {
			if !slices.Equal(round.Batches[i].Columns.At(column.Host, column.Direction, column.Point), want[j]) {
				t.Errorf("%s, batch %d: the stamps at %s %s %s differ",
					where, i, column.Host, column.Direction, column.Point)
			}
		}
		round.Batches[i].Columns = nil
	}
	return compared
}

const (
	stats     = `\.(min|p50|p99|p999|max|mean|count)`
	runFigure = `(partial|rounds|header\.(kind|version|started|label)|series\[\](\.(` +
		`id|layer|size_bytes|count|conditions\..*|sent|lost|late|duplicates|(bare_)?rtt_ns` + stats + `))?)$`
)

// measured matches the keys of a report that tell what was measured: counts, round trips and bytes.
// Sentences, intervals, findings and where the time went are left to analysis to improve.
var measured = map[output]*regexp.Regexp{
	runJSON:   regexp.MustCompile(`^\.` + runFigure),
	filesJSON: regexp.MustCompile(`^\.files\[\]$|^\.runs\[\]\.` + runFigure),
	meshJSON: regexp.MustCompile(`^\.(partial|gaps\[\](\.node)?|nodes\[\](\.(name|address|rank))?|` +
		`series\[\](\.(layer|size_bytes|measured|failed|median_rtt_over_pairs_ns\..*))?|` +
		`pairs\[\](\.(client|server|layer|size_bytes|sent|lost|(alone_)?rtt_ns` + stats + `))?)$`),
	watchJSON: regexp.MustCompile(`^\.(partial|command\[\]|duration_ns|status|size|missing_ranks.*|hosts\[\](\.(name|` +
		`transfers\[\](\.(via|protocol|peer|bytes\..*|packets\..*))?|` +
		`processes\[\](\.(pid|name|rank|threads|run_ns|wait_ns))?))?)$`),
	// A trace stores events, and it is analysis that makes turns and series of them.
	traceJSON: regexp.MustCompile(`^\.(partial|header\.(kind|version|started|label)|lost_events|connection_count|` +
		`connections\[\](\.(client|server|turns))?)$`),
}

func isReport(o output) bool { return measured[o] != nil }

func TestReportsGiveTheReleasesFigures(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		for _, one := range r.replays(t, isReport) {
			then, now := parseJSON(t, one.then.Stdout), parseJSON(t, one.now.Stdout)
			fail(t, one.then.String(), changedFigures(then, now, one.then.Output))
		}
	})
}

// roundTripFigure splits the path of a round trip's figure into its series or pair, its key and its statistic.
var roundTripFigure = regexp.MustCompile(`^(.*\])\.(\w*rtt_ns)\.(\w+)$`)

// changedFigures returns the measured figures of a release's report that today's report does not repeat.
func changedFigures(then, now document, kind output) []string {
	now = maps.Clone(now)
	for path, was := range then {
		parts := roundTripFigure.FindStringSubmatch(path)
		if parts == nil {
			continue
		}
		owner, key, statistic := parts[1], parts[2], parts[3]
		// Up to 0.1.0, rtt_ns was of the instrumented rounds, which now have a key of their own.
		const instrumented = ".instrumented_rtt_ns"
		_, hadKey := then[owner+instrumented]
		if moved, has := now[owner+instrumented+"."+statistic]; key == "rtt_ns" && has && !hadKey {
			now[path] = moved
		}
		// A tail that the lost exchanges may reach is withheld.
		isTail := statistic == "p99" || statistic == "p999"
		if lost := then[owner+".lost"].text; isTail && now[path].kind == null && lost != "" && lost != "0" {
			now[path] = was
		}
	}
	return then.changedIn(now, measured[kind])
}

// headline matches the figures that a report must show in every medium, however it is laid out.
var headline = regexp.MustCompile(`^(\.runs\[\])?\.series\[\]\.(rtt_ns|median_rtt_over_pairs_ns)\.p50$|` +
	`^\.hosts\[\]\.transfers\[\]\.peer$`)

func TestEveryFileOpensInEveryFormat(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		for _, one := range r.replays(t, isReport) {
			name, report := one.then.Args[1], parseJSON(t, one.now.Stdout)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				page := filepath.Join(t.TempDir(), "page.html")
				for _, flags := range []string{"--html " + page, "--detail", "--format markdown", "--format latex"} {
					a := current(t).ask(t, r, anyText, append([]string{"report", name}, strings.Fields(flags)...)...)
					if a.Status != 0 {
						t.Fatalf("%v: exit status %d\n%s", a, a.Status, a.stderr)
					}
					// A terminal's first table gives an open loop over all rounds, and --detail the release's figure.
					if !strings.HasPrefix(flags, "--html") || !strings.Contains(one.then.Stdout, "rate_per_second") {
						fail(t, a.String(), report.notShownIn(a.Stdout))
					}
				}
				html, err := os.ReadFile(page)
				rig.Must(t, err)
				fail(t, "the page", report.notShownIn(notProse.ReplaceAllString(string(html), " ")))
			})
		}
	})
}

// notProse matches what in a page is full of numbers that no reader sees.
var notProse = regexp.MustCompile(`(?s)<style.*?</style>|<[^>]*>`)

func TestEveryFileGivesFigures(t *testing.T) {
	testenv.Slow(t)
	eachRelease(t, func(t *testing.T, r release) {
		for _, then := range r.answers(t) {
			if !isReport(then.Output) || then.Output == watchJSON { // a watch has no figure
				continue
			}
			name := then.Args[1]
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				a := current(t).ask(t, r, anyText, "report", name, "--figures", dir, "--figure-format", "svg,pdf,png")
				for _, extension := range []string{"svg", "pdf", "png"} {
					if files, _ := filepath.Glob(dir + "/*." + extension); a.Status != 0 || len(files) == 0 {
						t.Errorf("%v: exit status %d and %d %s files\n%s", a, a.Status, len(files), extension, a.stderr)
					}
				}
			})
		}
	})
}

// notShownIn returns the headline figures of a report that a text lacks.
func (d document) notShownIn(text string) (broken []string) {
	for path, v := range d {
		if v.kind == null || !headline.MatchString(keyOf(path)) {
			continue
		}
		nanoseconds, err := strconv.ParseFloat(v.text, 64)
		if err == nil && !showsTime(text, nanoseconds) || err != nil && !strings.Contains(text, v.text) {
			broken = append(broken, fmt.Sprintf("%s, %s, is not shown", path, v.text))
		}
	}
	return broken
}

var printedNumber = regexp.MustCompile(`\d[\d,]*(?:\.(\d+))?`)

// showsTime reports whether a text has a time, in any unit, rounded to three digits or more.
func showsTime(text string, nanoseconds float64) bool {
	for _, found := range printedNumber.FindAllStringSubmatch(text, -1) {
		number, _ := strconv.ParseFloat(strings.ReplaceAll(found[0], ",", ""), 64)
		lastDigit := math.Pow10(-len(found[1]))
		for unit := 1.0; unit <= 1e9; unit *= 1e3 {
			if number >= 99.5*lastDigit && math.Abs(number-nanoseconds/unit) <= 0.501*lastDigit {
				return true
			}
		}
	}
	return false
}

func TestTheMediaCheckerFindsEachBreak(t *testing.T) {
	report := parseJSON(t, `{"series": [{"rtt_ns": {"p50": 12640}}]}`)
	tryEdits(t, "udp 64  12.6 us", func(_, now string) []string { return report.notShownIn(now) }, []edit{
		{"12.6", "12.7", "12640, is not shown"},
		{"12.6", "13", "is not shown"},
		{"12.6", "6.32", "is not shown"},
		{"12.6 us", "12,640 ns", ""},
		{"12.6 us", "0.0126 ms", ""},
	})
}
