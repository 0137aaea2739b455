package stages

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// checkSums requires that each segment of some hosts has stages, which add up to it, and that no other has any.
func checkSums(t *testing.T, s *analysis.Series, hosts ...record.Role) {
	t.Helper()
	if len(s.Segments) == 0 {
		t.Fatalf("%s has no segments", s.Name)
	}
	for _, segment := range s.Segments {
		stages := list.Where(s.Stages, func(st analysis.Stage) bool { return st.Segment == segment.Name })
		var sum analysis.Nanos
		for _, st := range stages {
			sum += st.Mean.Value
		}
		sampled, mean := slices.Contains(hosts, segment.Host), segment.Stats.Mean.Value
		if sampled != (len(stages) > 0) || sampled && !(math.Abs(float64(sum-mean)) < 1) {
			t.Errorf("%s: %s takes %.0f ns, and its %d stages %.0f", s.Name, segment.Name, mean, len(stages), sum)
		}
	}
}

// withMeans measures again where a stall of the machine has rightly cost a run its means, and so its stages.
// That stall may lie in one kind of an open loop's periods. Or it may be one exchange in a short closed loop that lacks
// a stamp: some kernels fire no tracepoint while one of their own agents runs, and a queue's timer may expire then.
func withMeans(t *testing.T, measure func() *analysis.Summary) *analysis.Summary {
	t.Helper()
	for range 6 {
		run := measure()
		s := run.Series[0]
		if s.StampedRTT.At(analysis.Mean).Known() {
			return run
		}
		if len(s.Stages) > 0 || !run.Has(notice.NotSampled) || s.Conditions.Rate == 0 && s.StampedShare < 0.99 {
			t.Fatalf("without means, the share %v is split into %d stages, and the notes are %q",
				s.StampedShare, len(s.Stages), run.Notes)
		}
	}
	t.Fatal("no run has means")
	return nil
}

func checkNamed(t *testing.T, s *analysis.Series) {
	t.Helper()
	// A test's run is so short that no sample may fall in a segment, which says nothing of the table.
	share, unsampled, names := namedStack(s)
	if share < 0.95*(1-unsampled) || unsampled > 0.25 || len(names) < 8 {
		t.Errorf("%s: %.0f%% of the stack is unsampled, and %.0f%% in the stages %v; other is %+v",
			s.Name, 100*unsampled, 100*share, names,
			list.Where(s.Stages, func(st analysis.Stage) bool { return st.Name == stage.Other }))
	}
}

func TestPlantsAreNamed(t *testing.T) {
	testenv.Slow(t)
	args := shortRun
	if testenv.InGuest() {
		args = "--layers udp --stages --wait block --count 6000 --rounds 2"
	}
	n, _ := rig.Serving(t)
	plain := n.Measure(args)
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) {
			remove := p.put(t, n)
			planted := n.Measure(args)
			doctor := rig.Start(t, n.Reflector, rig.Rawlat(t, "doctor"))
			doctor.Expect(0, p.fact+" "+p.value)
			remove()

			s := planted.Series[0]
			checkSums(t, s, record.Prober, record.Reflector)
			own, elsewhere := s.Of(record.Reflector, p.stage), s.Of(record.Prober, p.stage).Mean.Value
			before := plain.Series[0].Of(record.Reflector, p.stage).Mean.Value
			isNamed := func(f stage.Function) bool { return strings.Contains(f.Name, p.function) }
			if own.Mean.Value <= 3*max(before, elsewhere) || !slices.ContainsFunc(own.Functions, isNamed) {
				t.Errorf("%s is %+v; without the plant it is %.0f ns, and on the prober %.0f", p.stage, own, before,
					elsewhere)
			}
			comparison, err := compare.Runs([]*analysis.Summary{plain}, []*analysis.Summary{planted})
			rig.Must(t, err)
			if want := (compare.Setting{Name: "reflector " + p.fact, A: "none",
				B: p.value}); !slices.Contains(comparison.Settings, want) {
				t.Errorf("compare lists %v, and not %v", comparison.Settings, want)
			}
		})
	}
}

