package acceptance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func warningsWith(summary *analysis.Summary, c record.Code) []string {
	return slices.DeleteFunc(slices.Clone(summary.Warnings), func(w string) bool { return summary.Codes[w] != c })
}

func TestAnMTUInTheSwitchIsMeasuredForEveryLayer(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	n, _ := rig.Serving(t)
	n.Shell(n.Prober, "ip link set lab0 mtu 9000")
	n.Shell(n.Reflector, "ip link set lab0 mtu 9000")
	summary := n.Run(brief, "--layers eth,udp,tcp --sizes 64,8000").Expect(0).Summary()
	warnings := warningsWith(summary, notice.MTU)
	if len(summary.Series) != 3 || len(warnings) != 3 {
		t.Fatalf("%d series, and the warnings %q", len(summary.Series), summary.Warnings)
	}
	// A bridge's port has room for a VLAN tag.
	for i, passes := range []int{1504, 1504 - 28, 1504 - 52} {
		if !strings.Contains(warnings[i], fmt.Sprint(passes, " bytes pass")) || !strings.Contains(warnings[i], "MTU is 1500") {
			t.Errorf("%d bytes pass, but: %s", passes, warnings[i])
		}
	}
}

func TestASilenceIsNotPutDownToTheMTUUntested(t *testing.T) {
	t.Parallel()
	n, _ := rig.Serving(t)
	dropAtSwitch(n, "ip frag-off & 0x1fff != 0")
	n.Run(brief, "--layers udp --sizes 4000").Expect(1, "drops IP fragments", "1472 bytes pass")
	n.Shell(n.Middle, "nft add rule netdev t c meta l4proto udp drop")
	if said := n.Run(brief, "--layers udp --sizes 1400").Expect(1, "no reply").Err(); strings.Contains(said, "MTU") {
		t.Error(said)
	}
}

// under has a command run after a line of shell, in a mount namespace of its own.
func under(t *testing.T, line string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Path, cmd.Args = testenv.Program(t, "unshare"), append([]string{"unshare", "--mount", "sh", "-ec", line + `; exec "$@"`, "sh"}, cmd.Args...)
	return cmd
}

func TestADeadIPv6AddressIsPassedOverAndNamed(t *testing.T) {
	t.Parallel()
	n, _ := rig.Serving(t)
	rig.Must(t, n.Prober.Address("lab0", netip.MustParsePrefix("2001:2::1/64")))
	n.Shell(n.Prober, "ip neighbour add 2001:2::2 lladdr 02:00:00:00:00:99 dev lab0")
	hosts := filepath.Join(rig.OpenDir(t), "hosts")
	rig.Must(t, os.WriteFile(hosts, []byte("2001:2::2 far\n"+n.ReflectorAddress.String()+" far\n"), 0o644))
	for _, target := range []string{"far --layers udp", "--peer tcp far:18700 --pause 1ms"} {
		cmd := under(t, "mount --bind "+hosts+" /etc/hosts", rig.Rawlat(t, "run --detail --wait block --rounds 2 --count 20", target))
		rig.Start(t, n.Prober, cmd).Expect(0, "IPv6 address 2001:2::2 did not answer", "IPv4 address 198.18.0.2 was measured")
	}
}

func TestALinkLocalAddressNeedsItsZone(t *testing.T) {
	t.Parallel()
	n := rig.New(t, netlab.Direct, true)
	for target, says := range map[string]string{
		"fe80::2": "needs a zone", "--peer tcp [fe80::2]:80": "needs a zone", "fe80::2%nowhere": "is no interface",
	} {
		if said := rig.Start(t, n.Prober, rig.Rawlat(t, "run", target)).Expect(1, says).Err(); strings.Contains(said, "firewall") {
			t.Error(said)
		}
	}
}

// quotaGroup makes a cgroup with 20 ms of CPU in 100, and returns the shell line that joins a child of it.
func quotaGroup(t *testing.T) string {
	testenv.Root(t)
	for top, limit := range map[string][2]string{"/sys/fs/cgroup/cpu": {"cpu.cfs_quota_us", "20000"}, "/sys/fs/cgroup": {"cpu.max", "20000 100000"}} {
		if _, err := os.Stat(filepath.Join(top, "cgroup.procs")); err != nil {
			continue
		}
		group, err := os.MkdirTemp(top, "rawlat-test-")
		if err != nil {
			continue
		}
		child := filepath.Join(group, "child")
		t.Cleanup(func() { _, _ = syscall.Rmdir(child), syscall.Rmdir(group) })
		if os.WriteFile(filepath.Join(group, limit[0]), []byte(limit[1]), 0) == nil && os.Mkdir(child, 0o755) == nil {
			return "echo $$ > " + child + "/cgroup.procs"
		}
	}
	testenv.Skip(t, "needs to make a cgroup with a CPU quota")
	return ""
}

