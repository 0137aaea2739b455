//go:build !static

package verbs

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// report is what these tests read of --json.
type report struct {
	Series []struct {
		record.Series
		Sent         int                    `json:"sent"`
		Lost         int                    `json:"lost"`
		StampSource  string                 `json:"stamp_source"`
		StampedShare float64                `json:"stamped_share"`
		Components   map[string]*stats      `json:"components_ns"`
		Switch       *stats                 `json:"switch_ns"`
		Segments     map[string]*stats      `json:"segments_ns"`
		Spans        map[string]*stats      `json:"spans_ns"`
		Counters     []record.CounterChange `json:"counters"`
	} `json:"series"`
	Warnings []string      `json:"warnings"`
	Header   record.Header `json:"header"`
}

type stats struct{ Min float64 }

// least is the one figure that a busy machine leaves alone.
func (s *stats) least() time.Duration { return time.Duration(s.Min) }

// command prepares rawlat, or another program where the line has "rawlat" further on.
func command(t testing.TB, line string) *exec.Cmd {
	args := strings.Fields(line)
	args[slices.Index(args, "rawlat")] = testenv.Binary(t)
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = t.TempDir(), append(os.Environ(),
		"RAWLAT_KEY="+strings.Repeat("5e", 32)), new(bytes.Buffer)
	return cmd
}

func measure(t testing.TB, line string) (r report) {
	t.Helper()
	cmd := command(t, line+" --json")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, cmd.Stderr)
	}
	must(t, json.Unmarshal(out, &r))
	return r
}

// wantBreakdown requires so many series, each split by eBPF into the three components and nothing else.
func (r report) wantBreakdown(t *testing.T, count int) {
	t.Helper()
	if len(r.Series) != count {
		t.Fatalf("%d series, want %d; skipped: %v", len(r.Series), count, r.Header.Skipped)
	}
	for _, s := range r.Series {
		c := s.Components
		if s.Lost > 0 || s.StampSource != "ebpf" || s.StampedShare < 0.95 ||
			c["network"] == nil || c["stack"] == nil || c["userspace"] == nil || c["unattributed"] != nil {
			t.Fatalf("%s is not fully split: %+v", s.ID, s)
		}
	}
}

func serve(t testing.TB, line, address string) {
	server := command(t, line+" --listen "+address)
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has killed it by then
	must(t, dial(t, address).Close())
}

func TestLabRunsEmulator(t *testing.T) {
	testenv.Root(t)
	const injected = 500 * time.Microsecond
	path := filepath.Join(t.TempDir(), "lab.rawlat")
	r := measure(t, "rawlat lab --layers roce-emu --count 400 --wait block --inject switch=500us -o "+path)
	r.wantBreakdown(t, 1)
	if s := r.Series[0]; s.Caveat != emulatorCaveat || (s.Switch.least()-2*injected).Abs() > injected/10 {
		t.Errorf("the switch took %s, with the caveat %q", s.Switch.least(), s.Caveat)
	}
	// The prober sends an ACK between exchanges, which the injector must pass over.
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	reader, err := record.NewReader(file)
	must(t, err)
	entry, err := reader.Next()
	must(t, err)
	columns := entry.Round.Batches[0].Columns
	sent := columns.At(record.Prober, record.Request, record.UserSend)[1:]
	if gap := slices.Min(between(columns.At(record.Prober, record.Reply, record.UserRecv)[:len(sent)],
		sent)); gap >= injected {
		t.Errorf("exchanges are at least %s apart", gap)
	}

	measure(t, "rawlat lab --layers roce-emu --count 8 --wait block --ipv6 --topology routed --pairs 2 --rate "+
		"5k").wantBreakdown(t, 1)
	if s := measure(t, "rawlat lab --layers roce-emu --count 400 --wait block --stamps "+
		"socket").Series[0]; s.StampSource != "socket" || s.StampedShare < 0.95 {
		t.Errorf("with socket timestamps: %+v", s)
	}
}