// What is installed is recorded without --stages too, and on a box.
func TestCompareListsWhatIsInstalled(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Serve(n.Middle)
	args := "--layers udp --count 200 --rounds 2 --via " + n.MiddleAddress.String()
	// Its entries outlast it.
	removeConntrack := firewall(t, n, "ct state invalid counter\n")
	before := n.Measure(args)
	removeConntrack()
	n.SlowXDP(n.Reflector, netlab.HostInterface, 1)
	n.Shell(n.Middle, "tc qdisc add dev "+netlab.ReflectorPort+" clsact",
		"tc filter add dev "+netlab.ReflectorPort+" egress u32 match ip dst 192.0.2.1")
	n.Shell(n.Reflector, "ip rule add from 192.0.2.1 prohibit", "tc qdisc add dev lab0 ingress",
		"tc filter add dev lab0 ingress u32 match ip dst 192.0.2.1",
		"tc filter add dev lab0 ingress u32 match ip dst 192.0.2.2")
	n.Shell(n.Prober, "tc qdisc add dev lab0 root handle 1: htb",
		"tc filter add dev lab0 parent 1: u32 match ip dst 192.0.2.1")
	steer := rig.Command(t, "unshare --mount sh -c")
	steer.Args = append(steer.Args, "mount -t sysfs none /sys && echo 1 >/sys/class/net/lab0/queues/rx-0/rps_cpus")
	rig.Start(t, n.Prober, steer).Expect(0)
	comparison, err := compare.Runs([]*analysis.Summary{before}, []*analysis.Summary{n.Measure(args)})
	rig.Must(t, err)
	for _, want := range []compare.Setting{
		{Name: "reflector firewall rules", A: "1", B: "none"},
		{Name: "reflector conntrack", A: "on", B: "none"},
		{Name: "reflector XDP programs", A: "none", B: "BPF program on lab0"},
		{Name: "reflector routing rules", A: "none", B: "1"},
		{Name: "reflector tc programs", A: "none", B: "u32 filter into lab0 (2)"},
		{Name: "prober tc programs", A: "none", B: "u32 filter out of lab0"},
		{Name: "prober receive steering", A: "none", B: "on lab0"},
		{Name: "observer tc programs", A: "none", B: "u32 filter out of " + netlab.ReflectorPort},
	} {
		if !slices.Contains(comparison.Settings, want) {
			t.Errorf("compare lists %v, and not %v", comparison.Settings, want)
		}
	}
}

func TestEveryLayerAndMedium(t *testing.T) {
	testenv.Root(t)
	lab := rig.Lab(t, "--stages --layers eth,udp,tcp,handshake --count 12000 --rounds 6 --html page.html").
		Expect(0, "udp 64 by stage")
	run := lab.Summary()
	for _, s := range run.Series {
		checkSums(t, s, record.Prober, record.Observer, record.Reflector)
		if s.Of(record.Observer, stage.Bridge).Mean.Value <= 0 || s.Of(record.Reflector, stage.Tap).Mean.Value > 0 {
			t.Errorf("%s: the box has no bridge, or the probe's own socket is called a tap: %+v", s.Name, s.HostStages)
		}
		if s.Sampled != s.Sent/4 || s.InstrumentedRTT.Count != s.Sent/4 || s.SamplesLost > 0 {
			t.Errorf("%s: of %d exchanges, %d are sampled and %d only instrumented; %d samples are lost",
				s.Name, s.Sent, s.Sampled, s.InstrumentedRTT.Count, s.SamplesLost)
		}
	}
	udp := rig.Series(t, run, "udp")
	checkNamed(t, udp)
	checkNamed(t, rig.Series(t, run, "tcp"))
	t.Run("file", func(t *testing.T) { checkFile(t, lab) })
	t.Run("page", func(t *testing.T) {
		page, err := os.ReadFile(filepath.Join(lab.Dir, "page.html"))
		rig.Must(t, err)
		for _, id := range []string{"figure-stages", "figure-stages-by-host", "figure-flame-2", "figure-slowest-2",
			"table-stages-2"} {
			if !bytes.Contains(page, []byte(`id="`+id+`"`)) {
				t.Errorf("the page lacks %s", id)
			}
		}
	})
	t.Run("json", func(t *testing.T) {
		var report struct {
			Series []struct {
				Stages []struct {
					Host, Segment, Stage string
					Mean                 struct{ Estimate, Low, High float64 } `json:"mean_ns"`
					Functions            []struct{ Name string }
				}
			}
		}
		out := rig.Start(t, nil, rig.Rawlat(t, "report --json", lab.File())).Expect(0).Out()
		rig.Must(t, json.Unmarshal([]byte(out), &report))
		got, want := report.Series[1].Stages[0], udp.Stages[0]
		if got.Host != "prober" || got.Segment != want.Segment || got.Stage != string(want.Name) ||
			got.Mean.Estimate != float64(want.Mean.Value) || got.Mean.High <= got.Mean.Low ||
			len(got.Functions) != len(want.Functions) {
			t.Errorf("the first stage is %+v, want %+v", got, want)
		}
	})
	t.Run("export", func(t *testing.T) { checkExports(t, lab.File(), udp) })
}

