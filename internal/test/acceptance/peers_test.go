package acceptance

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

const briefPeer = "--wait block --rounds 2 --count 80"

// wantLocalHalf checks that this host's part of each round trip is split, and that nothing was lost.
func wantLocalHalf(t *testing.T, s *analysis.Series, flags string) {
	t.Helper()
	receive := "prober receive stack"
	if !strings.HasPrefix(s.StampSource, "ebpf") {
		receive += " + wake-up"
	}
	if s.Lost+s.Duplicates > 0 || s.StampedShare < 0.9 || s.Segments.Named("prober send stack") == nil || s.Segments.Named(receive) == nil {
		t.Errorf("%s %s: %d lost, %d duplicates, and %v split by %s into %v", s.ID, flags, s.Lost, s.Duplicates, s.StampedShare, s.StampSource, s.Segments)
	}
}

// decoded has tshark print some fields of a capture, a line for each packet.
func decoded(t *testing.T, run *rig.Process, args string) []string {
	t.Helper()
	tshark := rig.Command(t, "tshark -r", filepath.Join(run.Dir, "c.pcapng"), "-T fields -E separator=,", args)
	return strings.Fields(rig.Start(t, nil, tshark).Expect(0).Out())
}

func TestKernelAnswersEchoes(t *testing.T) {
	for _, ipv6 := range []bool{false, true} {
		n := rig.New(t, netlab.Routed, ipv6)
		// A new namespace allows no ping socket, so the first runs use a raw one.
		for _, groups := range []string{"1 0", "0 65534"} {
			rig.Must(t, n.Prober.Sysctl("ipv4/ping_group_range", groups))
			for _, flags := range []string{"--pause 0", "--pause 0 --stamps socket --flows 4 --sizes 1001", "--rate 1k --flows 4"} {
				s := n.Measure("--peer icmp", briefPeer, flags).Series[0]
				if wantLocalHalf(t, s, flags); s.Segments.Named("network + far host") == nil || s.Components.Network != nil {
					t.Errorf("%s: the far host passes for network: %v", flags, s.Segments)
				}
				if strings.Contains(flags, "--flows") {
					wantEvenTurns(t, s, 4)
				}
			}
		}
	}
}

func TestEchoesWithoutRoot(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	run := func() *rig.Process {
		return rig.Start(t, n.Prober, rig.Nobody(rig.Rawlat(t, "run --peer icmp --pause 0", briefPeer, "--rounds 8", n.ReflectorAddress.String())))
	}
	run().Expect(1, "ping_group_range")
	rig.Must(t, n.Prober.Sysctl("ipv4/ping_group_range", "0 65534"))
	done := run().Expect(0)
	wantLocalHalf(t, done.Summary().Series[0], "")
	checkClaim(t, done, "icmp rtt >= 1s").Expect(3)
}

func TestAPeerIsSparedAndItsPaceIsShown(t *testing.T) {
	t.Parallel()
	n := rig.New(t, netlab.Direct, false)
	n.DropComingIn(n.Reflector, "icmp type echo-request numgen inc mod 2 == 1")
	run := n.Run("--peer icmp --wait block --rounds 2 --count 20 --detail").Expect(0, "pause=50ms", "follows a pause of")
	_, rounds := run.Rounds()
	for _, round := range rounds {
		sent := round.Batches[0].Columns.At(record.Prober, record.Request, record.UserSend)
		for i := range sent[1:] {
			if gap := time.Duration(sent[i+1] - sent[i]); gap < 49*time.Millisecond {
				t.Errorf("probe %d follows after %v", i+1, gap)
			}
		}
	}
	if s := run.Summary().Series[0]; s.Lost != 10 || s.Directions.Request.Lost != nil || s.Directions.Unplaced != 10 {
		t.Errorf("%d lost, %+v; an echo cannot tell the direction", s.Lost, s.Directions)
	}
}