func TestWrongUsage(t *testing.T) {
	for flags, want := range map[string]string{
		"--rdma-mtu 1500": "choose from 256", "--service-level 16": "0 to 15", "--traffic-class 256": "0 to 255",
		"--inline 1K":          "0 to 512",
		"--operations rc-swap": "rc-fetch-add", "--operations rc-read,rc-read": "twice", "--gid-index -1": "0 to 255",
		"--pkey 0x8000": "no partition key", "--pkey 0": "no partition key", "--pkey 0x10000": "no partition key",
	} {
		cmd := command(t, "rawlat run 127.0.0.1:1 "+flags)
		_ = cmd.Run()
		if cmd.ProcessState.ExitCode() != 2 || !strings.Contains(cmd.Stderr.(*bytes.Buffer).String(), want) {
			t.Errorf("%s: status %d, %s", flags, cmd.ProcessState.ExitCode(), cmd.Stderr)
		}
	}
}

func TestStaticBuild(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rawlat")
	build := exec.Command("go", "build", "-tags", "static", "-o", path, "./cmd/rawlat")
	build.Dir, build.Env = testenv.Module(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	binary, err := elf.Open(path)
	must(t, err)
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the static build asks for a dynamic loader")
	}
	out, err := exec.Command(path, "lab", "--layers", "verbs", "-o", path+".rawlat").CombinedOutput()
	wantError(t, errors.Join(err, errors.New(string(out))), "exit status 1", "built with the tag static")
}

// summarize runs a plan against a server in this process, which the stand-in's wire cannot leave.
func summarize(t *testing.T, plan rawlat.Plan, far probe.Layer) *analysis.Summary {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	key, served := rawlat.NewKey(), make(chan error)
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		served <- rawlat.Server{Key: key, Layers: append(rawlat.SocketLayers(), far)}.Serve(ctx, listener)
	}()
	defer func() {
		stop()
		must(t, <-served)
	}()

	plan.Count, plan.Rounds, plan.Wait, plan.Oversubscribe = cmp.Or(plan.Count, 200), 4, cmp.Or(plan.Wait,
		record.Spin), true
	summary, err := analysis.Summarize(recorded(t, func(handle func(record.Entry) error) error {
		return rawlat.Run(ctx, rawlat.Target{Address: listener.Addr().String(), Key: key}, plan, handle)
	}))
	must(t, err)
	return summary
}

// recorded writes a run's entries as a result file, and opens that.
func recorded(t *testing.T, run func(handle func(record.Entry) error) error) *record.Reader {
	var file bytes.Buffer
	var writer *record.Writer
	must(t, run(func(entry record.Entry) (err error) {
		if entry.Header == nil {
			return writer.Write(entry)
		}
		writer, err = record.NewWriter(&file, *entry.Header)
		return err
	}))
	reader, err := record.NewReader(&file)
	must(t, err)
	return reader
}

func TestAnAdapterKeepsASteadyRate(t *testing.T) {
	library := standIn(t)
	on := func(device string) probe.Layer { return New(Config{library: library, Device: device}) }
	const count = 1200 // which takes over a second, and so has periods of both kinds
	plan := rawlat.Plan{Layers: []probe.Layer{on("ib0")}, Rates: []float64{1000}, Count: count, Wait: record.Block}
	summary := summarize(t, plan, on("ib1"))
	if len(summary.Series) != 2 || summary.Has(notice.RateInBatches) {
		t.Fatalf("%d series, with the warnings %q", len(summary.Series), summary.Warnings)
	}
	for _, s := range summary.Series {
		// A thread that loses its CPU within a post has its stamps out of order, so only missing ones count here.
		if s.Sent != count || s.Lost > 0 || s.BareRTT == nil || s.StampedRTT == nil || s.Unstamped > 0 {
			t.Errorf("%s: sent %d, lost %d, %d unstamped, and bare %+v", s.ID, s.Sent, s.Lost, s.Unstamped, s.BareRTT)
		}
		wire := s.Segments.Named("wire + switch")
		if s.Conditions.Operation == UDSend && (wire == nil || (time.Duration(wire.P50.Value)-standInWire).Abs() > 20) {
			t.Errorf("the stand-in's wire is %+v", wire)
		}
	}
}

