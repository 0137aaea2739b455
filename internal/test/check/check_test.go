// Package checktest runs rawlat check as its users do.
package checktest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// Two claims from mailing lists, both of which were really another network's.
const (
	overTenGigabit = "# OSU MPI Latency Test v4.3\n# Size Latency (us)\n0 4.56\n4194304 946.00\n"
	overGigabit    = "> # Benchmarking PingPong\n> Size Latency (usec) Bandwidth (Mbps)\n> 1 1.65 4.62\n> 2048 3.32 " +
		"4706.33\n"
)

func rawlat(t *testing.T, input string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errs strings.Builder
	cmd := exec.Command(testenv.Binary(t), args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

type invocation struct {
	input, args string // args are separated by "|"
	status      int
	shows       string // on stdout, or on stderr where there is no verdict
}

func (c invocation) run(t *testing.T) {
	t.Helper()
	args := append([]string{"check"}, strings.Split(c.args, "|")...)
	stdout, stderr, status := rawlat(t, c.input, args...)
	shown, failed := stdout, status == 1 || status == 2
	if failed {
		shown = stderr
	}
	if status != c.status || !strings.Contains(shown, c.shows) || failed && stdout != "" {
		t.Errorf("%s: want status %d and %q, got %d\n%s%s", c.args, c.status, c.shows, status, stdout, stderr)
	}
	if failed {
		return
	}
	var document struct{ Verdict string }
	text, _, status := rawlat(t, c.input, append(args, "--json")...)
	if err := json.Unmarshal([]byte(text), &document); err != nil || status != c.status ||
		document.Verdict != strings.Fields(stdout)[0] {
		t.Errorf("%s --json: got %v, status %d\n%s", c.args, err, status, text)
	}
}

func TestLogsAndBareClaims(t *testing.T) {
	for _, c := range []invocation{
		{overTenGigabit, "-|--link|10G|--transport|tcp", 3, "35.5 Gbit/s"},
		{overTenGigabit, "-|--link|40G|--transport|rdma", 0, "plausible on 40G"},
		{overTenGigabit, "-|--link|40G|--transport|tcp", 4, "doubtful"},
		{overTenGigabit, "-", 0, "unjudged"},
		{overGigabit, "-|--link|Gigabit Ethernet", 3, "2,048 bytes x 8 / 1 Gbit/s = 16.4 us"},
		{"8 5.5\n", "-|--link|10G|--unit|us|--convention|rtt|--hops|1|--cable|30m", 0, "30 m of cable, 1 hop"},
		{"", "--claim|1.2us half-rtt|--size|8|--link|EDR", 0, "2.40 us RTT"},
		{"", "--claim|1.2us half-rtt|--size|64K|--link|EDR", 3, "5.24 us"},
		{"", "--claim|0.3us half-rtt|--link|EDR", 4, "next: "},
		{"", "--claim|1.2us|--link|EDR", 2, "'1.2us half-rtt' or '1.2us rtt'"},
		{"", "--claim|switch <= 90ns|--link|EDR", 2, "result file"},
		{overGigabit, "-|--claim|1us rtt", 2, "not a result file"},
		{overGigabit, "-|--link|fibre", 2, "not a link"},
		{overGigabit, "-|--cable|3m", 2, "--link"},
		{overGigabit, "-|--transport|pigeon", 2, "not a transport"},
		{"", "--link|10G", 2, "name one log"},
		{"", "missing.txt", 1, "missing.txt"},
		{"hello\n", "-", 1, "no results found"},
		{strings.Repeat("x", benchlog.MaxBytes+1), "-", 1, "16 MiB"},
	} {
		c.run(t)
	}
}

func TestNotesOnWhatALogShows(t *testing.T) {
	const (
		senders = "[  4] 0.00-10.00 sec 2.33 GBytes 2.00 Gbits/sec 0.001 ms 750/1000 (75%)\n"
		reply   = "64 bytes from h: icmp_seq=1 ttl=64 time="
	)
	for _, c := range []invocation{
		{senders, "-|--link|1G", 0, "if its rate is the sender's, about 500 Mbit/s arrived"},
		{senders, "-", 0, "2 Gbit/s, or 500 Mbit/s less the loss; the slowest standard link that fits is 1GbE"},
		{reply + "1.00 ms\n" + reply + "1.00 ms (DUP!)\n", "-", 0, "several replies to one request"},
		{reply + "9900000000000 ms\n", "-", 0, "no network holds a packet for 9900000000 s"},
		{"udp_lat:\n latency = 2 sec\n", "-|--link|1G", 0, "no latency: it stopped at its start"},
		{"udp_lat:\n latency = 0 ns\n", "-|--link|1G", 0, "no latency"},
		{"UDP REQUEST/RESPONSE TEST to h\nRT_LATENCY=3333333.33\n", "-|--link|1G", 0, "stopped at a lost datagram"},
		{"avg-latency=9.950 (std-dev=1.1)\n# dropped messages = 0; # duplicated messages = 2\n", "-", 0, "several replies"},
		{"tcp_lat:\n latency = 20 us\nudp_lat:\n latency = 5 ms\n", "-", 0, "stops at a lost datagram"},
	} {
		c.run(t)
	}
}

func TestJSONContract(t *testing.T) {
	input := overTenGigabit + "8388608 18\ntcp_bw:\n bw = 1 GB/sec\nMinimum = 0ms, Maximum = 1ms, Average = 0ms\n"
	stdout, stderr, _ := rawlat(t, input, "check", "-", "--link", "10G", "--json")
	var document struct {
		Verdict string `json:"verdict"`
		Runs    []struct {
			Tool    string `json:"tool"`
			Verdict string `json:"verdict"`
			Points  []struct {
				Size json.RawMessage `json:"size_bytes"`
				RTT  json.RawMessage `json:"rtt_ns"`
				Rate json.RawMessage `json:"bits_per_second"`
			} `json:"points"`
		} `json:"runs"`
	}
	if err := json.Unmarshal([]byte(stdout), &document); err != nil {
		t.Fatal(err)
	}
	const want = `{"verdict":"impossible","runs":[` +
		`{"tool":"osu_latency","verdict":"impossible","points":[{"size_bytes":0,"rtt_ns":9120,"bits_per_second":null},{"size_bytes":4194304,"rtt_ns":1892000,"bits_per_second":null}]},` +
		`{"tool":"qperf","verdict":"plausible","points":[{"size_bytes":null,"rtt_ns":null,"bits_per_second":8000000000}]},` +
		`{"tool":"ping","verdict":"plausible","points":[{"size_bytes":null,"rtt_ns":null,"bits_per_second":null}]}]}`
	if got, _ := json.Marshal(document); string(got) != want || !strings.Contains(stderr, "not read: line 5") {
		t.Errorf("got\n%s\n%s", got, stderr)
	}
}

func TestResultFiles(t *testing.T) {
	dir := t.TempDir()
	file := synth.Run{Series: []synth.Series{synth.Layer(record.TCP, 64)}, PerRound: 100}.File(t, dir, "run.rawlat")
	for _, c := range []invocation{
		{"", file + "|--claim|tcp p50 rtt <= 20us|--claim|tcp network half-rtt <= 3us", 0, "confirmed"},
		{"", dir + "|--claim|tcp p50 rtt <= 20us|--claim|tcp half-rtt <= 3us", 3, "refuted"},
		{"", file + "|--size|1K|--claim|tcp p50 rtt <= 20us", 4, "needs"},
		{"", file + "|--transport|rdma|--claim|p50 rtt <= 20us", 2, "name the layer"},
		{"", file + "|--link|10G", 2, "add a claim"},
		{"", file + "|" + file + "|" + file + "|--claim|switch <= 1us", 2, "in a folder"},
		{"PORT = 1 # TCP\nSummary: Latency is 5.300 usec\n", "-|--against|" + file, 0, "fits tcp"},
		{overGigabit, "-|--transport|tcp|--against|" + dir, 4, "below the measured TCP floor"},
	} {
		c.run(t)
	}
}

func TestAnInjectedSwitchDelayIsFound(t *testing.T) {
	testenv.Root(t)
	file := filepath.Join(t.TempDir(), "lab.rawlat")
	if _, stderr, status := rawlat(t, "", "lab", "--layers", "udp", "--count", "2000", "--inject", "switch=200us",
		"-o", file); status != 0 {
		t.Fatal(stderr)
	}
	// One run decides only a limit that is a quarter away from the 200 us.
	invocation{"", file + "|--claim|udp p50 half-rtt >= 149us", 0, "confirmed"}.run(t)
	invocation{"", file + "|--claim|udp p50 half-rtt <= 149us", 3, "refuted"}.run(t)
}

// The manual's first example is a log, a command and its output.
func TestManualExample(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testenv.Module(), "docs", "check.md"))
	if err != nil {
		t.Fatal(err)
	}
	example := regexp.MustCompile("(?s)\\$ cat osu.txt\n(.*?)\\$ rawlat check osu.txt (.*?)\n(.*?)```").FindStringSubmatch(string(manual))
	if stdout, _, _ := rawlat(t, example[1], append([]string{"check", "-"}, strings.Fields(example[2])...)...); stdout != example[3] {
		t.Errorf("the manual should show\n%s", stdout)
	}
}