func TestACPUQuotaIsNamedAndNotSpunUnder(t *testing.T) {
	join := quotaGroup(t)
	t.Parallel()
	n := rig.New(t, netlab.Direct, false)
	rig.Start(t, n.Reflector, under(t, join, rig.Rawlat(t, "serve"))).Await("Listening")
	const flags = "--layers udp --stamps none --rate 1k --count 200"
	if s := n.Run(flags).Expect(0, "reflector", "has a CPU quota of 0.2 cores").Summary().Series[0]; s.Conditions.Wait != record.Block {
		t.Errorf("it waited by %q", s.Conditions.Wait)
	}
	rig.Start(t, n.Prober, under(t, join, rig.Rawlat(t, "doctor"))).Expect(0, "! CPU quota 20.0 ms in every 100 ms")
	// The command enters the cgroup, and watch itself is outside.
	watch := rig.Rawlat(t, "watch -- sh -c")
	watch.Args = append(watch.Args, join+"; exec timeout 2 sh -c 'while :; do :; done'")
	if said := rig.Start(t, n.Prober, watch).Expect(124, "a CPU quota of 0.2 cores held").Err(); strings.Contains(said, "other busy threads") {
		t.Error(said)
	}
}

func TestEveryPrintsALineAnInterval(t *testing.T) {
	t.Parallel()
	n, _ := rig.Serving(t)
	run := n.Run("--layers udp --wait block --rate 100 --count 400 --every 1s --json")
	if !json.Valid([]byte(run.Expect(0).Out())) {
		t.Errorf("standard output is not one document:\n%s", run.Out())
	}
	lines := regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d +udp/\S+ +(\d+) +0( +[\d.]+){3}$`).FindAllStringSubmatch(run.Err(), -1)
	for _, line := range lines {
		if sent, _ := strconv.Atoi(line[1]); sent != 100 {
			t.Errorf("not 100 sent: %s", line[0])
		}
	}
	if len(lines) != 4 {
		t.Errorf("%d lines:\n%s", len(lines), run.Err())
	}
}

func TestAWatchTellsOfAStallAndItsFileOfGrowing(t *testing.T) {
	t.Parallel()
	n, server := rig.Serving(t)
	run := n.Run("--layers tcp --wait block --rate 100 --duration 1m --every 500ms").AwaitRounds(1)
	rig.Start(t, nil, rig.Rawlat(t, "report", run.File())).Expect(0, "still growing", "Full round trips")
	// A busy machine may have held up a round already, and a stall of under a second is no outage.
	notices := func() int { return strings.Count(run.Out()+run.Err(), "no round has been finished for") }
	server.Send(syscall.SIGSTOP)
	stopped, earlier := time.Now(), notices()
	rig.Eventually(t, "word of the stall", func() bool { return notices() > earlier && time.Since(stopped) > 2*time.Second })
	server.Send(syscall.SIGCONT)
	_, rounds := run.Rounds()
	run.AwaitRounds(len(rounds) + 2).Send(syscall.SIGINT)
	if said := run.Expect(1, "Outages", "replies held up").Err(); strings.Contains(said, "growing") {
		t.Error(said)
	}
}

func TestForceKeepsTheOldResultUntilTheNewIsWorthHaving(t *testing.T) {
	t.Parallel()
	n, _ := rig.Serving(t)
	old := synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 2}
	path := old.File(t, rig.OpenDir(t), "old.rawlat")
	run := n.Run("--layers udp --wait block --rate 100 --duration 10m --every 1m --force -o", path).Await("p50 us")
	time.Sleep(500 * time.Millisecond)
	run.Send(syscall.SIGINT)
	run.Expect(1, "interrupted")
	if now, _ := os.ReadFile(path); !bytes.Equal(now, old.Bytes()) {
		t.Errorf("the old result is gone:\n%s", run.Err())
	}
	if strings.Contains(run.Err(), "the little that was measured") && rig.Summarize(t, path+".new").Series[0].Sent == 0 {
		t.Error("what was set aside is empty")
	}
}

func TestBadFilesInAFolderAreNamedAndSkipped(t *testing.T) {
	t.Parallel()
	dir := rig.OpenDir(t)
	run := synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 6, PerRound: 100}
	whole := run.Bytes()
	for name, content := range map[string][]byte{
		"a-empty": nil, "b-text": []byte("notes\n"), "c-zeroed": slices.Concat(whole[:len(whole)*3/4], make([]byte, 8192)),
	} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name+".rawlat"), content, 0o644))
	}
	run.Seed = 1
	run.File(t, dir, "d-good.rawlat")
	for _, command := range []string{"report", "report --json", "compare " + dir, "check --claim rtt<=1s"} {
		rig.Start(t, nil, rig.Rawlat(t, command, dir)).Expect(0, "a-empty.rawlat: it is empty", "b-text.rawlat: not a rawlat result file")
	}
	rig.Start(t, nil, rig.Rawlat(t, "report --detail", dir+"/c-zeroed.rawlat")).Expect(0, "PARTIAL", "4 whole rounds", "damaged")
	rig.Start(t, nil, rig.Rawlat(t, "report", dir+"/d-good.rawlat", dir+"/a-empty.rawlat")).Expect(1, "a-empty.rawlat")
}
