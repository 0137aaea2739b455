//go:build !static

package verbs

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/internal/verify"
)

// railsScript gives each of two hosts three devices: a0 faces b0, and so on. They are
// made in different orders, and only their subnets tell which belong together.
const railsScript = `
	for n in 0 1 2; do
		ip link add va$n type veth peer name vb$n
		echo 1 >/proc/sys/net/ipv4/conf/va$n/accept_local
		echo 1 >/proc/sys/net/ipv4/conf/vb$n/accept_local
		ip addr add 10.8.$n.1/24 dev va$n
		ip addr add 10.8.$n.2/24 dev vb$n
		ip link set va$n up
		ip link set vb$n up
		rdma link add a$n type rxe netdev va$n
		rdma link add b$((2 - n)) type rxe netdev vb$n
	done
	ip link set vb2 down`

// testRailsOnRXE runs in a guest. One rail is sound, one is slow and loses packets, and one is dead.
func testRailsOnRXE(t *testing.T) {
	shell(t, railsScript)
	defer shell(t,
		"for n in 0 1 2; do rdma link del a$n; rdma link del b$n; done; for n in 0 1 2; do ip link del va$n; done")
	// A lost ARP packet would fail the setting up of a queue pair, and make the rail a dead one.
	shell(t, `ip neigh replace 10.8.1.2 dev va1 lladdr $(cat /sys/class/net/vb1/address) nud permanent
		ip neigh replace 10.8.1.1 dev vb1 lladdr $(cat /sys/class/net/va1/address) nud permanent`)
	// Of some ninety messages and acknowledgements one is lost, but for a chance of 1 in 100,000.
	shell(t, "tc qdisc add dev va1 root netem delay 40ms loss 12%")
	serve(t, "rawlat serve --device b0,b1,b2", "127.0.0.1:18650")
	r := measure(t, "rawlat run 127.0.0.1:18650 --device a0,a1,a2 --rails --layers verbs --operations rc-send "+
		"--count 30 --rounds 1 --wait block --stamps none --timeout 5s")
	if len(r.Series) != 2 {
		t.Fatalf("%d series, and the warnings %q", len(r.Series), r.Warnings)
	}
	for _, s := range r.Series {
		if t.Logf("%s: %v", s.ID, s.Counters); s.Conditions.Rail == "a1" &&
			!slices.ContainsFunc(s.Counters, counter.ShowsLoss) {
			t.Error("no counter shows the loss")
		}
	}
	wantSaid(t, r.Warnings, "rail a1 is slow", "and b1 of", "rail a2", "is down", "resent packets")
}

// testVerifyOnRXE runs in a guest, whose emulated CPU allows no verdict on time. It is too slow for CI.
func testVerifyOnRXE(t *testing.T) {
	cmd := command(t, "rawlat doctor --verify "+rxe1+" --device rxe0 --wait block -o checks.json")
	out, _ := cmd.Output()
	t.Logf("%s%s", out, cmd.Stderr)
	text, err := os.ReadFile(filepath.Join(cmd.Dir, "checks.json"))
	must(t, err)
	var found struct{ Checks []verify.Check }
	must(t, json.Unmarshal(text, &found))
	status := 0
	for _, want := range []string{"sum verbs rc-send", "delay verbs rc-send", "stamps ebpf", "perftest verbs rc-send"} {
		i := slices.IndexFunc(found.Checks, func(c verify.Check) bool {
			return strings.HasPrefix(c.Name+" "+c.Subject, want)
		})
		if i < 0 || found.Checks[i].Outcome == verify.Skipped {
			t.Errorf("%s was not checked:\n%s", want,
				text[max(bytes.Index(text, []byte("perftest_output")), len(text)-3000, 0):])
		}
	}
	if slices.ContainsFunc(found.Checks, func(c verify.Check) bool { return c.Outcome == verify.Failed }) {
		status = 3
	}
	if cmd.ProcessState.ExitCode() != status || bytes.Contains(text, []byte("5e5e5e5e")) {
		t.Errorf("the status is %d, or the file has the key", cmd.ProcessState.ExitCode())
	}
}