func TestBreakdownOfAnAdapter(t *testing.T) {
	library := standIn(t)
	on := func(device string) probe.Layer { return New(Config{library: library, Device: device}) }
	summary := summarize(t, rawlat.Plan{Layers: []probe.Layer{on("ib0")}}, on("ib1"))
	rc, ud := summary.Series[0], summary.Series[1]
	var names []string
	for _, segment := range rc.Segments {
		names = append(names, segment.Name)
	}
	if want := "prober post, NIC + network, reflector poll, reflector turnaround, reflector post, " +
		"prober poll"; strings.Join(names, ", ") != want {
		t.Errorf("without timestamps the segments are %q", names)
	}
	wire := ud.Segments.Named("wire + switch")
	if t.Logf("%.0f%% of %s is split", 100*ud.StampedShare, ud.ID); ud.StampSource != "hardware" || wire == nil ||
		(time.Duration(wire.P50.Value)-standInWire).Abs() > 20 {
		t.Errorf("the stand-in's wire is %+v among %+v", wire, ud.Segments)
	}
	says := func(texts []string, part string) bool { return strings.Contains(strings.Join(texts, "\n"), part) }
	if rc.Components.Stack != nil || !says(summary.Notes, "no stack component") || says(summary.Warnings, "never left") {
		t.Errorf("notes %q, warnings %q", summary.Notes, summary.Warnings)
	}

	summary = summarize(t, rawlat.Plan{Layers: []probe.Layer{rawlat.SocketLayers()[1], on("ib0")}}, on("roce0"))
	if skipped := summary.Header.Skipped; len(summary.Series) != 1 || len(skipped) != 1 ||
		!strings.Contains(skipped[0].Reason, "InfiniBand") {
		t.Errorf("InfiniBand against RoCE left %d series and skipped %v", len(summary.Series), skipped)
	}
}

