package verify

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// fault makes rawlat wrong in one way: it changes a plan on its way in, or a batch on its way out.
type fault struct {
	plan  func(*rawlat.Plan)
	batch func(rawlat.Plan, *record.Batch)
}

// loopback is a real UDP path with a fault. Its socket timestamps stand in for those of
// every source, so that the comparison runs with no privilege and no adapter.
func loopback(t *testing.T, f fault) Path {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	target := rawlat.Target{Address: listener.Addr().String(), Key: rawlat.NewKey()}
	var served sync.WaitGroup
	served.Go(func() { _ = rawlat.Server{Key: target.Key}.Serve(t.Context(), listener) })
	t.Cleanup(served.Wait)
	udp := slices.DeleteFunc(rawlat.SocketLayers(), func(layer probe.Layer) bool { return layer.Name() != record.UDP })
	return Path{
		Plan: rawlat.Plan{Layers: udp, Wait: record.Block},
		Run: func(ctx context.Context, asked rawlat.Plan, handle func(record.Entry) error) error {
			plan := asked
			if plan.Stamps, plan.Count = record.SourceSocket, 60; f.plan != nil {
				f.plan(&plan)
			}
			// The planted delay and its tolerance grow with the round trip. On bare loopback
			// the tolerance is 25 us, and a wake-up can differ by more from one run to the next.
			plan.Delay = min(plan.Delay+100*time.Microsecond, longestDelay)
			return rawlat.Run(ctx, target, plan, func(entry record.Entry) error {
				if entry.Round != nil && f.batch != nil {
					f.batch(asked, &entry.Round.Batches[0])
				}
				return handle(entry)
			})
		},
	}
}

// shift moves the stamps that a host took of one message, at the given points or else at all.
func shift(b *record.Batch, host record.Role, direction record.Direction, by time.Duration, points ...record.Point) {
	for _, column := range b.Columns {
		if column.Host == host && column.Direction == direction && (points == nil || slices.Contains(points, column.Point)) {
			for i := range column.Stamps {
				if column.Stamps[i] != record.Missing {
					column.Stamps[i] += record.Stamp(by)
				}
			}
		}
	}
}

func TestEachCheckFindsItsFault(t *testing.T) {
	for name, c := range map[string]struct {
		fault
		fails string
	}{
		"none": {},
		"stamps out of order": {fault{batch: func(_ rawlat.Plan, b *record.Batch) {
			shift(b, record.Reflector, record.Request, time.Second, record.UserRecv)
		}}, "sum"},
		"no delay": {fault{plan: func(p *rawlat.Plan) { p.Delay = 0 }}, "delay"},
		"delay taken for network": {fault{
			plan: func(p *rawlat.Plan) { p.Delay = 0 },
			batch: func(p rawlat.Plan, b *record.Batch) {
				shift(b, record.Prober, record.Reply, 2*p.Delay)
			},
		}, "delay"},
		"hooks left in": {fault{batch: func(_ rawlat.Plan, b *record.Batch) {
			if len(b.Hooks) > 0 {
				shift(b, record.Prober, record.Reply, 50*time.Millisecond, record.UserRecv)
			}
		}}, "hooks"},
		"a source that is off": {fault{batch: func(p rawlat.Plan, b *record.Batch) {
			if p.Stamps == record.SourceEBPF {
				shift(b, record.Prober, record.Reply, 50*time.Millisecond)
			}
		}}, "stamps"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report, err := Run(t.Context(), loopback(t, c.fault))
			if err != nil {
				t.Fatal(err)
			}
			failed := slices.ContainsFunc(report.Checks, func(check Check) bool { return check.Name == c.fails && check.Outcome == Failed })
			if c.fails == "" && (report.Count(Failed) > 0 || report.Count(Passed) != 5) || c.fails != "" && !failed {
				t.Errorf("%+v", report.Checks)
			}
		})
	}
}