// checkFile requires that only the sampled batches of instrumented rounds have samples, and those no address.
func checkFile(t *testing.T, run *rig.Process) {
	address := regexp.MustCompile(`[0-9a-f]{12}`)
	_, rounds := run.Rounds()
	for _, round := range rounds {
		for _, batch := range round.Batches {
			if batch.Sampled != (len(batch.Samples) > 0) || batch.Sampled && !round.Instrumented {
				t.Errorf("round %d: a batch has the samples of %d hosts", round.Index, len(batch.Samples))
			}
			for _, s := range batch.Samples {
				if found := address.FindString(strings.Join(s.Functions, " ") + s.Calls + s.Taken); found != "" {
					t.Errorf("the file holds %s", found)
				}
			}
		}
	}
}

func checkExports(t *testing.T, file string, s *analysis.Series) {
	export := func(format string) string {
		return rig.Start(t, nil,
			rig.Rawlat(t, "export", file, "--series", string(s.ID), "--format", format)).Expect(0).Out()
	}
	var folded, profiled, inUDP int64
	for line := range strings.Lines(export("folded")) {
		nanos, err := strconv.ParseInt(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 10, 64)
		rig.Must(t, err)
		folded += nanos
	}
	parsed, err := profile.ParseData([]byte(export("pprof")))
	rig.Must(t, err)
	sends, isSystemCall := false, func(name string) bool { return strings.Contains(name, "sys_") }
	for _, sample := range parsed.Sample {
		profiled += sample.Value[0]
		if sample.HasLabel("stage", "udp") && sample.HasLabel("host", "prober") {
			inUDP += sample.Value[0]
			// pprof wants a callee before its caller. No one function is sure to be the innermost of a sample.
			names := list.Map(sample.Location, func(at *profile.Location) string { return at.Line[0].Function.Name })
			callee := slices.Index(names, "udp_sendmsg")
			sends = sends || callee >= 0 && slices.ContainsFunc(names[callee:], isSystemCall)
		}
	}
	near := func(got int64, want analysis.Nanos) bool { return math.Abs(float64(got)/float64(want)-1) < 0.02 }
	mean, udp := s.StampedRTT.Mean.Value, s.Of(record.Prober, stage.UDP).Mean.Value
	if !near(folded, mean) || !near(profiled, mean) || !near(inUDP, udp) {
		t.Errorf("of %.0f ns, the folded stacks hold %d and the profile %d; of %.0f in udp, %d", mean, folded, profiled,
			udp, inUDP)
	}
	if !sends {
		t.Error("in no chain of the prober's udp does a system call lead to udp_sendmsg")
	}
	rows := rig.Start(t, nil, rig.Rawlat(t, "export", file)).Expect(0).Out()
	if got := len(regexp.MustCompile(`(?m)^udp/64,.*,sampled,`).FindAllString(rows, -1)); got != s.Sampled {
		t.Errorf("the table marks %d exchanges as sampled, want %d", got, s.Sampled)
	}
}

