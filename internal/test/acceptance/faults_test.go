package acceptance

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

func wantKept(t *testing.T, run *rig.Process, phrases ...string) {
	t.Helper()
	summary := run.Expect(1, append(phrases, "finished are kept", "Full round trips")...).Summary()
	if !summary.Partial || summary.Rounds < 2 {
		t.Errorf("partial is %v, with %d rounds", summary.Partial, summary.Rounds)
	}
}

func TestFinishedRoundsSurvive(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(n *rig.Net, run, server *rig.Process)
		says  string
	}{
		"Ctrl-C":      {func(_ *rig.Net, run, _ *rig.Process) { run.Send(syscall.SIGINT) }, "interrupted"},
		"killed peer": {func(_ *rig.Net, _, server *rig.Process) { server.Kill() }, "its rawlat serve has ended"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, server := rig.Serving(t)
			run := n.Run(endless).AwaitRounds(2)
			c.fault(n, run, server)
			wantKept(t, run, c.says)
		})
	}
}

func TestFullDiskKeepsFinishedRounds(t *testing.T) {
	n, _ := rig.Serving(t)
	cmd := rig.Rawlat(t, "run", n.ReflectorAddress.String(), endless)
	rig.Must(t, syscall.Mount("small", cmd.Dir, "tmpfs", 0, "size=128k"))
	defer func() { _ = syscall.Unmount(cmd.Dir, syscall.MNT_DETACH) }()
	wantKept(t, rig.Start(t, n.Prober, cmd), "no space left", "-o")
}

func TestFilteredLayers(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	n, _ := rig.Serving(t)
	dropAtSwitch(n, "udp dport 18701-18799", "ether type 0x88b5")
	summary := n.Measure(brief)
	wantSkipped(t, summary.Header, record.UDP, "let UDP port 18701 through")
	wantSkipped(t, summary.Header, record.Eth, "drops EtherType 0x88B5")
	if !hasLayers(summary, record.TCP, record.Handshake) {
		t.Errorf("the series are %v", summary.Header.Series)
	}
	n.Shell(n.Middle, "nft add rule netdev t c tcp dport 18701-18799 drop")
	n.Run(brief, "--layers tcp").Expect(1, "tcp cannot run", "let TCP port 18701 through")
	n.Run(brief, "--layers handshake").Expect(1, "handshake cannot run", "let TCP port 18701 through")
}

func TestLayerThatFailsInMidRunLeavesTheOthers(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	n, _ := rig.Serving(t)
	// Hooking a chain can take seconds, and a dozen rounds must be left for the silence to outlast the run's patience.
	dropAtSwitch(n)
	run := n.Run("--layers udp,tcp --wait block --pause 1ms --rounds 30 --count 3000").AwaitRounds(2)
	n.Shell(n.Middle, "nft add rule netdev t c meta l4proto udp drop")
	summary := run.Expect(1, "udp failed in round", "no reply").Summary()
	if udp, tcp := summary.Series[0], summary.Series[1]; udp.Sent == 0 || tcp.Sent != 3000 {
		t.Errorf("udp sent %d and tcp %d", udp.Sent, tcp.Sent)
	}
}

func TestUnreachableServer(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	n.Run().Expect(1, "nothing listens on port 18700", "rawlat serve")
	rig.Start(t, n.Prober, rig.Rawlat(t, "run 198.18.0.2:99999")).Expect(1, "is no address", "HOST:PORT")
	rig.Start(t, n.Prober, rig.Rawlat(t, "run --peer tcp 198.18.0.2:99999")).Expect(1, "is no address", "HOST:PORT")
	for _, command := range []string{"run", "run --peer tcp"} {
		rig.Start(t, n.Prober, rig.Rawlat(t, command, "198.19.0.2:80")).Expect(1, "no route to 198.19.0.2")
	}
	rig.Start(t, n.Reflector, rig.Rawlat(t, "serve --cpu 1000")).Expect(1, "cannot run on CPU 1000")
	n.Serve(n.Reflector)
	for key, says := range map[string]string{rawlat.NewKey().Hex(): "holds another key", "": "no key", "secret": "64 hexadecimal digits"} {
		cmd := rig.Rawlat(t, "run", n.ReflectorAddress.String())
		cmd.Env = append(cmd.Env, "RAWLAT_KEY="+key)
		rig.Start(t, n.Prober, cmd).Expect(1, says)
	}
}