func TestSegmentsThatDoNotMakeTheRoundTrip(t *testing.T) {
	mean := func(ns analysis.Nanos) *analysis.Stats { return &analysis.Stats{Mean: analysis.Estimate{Value: ns}} }
	s := &analysis.Series{RTT: mean(900), StampedRTT: mean(900), StampedShare: 1, Segments: analysis.Segments{{Stats: mean(400)}, {Stats: mean(450)}}}
	if got := sums(&analysis.Summary{Series: []*analysis.Series{s}}); got[0].Outcome != Failed {
		t.Errorf("%+v", got)
	}
}

func TestAnAdaptersWireMustFitInTheNetwork(t *testing.T) {
	series := func(wire analysis.Nanos) *analysis.Series {
		return &analysis.Series{
			StampedShare: 1, RTT: &analysis.Stats{Min: 20_000}, Components: analysis.Components{Network: &analysis.Stats{Min: 10_000}},
			Segments: analysis.Segments{{Name: "wire + switch", Stats: &analysis.Stats{Min: wire, Max: wire}}},
		}
	}
	for wire, want := range map[analysis.Nanos]Outcome{3000: Passed, 0: Failed, 15_000: Failed} {
		if got := agree(Check{}, series(0), series(wire)); got.Outcome != want {
			t.Errorf("with a wire of %v ns: %+v", wire, got)
		}
	}
}

func TestPerftestIsRunOnTheSamePortsAndCanDisagree(t *testing.T) {
	const rtt = 4 * time.Microsecond
	end := func(device string) record.RDMAEnd {
		return record.RDMAEnd{Device: device, Port: 1, InfiniBand: true, PartitionIndex: 2, MTU: 4096}
	}
	series := record.Series{
		ID: "verbs", Layer: record.Verbs, Size: 64, Conditions: record.Conditions{Operation: "rc-send"},
		RDMA: map[record.Role]record.RDMAEnd{record.Prober: end("mlx5_0"), record.Reflector: end("mlx5_1")},
	}
	run := func(_ context.Context, _ rawlat.Plan, handle func(record.Entry) error) error {
		column := func(direction record.Direction, point record.Point, at time.Duration) record.Column {
			place := record.Place{Host: record.Prober, Direction: direction, Point: point}
			return record.Column{Place: place, Stamps: slices.Repeat([]record.Stamp{record.Stamp(at)}, 100)}
		}
		_ = handle(record.Entry{Header: &record.Header{
			Kind: record.KindRun, Plan: record.Plan{Stamps: record.SourceNone}, Series: []record.Series{series},
			Hosts: []record.Host{{Role: record.Prober, Path: record.Path{Loopback: true}}, {Role: record.Reflector}},
		}})
		return handle(record.Entry{Round: &record.Round{Batches: []record.Batch{{Series: series.ID, Sent: 100, Columns: record.Columns{
			column(record.Request, record.UserSend, time.Second), column(record.Reply, record.UserRecv, time.Second+rtt),
		}}}}})
	}
	for half, want := range map[string]Outcome{"1.95": Passed, "0.90": Failed, "4.00": Failed, "": Skipped} {
		program := filepath.Join(t.TempDir(), "ib_send_lat")
		script := "#!/bin/sh\necho 'Send Latency Test\n #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] " +
			"t_stdev[usec] 99% percentile[usec] 99.9% percentile[usec]\n 64 1000 0.80 9.00 " + half + " " + half + " 0.10 5.00 8.00'\n"
		if half == "" {
			script = "#!/bin/sh\nexit 1\n"
		}
		if err := os.WriteFile(program, []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
		v := &verifier{Path: Path{Run: run, Perftest: Perftest{Program: program}}, Report: &Report{}}
		got := v.perftest(t.Context(), &analysis.Summary{Series: []*analysis.Series{{Series: series}}})
		lines := strings.Join(v.Report.Perftest, "\n")
		if got[0].Outcome != want || !strings.Contains(lines, "-d mlx5_0") || !strings.Contains(lines, "-d mlx5_1") || !strings.Contains(lines, "--pkey_index 2") {
			t.Errorf("against %q us: %+v\n%s", half, got, lines)
		}
	}
}