func TestCompareNamesTheStage(t *testing.T) {
	testenv.Slow(t)
	n, _ := rig.Serving(t)
	folder := rig.OpenDir(t)
	repeat := func(name string) string {
		n.Run(shortRun, "--repeat 2 -o", filepath.Join(folder, name)).Expect(0, "by stage")
		return filepath.Join(folder, name)
	}
	before := repeat("before")
	firewall(t, n, numbered("ip saddr 192.0.2.1 udp dport %d drop\n", 2000))
	after := repeat("after")
	rig.Start(t, nil, rig.Rawlat(t, "compare", before, after)).
		Expect(0, "udp 64 reflector netfilter", "reflector firewall rules none about 2000")
	var comparison struct {
		Series []struct {
			Stages []struct {
				Host, Stage, Verdict string
				Difference           struct{ Low float64 } `json:"difference_ns"`
			}
		}
	}
	out := rig.Start(t, nil, rig.Rawlat(t, "compare --json", before, after)).Expect(0).Out()
	rig.Must(t, json.Unmarshal([]byte(out), &comparison))
	if first := comparison.Series[0].Stages[0]; first.Host != "reflector" || first.Stage != "netfilter" ||
		first.Verdict != "slower" || first.Difference.Low <= 0 {
		t.Errorf("the first stage is %+v", first)
	}
	pooled := rig.Start(t, nil, rig.Rawlat(t, "export --format folded", after)).Expect(0).Out()
	if !regexp.MustCompile(`(?m)^udp 64;reflector receive stack;.*;nft_do_chain`).MatchString(pooled) {
		t.Errorf("the repeats' stacks lack the firewall:\n%.1000s", pooled)
	}
}

// Time in which no CPU works on the message is a stage too, whatever the CPUs do meanwhile.
func TestWaits(t *testing.T) {
	testenv.Slow(t)
	n, _ := rig.Serving(t)
	mostOf := func(t *testing.T, s *analysis.Series, segment string, want stage.Name) {
		t.Helper()
		checkSums(t, s, record.Prober, record.Observer, record.Reflector)
		own := list.Where(s.Stages, func(st analysis.Stage) bool { return st.Segment == segment })
		if len(own) == 0 || own[0].Name != want || own[0].Mean.Value < s.Segments.Named(segment).Mean.Value/2 {
			t.Errorf("%s is not mostly %s: %+v", segment, want, own)
		}
	}
	t.Run("for a CPU", func(t *testing.T) {
		lab := rig.Lab(t, "--stages --layers udp --count 8000 --rounds 6 --inject task=1ms/2ms").Expect(0)
		mostOf(t, lab.Summary().Series[0], "reflector wake-up", stage.Scheduler)
	})
	t.Run("in a queue", func(t *testing.T) {
		n.Shell(n.Prober, "tc qdisc add dev lab0 root tbf rate 4mbit burst 1600 limit 1000000")
		run := withMeans(t, func() *analysis.Summary { return n.Measure("--stages --layers udp --count 2000 --rounds 6") })
		mostOf(t, run.Series[0], "prober queue", stage.Waiting)
	})
}

func hasStack(s *analysis.Series, host record.Role) bool {
	return s.Of(host, stage.UDP).Mean.Value > 0 && s.Of(host, stage.IP).Mean.Value > 0
}

