// Package rig runs the real rawlat program on hosts made of network
// namespaces, for tests and benchmarks.
package rig

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/control/keyfile"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Key is the key of every command that Rawlat makes.
var Key = rawlat.NewKey()

// Rawlat returns a command for the program, to be run in a scratch folder. Its
// arguments are split at spaces.
func Rawlat(t testing.TB, args ...string) *exec.Cmd {
	return Command(t, append([]string{testenv.Binary(t)}, args...)...)
}

// Command is Rawlat for any installed program, which may go on to start rawlat.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	words := strings.Fields(strings.Join(args, " "))
	cmd := exec.Command(testenv.Program(t, words[0]), words[1:]...)
	cmd.Dir = OpenDir(t)
	cmd.Env = append(os.Environ(), keyfile.Variable+"="+Key.Hex(), "HOME="+cmd.Dir, "XDG_CONFIG_HOME=")
	return cmd
}

// Net is a lab network that a test runs commands on.
type Net struct {
	*netlab.Network
	t          testing.TB
	forwarding atomic.Int64 // the nanoseconds that the program of OverTun takes over a packet
}

// New builds a network with nothing running on it. It needs root.
func New(t testing.TB, topology netlab.Topology, ipv6 bool) *Net {
	t.Helper()
	testenv.Root(t)
	prober, err := netlab.NewHost()
	Must(t, err)
	network, err := netlab.Build(topology, prober, ipv6)
	Must(t, err)
	t.Cleanup(func() { _ = network.Close() })
	return &Net{Network: network, t: t}
}

// Serving builds a switched IPv4 network with a server on the reflector.
func Serving(t testing.TB, serveArgs ...string) (*Net, *Process) {
	t.Helper()
	n := New(t, netlab.Switched, false)
	return n, n.Serve(n.Reflector, serveArgs...)
}

// Serve starts "rawlat serve" on a host.
func (n *Net) Serve(host *netlab.Host, args ...string) *Process {
	n.t.Helper()
	return Start(n.t, host, Rawlat(n.t, append([]string{"serve"}, args...)...)).Await("Listening")
}

// StartAsUser starts rawlat on a host without privilege, and with that host's own /sys, as a user there has it.
func (n *Net) StartAsUser(host *netlab.Host, args ...string) *Process {
	n.t.Helper()
	cmd := Command(n.t, "setpriv --reuid 65534 --regid 65534 --clear-groups", testenv.Binary(n.t),
		strings.Join(args, " "))
	return Start(n.t, host, WithOwnSysfs(n.t, cmd))
}

// WithOwnSysfs makes a command see the interfaces of the host that it is started on in /sys.
func WithOwnSysfs(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	cmd.Path = testenv.Program(t, "unshare")
	cmd.Args = append([]string{cmd.Path, "--mount", "sh", "-ec", `mount -t sysfs sysfs /sys; exec "$@"`, "sh"},
		cmd.Args...)
	return cmd
}

// Shell runs commands, one a string, on a host.
func (n *Net) Shell(host *netlab.Host, commands ...string) (output string) {
	n.t.Helper()
	for _, command := range commands {
		output += Start(n.t, host, Command(n.t, command)).Expect(0).Out()
	}
	return output
}

// Run starts "rawlat run" from the prober against the reflector.
func (n *Net) Run(args ...string) *Process {
	n.t.Helper()
	return Start(n.t, n.Prober, Rawlat(n.t, append([]string{"run", n.ReflectorAddress.String()}, args...)...))
}

// Measure is Run for one that must succeed.
func (n *Net) Measure(args ...string) *analysis.Summary {
	n.t.Helper()
	return n.Run(args...).Expect(0).Summary()
}

// Lab starts "rawlat lab".
func Lab(t testing.TB, args ...string) *Process {
	t.Helper()
	return Start(t, nil, Rawlat(t, append([]string{"lab"}, args...)...))
}

// File returns the result file in the process's folder, or "".
func (p *Process) File() string {
	files, _ := filepath.Glob(filepath.Join(p.Dir, "*.rawlat"))
	if len(files) == 0 {
		return ""
	}
	return files[0]
}

// Summary analyses the process's result file.
func (p *Process) Summary() *analysis.Summary {
	p.t.Helper()
	return Summarize(p.t, p.File())
}

// Summarize analyses a result file.
func Summarize(t testing.TB, path string) *analysis.Summary {
	t.Helper()
	file, err := os.Open(path)
	Must(t, err)
	defer file.Close()
	reader, err := record.NewReader(file)
	Must(t, err)
	summary, err := analysis.Summarize(reader)
	Must(t, err)
	return summary
}

// Rounds returns the header and the rounds that the process has written so far.
func (p *Process) Rounds() (header record.Header, rounds []*record.Round) {
	p.t.Helper()
	file, err := os.Open(p.File())
	if err != nil {
		return header, nil
	}
	defer file.Close()
	reader, err := record.NewReader(file)
	if err != nil {
		return header, nil
	}
	for {
		entry, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return reader.Header, rounds
		}
		Must(p.t, err)
		rounds = append(rounds, entry.Round)
	}
}

// AwaitRounds waits until the process has written some rounds.
func (p *Process) AwaitRounds(count int) *Process {
	p.t.Helper()
	Eventually(p.t, "the first rounds", func() bool {
		select {
		case <-p.ended:
			p.t.Fatalf("%v ended early:\n%s%s", p.Args, p.Out(), p.Err())
		default:
		}
		_, rounds := p.Rounds()
		return len(rounds) >= count
	})
	return p
}

// Series returns a summary's first series of a layer.
func Series(t testing.TB, summary *analysis.Summary, layer record.Layer) *analysis.Series {
	t.Helper()
	for _, series := range summary.Series {
		if series.Layer == layer {
			return series
		}
	}
	t.Fatalf("there is no %s series; skipped: %v", layer, summary.Header.Skipped)
	return nil
}