// testCommand runs in a guest.
func testCommand(t *testing.T) {
	const server, run = rxe1 + ":18700", "rawlat run " + rxe1 + " --device rxe0 --count 6 --rounds 2 "
	serve(t, "rawlat serve --device rxe1", server)
	t.Run("netem", func(t *testing.T) {
		const delay = 20 * time.Millisecond
		measure(t, run+"--layers verbs --operations all").wantBreakdown(t, 5)
		shell(t, "tc qdisc add dev va root netem delay 20ms")
		defer shell(t, "tc qdisc del dev va root")
		delayed := measure(t, run+"--layers verbs --operations all --wait block")
		delayed.wantBreakdown(t, 5)
		for _, s := range delayed.Series {
			queue := cmp.Or(s.Segments["prober queue"], &stats{}).least()
			if t.Logf("%s: the queue takes %s", s.ID, queue); queue < delay || queue >= 2*delay ||
				s.Components["network"].least() >= delay {
				t.Errorf("want the delay of %s in the prober's own queue, once", delay)
			}
			if s.Spans["prober post"] == nil || s.Spans["prober poll"] == nil {
				t.Errorf("%s lacks post and poll among %v", s.ID, s.Spans)
			}
		}
	})
	t.Run("steady rate", func(t *testing.T) {
		// Each series has two instrumented periods, so the hooks also join a connection in mid-batch.
		const flags = " --device rxe0 --layers verbs --operations rc-send,ud-send,rc-read --rate 20 --count 80 --wait block"
		for _, s := range measure(t, "rawlat run "+rxe1+flags).Series {
			if s.Sent != 80 || s.Lost > 0 || s.StampSource != "ebpf" || s.StampedShare < 0.9 || s.Components["stack"] == nil {
				t.Errorf("%s is not fully split: %+v", s.ID, s)
			}
		}
	})
	t.Run("roce-emu", func(t *testing.T) {
		measure(t, "rawlat lab --layers roce-emu --count 6 --rounds 2").wantBreakdown(t, 1)
		serve(t, "rawlat serve", rxe2+":18700")
		r := measure(t, "ip netns exec plain rawlat run "+rxe2+" --layers roce-emu --count 6 --rounds 2 --wait block")
		r.wantBreakdown(t, 1)
		if s := r.Series[0]; s.Caveat != emulatorCaveat ||
			!slices.Contains(s.Settings[record.Reflector], record.Fact{Name: "device", Value: "rxe2"}) {
			t.Errorf("against a device: %+v", s.Series)
		}
	})
	t.Run("mesh", func(t *testing.T) {
		serve(t, "rawlat serve --device rxe0", rxe0+":18700")
		// No datagram holds 4K, and an atomic has one size: neither may cost the other operations their results.
		cmd := command(t, "rawlat mesh --hosts "+rxe0+","+rxe1+" --layers verbs --operations rc-send,ud-send,rc-fetch-add "+
			"--sizes 64,4K --count 6 --wait block --stamps none --json")
		out, err := cmd.Output()
		var mesh struct {
			Notes []string
			Pairs []struct {
				record.Pair
				RTT *stats `json:"rtt_ns"`
			}
		}
		if err = cmp.Or(err, json.Unmarshal(out, &mesh)); err != nil {
			t.Fatalf("%v\n%s", err, cmd.Stderr)
		}
		var got []string
		for _, p := range mesh.Pairs {
			got = append(got, fmt.Sprint(p.Operation, " ", p.Size, " ", p.RTT != nil && !p.Loopback))
		}
		want := []string{"rc-send 64 true", "rc-send 4096 true", "ud-send 64 true", "ud-send 4096 false",
			"rc-fetch-add 8 true"}
		if !slices.Equal(got, want) || !slices.Contains(mesh.Notes, "Nodes ran verbs on rxe1 port 1.") {
			t.Errorf("got %q with the notes %q", got, mesh.Notes)
		}
	})
	t.Run("rails", testRailsOnRXE)
	if testenv.Exhaustive() && os.Getenv("RAWLAT_TEST_GUEST") == testenv.Kernels[0] {
		t.Run("verify", testVerifyOnRXE)
	}
	t.Run("link lost in mid-run", func(t *testing.T) {
		var out bytes.Buffer
		// A layer fails after 30 s of silence, which the default 20 rounds only just fill.
		cmd := command(t, "rawlat run "+rxe1+" --device rxe0 --operations rc-send --count 100 --rounds 50 "+
			"--pause 1ms --wait block --stamps none -o cut.rawlat --json")
		cmd.Stdout = &out
		must(t, cmd.Start())
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			if file, err := os.Stat(filepath.Join(cmd.Dir, "cut.rawlat")); err == nil && file.Size() > 0 {
				break
			}
		}
		shell(t, "tc qdisc add dev vb root netem loss 100%")
		// An unanswered ARP request is repeated after a second, which is as long as the next queue pair would wait.
		defer shell(t, "tc qdisc del dev vb root; ip neigh flush all")
		failure := errors.Join(cmd.Wait(), errors.New(cmd.Stderr.(*bytes.Buffer).String()))
		wantError(t, failure, "exit status 1", "verbs/rc-send failed")
		// Either the prober runs out of retries first, or the reflector finds its queue pair failed.
		if !strings.Contains(failure.Error(), "check that the port is still up") {
			wantError(t, failure, "no reply")
		}
		var r report
		must(t, json.Unmarshal(out.Bytes(), &r))
		for _, s := range r.Series {
			if whole := s.Sent == 100; whole == (s.Layer == record.Verbs) {
				t.Errorf("%s made %d exchanges", s.ID, s.Sent)
			}
		}
		if len(r.Series) < 4 {
			t.Errorf("%d series: %s", len(r.Series), &out)
		}
	})
}