func TestOtherConditions(t *testing.T) {
	testenv.Slow(t)
	n, _ := rig.Serving(t)
	for _, args := range []string{
		"--rate 15k --duration 2s", "--rate 20k --count 19000", "--pairs 2 --wait block --count 8000 --rounds 4",
		"--stamps socket --count 8000 --rounds 4", "--explain --count 8000 --rounds 4",
	} {
		t.Run(args, func(t *testing.T) {
			measure := func() *analysis.Summary { return n.Measure("--stages --layers udp", args) }
			run := withMeans(t, measure)
			// Loops that other tests keep off the CPU make so few exchanges that a stage may get no sample.
			for range 5 {
				s := run.Series[0]
				if hasStack(s, record.Prober) && hasStack(s, record.Reflector) || !run.Has(notice.WaitForCPU) {
					break
				}
				run = withMeans(t, measure)
			}
			s := run.Series[0]
			checkSums(t, s, record.Prober, record.Reflector)
			for _, host := range []record.Role{record.Prober, record.Reflector} {
				if !hasStack(s, host) {
					t.Errorf("the %s's stages are %+v", host, s.HostStages)
				}
			}
			if s.RTT.Count+s.Sampled > s.Sent {
				t.Errorf("%d of %d exchanges are quoted, though %d were sampled", s.RTT.Count, s.Sent, s.Sampled)
			}
		})
	}
}

// A server in a PID namespace of its own cannot use the prober's samples, just as one on another machine.
func TestFarHostSamplesItself(t *testing.T) {
	n := rig.New(t, "switched", false)
	serve := func(wrapper string) *rig.Process {
		cmd := rig.Command(t, "unshare --pid --fork --kill-child", wrapper, testenv.Binary(t), "serve")
		return rig.Start(t, n.Reflector, cmd).Await("Listening")
	}
	const args = "--stages --layers udp --count 16000 --rounds 4"
	server := serve("")
	s := n.Measure(args).Series[0]
	checkSums(t, s, record.Prober, record.Reflector)
	checkNamed(t, s)
	server.Kill()

	for wrapper, lacks := range map[string]string{
		"setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig KILL": "CAP_PERFMON",
		"setpriv --bounding-set -syslog":                                      "CAP_SYSLOG",
	} {
		n = rig.New(t, "switched", false)
		serve(wrapper)
		if paranoia, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid"); string(paranoia) < "2" {
			testenv.Skip(t, "needs kernel.perf_event_paranoid of 2 or more")
		}
		run := n.Run(args).Expect(0, "The reflector has no stages", lacks).Summary()
		checkSums(t, run.Series[0], record.Prober)
		if !run.Has(notice.NotSampled) {
			t.Errorf("the notes have the codes %v", run.Codes)
		}
	}
}

func TestWithoutSamples(t *testing.T) {
	testenv.Root(t)
	rig.Lab(t, "--stages --stamps none").Expect(2, "stages cannot be found without stamps")
	rig.Lab(t, "--stages --layers udp --sizes 8K --count 200 --rounds 2").Expect(0, "There are no stages of udp 8K")
	plain := rig.Lab(t, "--layers udp --count 400 --rounds 2").Expect(0)
	rig.Start(t, nil, rig.Rawlat(t, "export --format folded", plain.File())).Expect(1, "measure with --stages")
}

// Debian's kernels have netfilter, the bridge and the drivers as modules, and other names for some functions.
func TestOnDebianKernels(t *testing.T) {
	switch {
	case !testenv.Exhaustive():
		t.Log("runs only with RAWLAT_TEST_KERNELS=all")
		return
	case !testenv.InGuest():
		testenv.RunInGuests(t, "^"+t.Name()+"$|^TestPlantsAreNamed$")
		return
	}
	lab := rig.Lab(t, "--stages --layers udp,tcp --wait block --count 6000 --rounds 2").Expect(0)
	for _, s := range lab.Summary().Series {
		checkSums(t, s, record.Prober, record.Observer, record.Reflector)
		checkNamed(t, s)
		if bridge := fmt.Sprint(s.Of(record.Observer, stage.Bridge).Functions); !strings.Contains(bridge, " [bridge]") {
			t.Errorf("the bridge's functions are %s", bridge)
		}
		share, _, _ := namedStack(s)
		t.Logf("%s: %.1f%% named; %v", s.Name, 100*share, list.Map(s.HostStages, func(st analysis.Stage) string {
			return fmt.Sprintf("%s %s %.0f %v\n", st.Host, st.Name, st.Mean.Value, st.Functions)
		}))
	}
}
