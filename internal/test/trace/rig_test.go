// Package tracetest runs "rawlat trace" on real programs, between hosts made of namespaces.
package tracetest

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// pair is a client and a server on a switch, with one folder.
type pair struct {
	*rig.Net
	t      testing.TB
	dir    string
	server string // its address
	// pin gives each host's programs a core of their own.
	pin bool
}

func newPair(t testing.TB, ipv6 bool) *pair { return pairOn(t, rig.New(t, netlab.Switched, ipv6)) }

func pairOn(t testing.TB, n *rig.Net) *pair {
	return &pair{Net: n, t: t, dir: rig.OpenDir(t), server: n.ReflectorAddress.String()}
}

// start runs a line of shell on a host. The line's last command takes the shell's place.
func (p *pair) start(host *netlab.Host, format string, args ...any) *rig.Process {
	p.t.Helper()
	cmd := exec.Command("sh", "-c", "exec "+fmt.Sprintf(format, args...))
	path := strings.Join([]string{p.dir, filepath.Dir(testenv.Binary(p.t)), os.Getenv("PATH"), "/usr/sbin"}, ":")
	cmd.Dir, cmd.Env = p.dir, append(os.Environ(), "PATH="+path, "HOME="+p.dir,
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
	return rig.Start(p.t, host, cmd)
}

// core is the start of a command line that runs on a host's own core.
func (p *pair) core(host *netlab.Host) string {
	switch {
	case !p.pin:
		return ""
	case host == p.Prober:
		return "taskset -c 0 "
	}
	return "taskset -c 1 "
}

// shell runs a script on a host, which must succeed.
func (p *pair) shell(host *netlab.Host, format string, args ...any) {
	p.t.Helper()
	p.start(host, "sh -ec '%s'", fmt.Sprintf(format, args...)).Expect(0)
}

// awaitListener waits until a port of a host has one.
func (p *pair) awaitListener(host *netlab.Host, port int) {
	p.t.Helper()
	p.shell(host, "until ss -Hltn sport = %d | grep -q .; do sleep 0.02; done", port)
}

func (p *pair) write(name, text string) string {
	path := filepath.Join(p.dir, name)
	rig.Must(p.t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

func (p *pair) compile(compiler, header, name string) {
	p.t.Helper()
	source := filepath.Join(testenv.Module(), "internal/test/trace/testdata", name+".c")
	p.start(nil, "%s -O2 -o %s %s", testenv.Compiler(p.t, compiler, header), name, source).Expect(0)
}

// tracePort starts a trace on the server, and returns what ends it.
func (p *pair) tracePort(port int) *rig.Process {
	p.t.Helper()
	return p.start(p.Reflector, "rawlat trace --port %d -o server.rawlat --force", port).Await("Tracing")
}

func finish(trace *rig.Process) *rig.Process {
	trace.Send(syscall.SIGINT)
	return trace.Expect(0)
}

// both traces a command on the client and a port on the server. It returns the command, and the joined report.
func (p *pair) both(port int, format string, args ...any) (*rig.Process, result) {
	p.t.Helper()
	server := p.tracePort(port)
	client := p.start(p.Prober, "rawlat trace -o client.rawlat --force -- "+p.core(p.Prober)+format, args...).Expect(0)
	finish(server)
	return client, p.report("client.rawlat server.rawlat")
}

func (p *pair) report(files string) result {
	p.t.Helper()
	return parse(p.t, p.start(nil, "rawlat report --json %s", files).Expect(0).Out())
}

func (p *pair) jsonFile(name string) result {
	p.t.Helper()
	text, err := os.ReadFile(filepath.Join(p.dir, name))
	rig.Must(p.t, err)
	return parse(p.t, string(text))
}

// result is the JSON of a trace, as a user's program would declare it.
type result struct {
	Series      []series
	Warnings    []string
	Codes       record.Codes
	Partial     bool
	Files       []string
	Connections []struct {
		Turns   int
		Refused string
	}
	ConnectionCount int   `json:"connection_count"`
	LostEvents      int64 `json:"lost_events"`
	Outages         []struct{}
	Elapsed         map[string]float64 `json:"elapsed_ns"`
	Causes          []cause
	Turns           []struct {
		RTT      float64            `json:"rtt_ns"`
		Segments map[string]float64 `json:"segments_ns"`
	}

	text string
}

type series struct {
	Name          string
	Size          int     `json:"size_bytes"`
	Stamped       stats   `json:"stamped_rtt_ns"`
	StampedShare  float64 `json:"stamped_share"`
	Retransmitted int
	Sent          int
	JoinedShare   float64                    `json:"joined_share"`
	RTT           stats                      `json:"rtt_ns"`
	Components    map[string]*stats          `json:"components_ns"`
	Segments      map[string]*stats          `json:"segments_ns"`
	Spans         map[string]*stats          `json:"spans_ns"`
	Instrument    struct{ Estimate float64 } `json:"instrument_ns"`
	Instrumented  stats                      `json:"instrumented_rtt_ns"`
	Bandwidth     float64                    `json:"bits_per_second"`
	Causes        []cause
}

type cause struct {
	Cause, Host, Name, With string
	Share                   float64
}

type stats struct{ Min, P50, Mean, Max float64 }

func parse(t testing.TB, text string) (r result) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	r.text = text
	return r
}

func (r result) has(c record.Code) bool {
	return slices.Contains(slices.Collect(maps.Values(r.Codes)), c)
}

// busiest returns the first series, having checked that its parts add up.
func (r result) busiest(t testing.TB) series {
	t.Helper()
	if len(r.Series) == 0 {
		t.Fatalf("there is no series:\n%s", r.text)
	}
	s := r.Series[0]
	for _, parts := range []map[string]*stats{s.Components, s.Segments} {
		sum := 0.0
		for _, part := range parts {
			if part != nil {
				sum += part.Mean
			}
		}
		if math.Abs(sum-s.Stamped.Mean) > 10 { // each is rounded
			t.Errorf("%s: the parts add up to %.0f ns of %.0f", s.Name, sum, s.Stamped.Mean)
		}
	}
	return s
}

// joined returns the busiest series, which must hold nearly all of some turns, split by both hosts.
func (r result) joined(t testing.TB, turns int) series {
	t.Helper()
	s := r.busiest(t)
	if s.JoinedShare < 0.99 || s.StampedShare < 0.9 || float64(s.Sent) < 0.98*float64(turns) || s.Sent > turns+10 {
		t.Errorf("%s: %d of %d turns, joined share %v; %q", s.Name, s.Sent, turns, s.JoinedShare, r.Warnings)
	}
	const onPath, resent = 10, "wait for retransmission"
	lost := s.Segments[resent] != nil
	if s.Components["network"] == nil || s.Components["transfer"] == nil ||
		!lost && (s.Components["unattributed"] != nil || len(s.Segments) != onPath) {
		t.Fatalf("%s is not wholly split: %v", s.Name, s.Segments)
	}
	return s
}

// firstCause returns the cause that a report names first, with its host.
func (r result) firstCause() string {
	if len(r.Causes) == 0 {
		return "none"
	}
	return strings.TrimSpace(r.Causes[0].Cause + " " + r.Causes[0].Host)
}

// wall returns the sum of the parts of a command's time.
func (r result) wall() (sum float64) {
	for _, part := range r.Elapsed {
		sum += part
	}
	return sum
}

func number(t testing.TB, text string) float64 {
	t.Helper()
	value, err := strconv.ParseFloat(strings.Trim(text, "\" \r\n"), 64)
	rig.Must(t, err)
	return value
}