func TestSharedHomeNeedsNoSetUp(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	home := t.TempDir()
	serve, run := rig.Rawlat(t, "serve"), rig.Rawlat(t, "run", n.ReflectorAddress.String(), brief)
	serve.Env = append(serve.Env, "RAWLAT_KEY=", "HOME="+home)
	run.Env = serve.Env
	rig.Start(t, n.Reflector, serve).Await("Listening")
	rig.Start(t, n.Prober, run).Expect(0)
	if info, err := os.Stat(filepath.Join(home, ".config/rawlat/key")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key file: %v, %v", info, err)
	}
}

func TestWrongUsage(t *testing.T) {
	t.Parallel()
	for args, says := range map[string]string{
		"lab --layers sctp":                           "is not one of eth, udp, tcp",
		"lab --wait nap":                              "is not one of spin, block",
		"lab --stamps ptp":                            "is not one of auto, ebpf",
		"lab --sizes 4M..16":                          "runs backwards",
		"lab --sizes 1G":                              "a size must be from 0 to 64M",
		"lab --count 2G":                              "from 1 to 1,000,000,000",
		"lab --every 1ms":                             "at least 500ms",
		"lab --count 0":                               "not a positive number",
		"lab --inject cable=1us":                      "write switch=20us",
		"lab --inject switch=20":                      "write it as 20us",
		"lab --inject switch=1us --topology direct":   "has no switch",
		"lab --poisson":                               "needs a rate",
		"lab --dscp 64":                               "from 0 to 63",
		"lab --rate 1k --pause 1ms":                   "give one of them",
		"lab --pairs 4 --count 7":                     "at least 8",
		"lab --load 2":                                "--load=2",
		"run 127.0.0.1 --load 2":                      "--load=2",
		"run 127.0.0.1 --via 127.0.0.2 --stamps none": "leave out --stamps none",
		"run 127.0.0.1 --remote-path rawlat":          "is for --ssh",
		"run --peer tcp 127.0.0.1:9 --layers udp":     "only handshakes",
		"run --peer tcp 127.0.0.1:9 --pairs 2":        "[peer pairs]",
		"run":                                         "name one host",
		"run --peer tcp 127.0.0.1":                    "write HOST:PORT",
		"serve --ports 9-1":                           "no range of ports",
		"measure":                                     "unknown command",
	} {
		if run := rig.Start(t, nil, rig.Rawlat(t, args)).Expect(2, says); run.Out() != "" {
			t.Errorf("%s printed on standard output: %s", args, run.Out())
		}
	}
}

func TestResultIsNeverOverwrittenByAccident(t *testing.T) {
	path := filepath.Join(rig.OpenDir(t), "old.rawlat")
	rig.Must(t, os.WriteFile(path, []byte(strings.Repeat("precious", 100_000)), 0o666))
	rig.Lab(t, brief, "-o", path).Expect(1, "exists", "--force")
	rig.Lab(t, brief, "-o", filepath.Dir(path)).Expect(1, "not a plain file")
	rig.Lab(t, "--layers eth --sizes 1M --force -o", path).Expect(1, "cannot run")
	if old, _ := os.ReadFile(path); !strings.HasPrefix(string(old), "precious") {
		t.Fatal("a run that measured nothing overwrote the file")
	}
	rig.Lab(t, brief, "--force -o", path).Expect(0)
	if rig.Summarize(t, path).Partial {
		t.Error("the new file is partial")
	}
}