func TestPeersThatDoNotAnswer(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	n := rig.New(t, netlab.Direct, false)
	n.Run("--peer stamp --wait block").Expect(1, "connection refused", "UDP port 862")
	rig.Must(t, n.Reflector.Sysctl("ipv4/icmp_echo_ignore_all", "1"))
	n.Run("--peer icmp --wait block").Expect(1, "drops ICMP echoes")
	n.Run("--peer icmp --layers udp").Expect(2, "leave out --layers")
}

// reflectStamp starts testdata/reflector.py.
func reflectStamp(t *testing.T, n *rig.Net, port int, hold time.Duration, kind string) {
	t.Helper()
	// Debian's scapy belongs to Debian's Python, whichever is first in the PATH.
	const python = "/usr/bin/python3"
	if err := rig.Command(t, python, "-c", "__import__('scapy')").Run(); err != nil {
		testenv.Skip(t, "python3-scapy is not installed")
	}
	script := filepath.Join(testenv.Module(), "internal/test/acceptance/testdata/reflector.py")
	rig.Start(t, n.Reflector, rig.Command(t, python, script, n.ReflectorAddress.String(), fmt.Sprint(port, hold.Seconds()), kind)).Await("Listening")
}

func TestAStampReflectorsOwnTimeIsNotNetwork(t *testing.T) {
	t.Parallel()
	const hold = 3 * time.Millisecond
	for kind, ipv6 := range map[string]bool{"stamp": false, "light": true} {
		n := rig.New(t, netlab.Routed, ipv6)
		reflectStamp(t, n, 862, hold, kind)
		for _, flags := range []string{"--pause 0 --rounds 8", "--pause 0 --stamps socket --flows 4 --sizes 200", "--rate 80 --flows 4"} {
			run := n.Run("--peer stamp", briefPeer, flags).Expect(0)
			s := run.Summary().Series[0]
			wantLocalHalf(t, s, flags)
			own := s.Segments.Named("reflector turnaround")
			if own == nil || least(own) < hold || least(s.RTT) < hold || least(s.AtMost[analysis.Network]) > hold/3 {
				t.Fatalf("%s %s: a hold of %v is not the reflector's:\n%s", kind, flags, hold, run.Out())
			}
			wantBound(t, s, "reflector's stack")
			if s.Directions.Request.Excess == nil {
				t.Errorf("%s %s: segments %v, directions %+v", kind, flags, s.Segments, s.Directions)
			}
			if s.BareRTT.P50.Bounded() {
				checkClaim(t, run, "stamp rtt <= 1ms").Expect(3)
			}
		}
	}
}

func TestTsharkDecodesWhatPeersGet(t *testing.T) {
	t.Parallel()
	n := rig.New(t, netlab.Direct, false)
	const capture = "--wait block --pause 0 --count 2 --rounds 2 --pcap c.pcapng"
	echoes := decoded(t, n.Run("--peer icmp --sizes 33", capture).Expect(0), "-e icmp.type -e icmp.checksum.status -e icmp.seq -e ip.len")
	if len(echoes) < 4 || strings.Join(echoes[:4], " ") != "8,1,0,61 0,1,0,61 8,1,1,61 0,1,1,61" {
		t.Errorf("the echoes are %v", echoes)
	}
	reflectStamp(t, n, 862, 0, "stamp")
	run := n.Run("--peer stamp", capture).Expect(0)
	const twamp = "-d udp.port==862,twamp.test "
	requests := decoded(t, run, twamp+"-Y udp.dstport==862 -e twamp.test.seq_number -e twamp.test.error_estimate.multiplier -e udp.length -e ip.ttl")
	if len(requests) < 2 || !strings.HasPrefix(requests[0], "0,1,") || !strings.HasPrefix(requests[1], "1,1,") || !strings.HasSuffix(requests[0], ",52,255") {
		t.Errorf("the requests are %v", requests)
	}
	if sent := strings.Join(decoded(t, run, twamp+"-Y udp.dstport==862 -e twamp.test.timestamp"), " "); !strings.Contains(sent, fmt.Sprint(time.Now().Year())) {
		t.Errorf("the requests were sent at %s", sent)
	}
}
