package reporttest

import (
	"encoding/csv"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func rowsOf(t *testing.T, export *rig.Process) (rows []map[string]string) {
	t.Helper()
	lines, err := csv.NewReader(strings.NewReader(export.Out())).ReadAll()
	rig.Must(t, err)
	for _, line := range lines[1:] {
		row := map[string]string{}
		for i, cell := range line {
			row[lines[0][i]] = cell
		}
		if rows = append(rows, row); len(row) != len(line) {
			t.Fatalf("two columns share a name: %q", lines[0])
		}
	}
	return rows
}

func TestExportOfKnownExchanges(t *testing.T) {
	udp := synth.Layer(record.UDP, 64)
	udp.Path, udp.Vary = synth.Observed(), synth.Exact
	run := synth.Run{Series: []synth.Series{udp}, Rounds: 2, PerRound: 4, Cut: true, Edit: func(round *record.Round) {
		if columns := round.Batches[0].Columns; round.Instrumented {
			columns.At(record.Prober, record.Reply, record.UserRecv)[1] = record.Missing
			columns.At(record.Reflector, record.Request, record.DevIn)[2] = record.Missing
			columns.At(record.Prober, record.Reply, record.SocketIn)[3] += record.Stamp(time.Microsecond)
		}
	}}
	export := rawlat(t, "export --format csv", run.File(t, t.TempDir(), "run.rawlat")).Expect(0, "partial result")
	rows := rowsOf(t, export)
	if len(rows) != 8 {
		t.Fatalf("8 exchanges gave:\n%s", export.Out())
	}
	for i, want := range []map[string]string{
		{
			"series": "udp/64", "layer": "udp", "size_bytes": "64", "round": "0", "instrumented": "true", "start_ns": "0", "outcome": "stamped",
			"rtt_ns": "10000", "network_ns": "4000", "switch_ns": "2000", "stack_ns": "4500", "userspace_ns": "1500", "unattributed_ns": "",
			"segment_prober_send_stack_ns": "1250", "segment_reflector_turnaround_ns": "100",
		},
		{"outcome": "lost", "start_ns": "10000", "rtt_ns": "", "network_ns": ""},
		{"outcome": "unstamped", "rtt_ns": "10000", "network_ns": ""},
		{"outcome": "out_of_order", "rtt_ns": "10000", "segment_prober_wake_up_ns": "-300"},
		{"outcome": "unstamped", "round": "1", "instrumented": "false", "batch_ns": "40000", "rtt_ns": "10000", "stack_ns": ""},
	} {
		for column, cell := range want {
			if got, ok := rows[i][column]; !ok || got != cell {
				t.Errorf("row %d has %q for %s, want %q", i, got, column, cell)
			}
		}
	}
}

func TestExportNamesEachRowsPairAndWhatIsSetAside(t *testing.T) {
	udp := synth.Layer(record.UDP, 64)
	udp.Conditions.Pairs = 3
	run := synth.Run{Series: []synth.Series{udp}, Rounds: 2, PerRound: 3, Edit: func(round *record.Round) {
		round.Batches[0].PairRows, round.Batches[0].Disturbed = []int{1, 0, 2}, round.Index == 1
	}}
	var got []string
	for _, row := range rowsOf(t, rawlat(t, "export", run.File(t, t.TempDir(), "run.rawlat"))) {
		got = append(got, row["pair"]+" "+row["outcome"])
	}
	if want := []string{"1 stamped", "3 stamped", "3 stamped", "1 disturbed", "3 disturbed", "3 disturbed"}; !slices.Equal(got, want) {
		t.Errorf("the rows are %q", got)
	}
}

func TestExportOfARealRunAgreesWithItsReport(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.rawlat")
	rig.Must(t, os.WriteFile(path, sample(t, record.KindRun), 0o600))
	sent, stack, stamped := map[string]int{}, map[string]float64{}, map[string]float64{}
	for _, row := range rowsOf(t, rawlat(t, "export", path)) {
		if sent[row["series"]]++; row["outcome"] != "stamped" {
			continue
		}
		stack[row["series"]] += number(row["stack_ns"])
		stamped[row["series"]]++
		sum := 0.0
		for column := range maps.Keys(row) {
			if strings.HasPrefix(column, "segment_") && row[column] != "" {
				sum += number(row[column])
			}
		}
		if sum != number(row["rtt_ns"]) {
			t.Fatalf("the segments add up to %v in %v", sum, row)
		}
	}
	for _, s := range rig.Summarize(t, path).Series {
		id, want := string(s.ID), float64(s.Components.Stack.Mean.Value)
		if mean := stack[id] / stamped[id]; sent[id] != s.Sent || !(math.Abs(mean-want) < 1e-3) {
			t.Errorf("%s has %d rows with a mean stack of %v; the report has %d and %v", id, sent[id], mean, s.Sent, want)
		}
	}
}

func TestExportOfABadFileGivesNoRow(t *testing.T) {
	whole := sample(t, record.KindRun)
	whole[len(whole)*3/4] ^= 1
	for phrase, file := range map[string][]byte{"corrupt": whole, "holds no single exchanges": sample(t, record.KindWatch), "not a rawlat result file": nil} {
		path := filepath.Join(t.TempDir(), "bad.rawlat")
		rig.Must(t, os.WriteFile(path, file, 0o600))
		if out := rig.Start(t, nil, rig.Rawlat(t, "export", path)).Expect(1, phrase).Out(); out != "" {
			t.Errorf("%s, and yet it printed %.100q", phrase, out)
		}
	}
}

func TestExportOfAFolderNamesEachRun(t *testing.T) {
	dir := t.TempDir()
	for name, path := range map[string][]synth.Leg{"=direct.rawlat": synth.Software(), "switched.rawlat": synth.Observed()} {
		udp := synth.Layer(record.UDP, 64)
		udp.Path, udp.Vary = path, synth.Exact
		synth.Run{Series: []synth.Series{udp}, Rounds: 2, PerRound: 4, Cut: true}.File(t, dir, name)
	}
	rig.Must(t, os.WriteFile(filepath.Join(dir, "junk.rawlat"), []byte("junk"), 0o600))
	export := rawlat(t, "export", dir).Expect(0, "skipped", "junk.rawlat")
	rows := rowsOf(t, export)
	if len(rows) != 16 || strings.Count(export.Err(), "partial result") != 1 {
		t.Fatalf("two runs of 8 exchanges gave:\n%s%s", export.Out(), export.Err())
	}
	if first := rows[0]; first["run"] != "'=direct.rawlat" || first["switch_ns"] != "" {
		t.Errorf("the first run's first row is %v", first)
	}
	for i, alone := range rowsOf(t, rawlat(t, "export", filepath.Join(dir, "switched.rawlat"))) {
		alone["run"] = "switched.rawlat"
		maps.DeleteFunc(rows[8+i], func(column, cell string) bool { return cell == "" && alone[column] == "" })
		maps.DeleteFunc(alone, func(_, cell string) bool { return cell == "" })
		if !maps.Equal(rows[8+i], alone) {
			t.Errorf("in the folder a row is %v, and alone it is %v", rows[8+i], alone)
		}
	}
}
