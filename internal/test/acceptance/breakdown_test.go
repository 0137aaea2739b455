package acceptance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// wantExactSums holds every stamped exchange against the prober's own two stamps.
func wantExactSums(t *testing.T, run *rig.Process) {
	t.Helper()
	header, rounds := run.Rounds()
	checked := 0
	for _, round := range rounds {
		for _, batch := range round.Batches {
			if !round.Instrumented {
				if len(batch.Columns) != 2 {
					t.Errorf("a bare batch of %s has %d columns", batch.Series, len(batch.Columns))
				}
				continue
			}
			series := &header.Series[slices.IndexFunc(header.Series, func(s record.Series) bool { return s.ID == batch.Series })]
			sent := batch.Columns.At(record.Prober, record.Request, record.UserSend)
			received := batch.Columns.At(record.Prober, record.Reply, record.UserRecv)
			_, exchanges := breakdown.Split(series, &batch, nil)
			row := 0
			for exchange := range exchanges {
				if exchange.Outcome == breakdown.Stamped {
					var sum time.Duration
					for _, segment := range exchange.Segments {
						sum += segment
					}
					if checked++; sum != time.Duration(received[row]-sent[row]) {
						t.Fatalf("%s: segments %v add up to %v, not %v", series.ID, exchange.Segments, sum, received[row]-sent[row])
					}
				}
				row++
			}
		}
	}
	if checked < 200 {
		t.Errorf("only %d exchanges were stamped", checked)
	}
}

func TestKernelSegmentsAddUp(t *testing.T) {
	for _, c := range []struct {
		ipv6 bool
		wait record.Wait
	}{{false, record.Spin}, {true, record.Block}} {
		t.Run(fmt.Sprint("ipv6=", c.ipv6, ",", c.wait), func(t *testing.T) {
			n := rig.New(t, netlab.Switched, c.ipv6)
			n.Serve(n.Reflector)
			flags := fmt.Sprint(layers, " --sizes 16,1400 --rounds 2 --count 100 --oversubscribe --wait ", c.wait)

			run := n.Run(flags, "--stamps ebpf --detail").Expect(0, "never left this host", "lab0 (veth")
			wantExactSums(t, run)
			for _, s := range run.Summary().Series {
				if wantSplit(t, s); s.Sent != 100 || s.Lost != 0 || s.BareRTT.Count != 50 {
					t.Errorf("%s: sent %d, lost %d, bare %d", s.ID, s.Sent, s.Lost, s.BareRTT.Count)
				}
			}

			run = n.Run(flags, "--stamps socket").Expect(0)
			wantExactSums(t, run)
			for _, s := range run.Summary().Series {
				if s.Layer == record.Handshake {
					if s.Components != (analysis.Components{}) {
						t.Errorf("socket timestamps split a handshake: %+v", s.Components)
					}
				} else if s.StampSource != "socket" || s.StampedShare < 0.9 || s.Components.Network == nil || s.Components.Unattributed == nil {
					t.Errorf("%s: source %q, share %v, components %+v", s.ID, s.StampSource, s.StampedShare, s.Components)
				}
			}
		})
	}
}

// part is a component of a layer, or its time in the switch.
type part struct {
	layer     record.Layer
	component analysis.Component
}

const inSwitch analysis.Component = "switch"

// floors is the least time of each part over several labs.
type floors map[part]time.Duration

func (f floors) lower(t *testing.T, flags ...string) {
	t.Helper()
	summary := rig.Lab(t, append(flags, layers, "--wait block --rounds 2 --count 60 --timeout 1s")...).Expect(0).Summary()
	for _, layer := range socketLayers {
		s := rig.Series(t, summary, layer)
		for component, stats := range map[analysis.Component]*analysis.Stats{
			analysis.Network: s.Components.Network, analysis.Stack: s.Components.Stack, analysis.Userspace: s.Components.Userspace, inSwitch: s.Switch,
		} {
			if floor, known := f[part{layer, component}]; !known || least(stats) < floor {
				f[part{layer, component}] = least(stats)
			}
		}
	}
}

func TestKernelInjectedDelayLandsInItsComponent(t *testing.T) {
	testenv.Root(t)
	idle := floors{}
	idle.lower(t)
	for place, own := range map[string][]analysis.Component{
		"switch": {analysis.Network, inSwitch}, "stack": {analysis.Stack}, "userspace": {analysis.Userspace},
	} {
		delayed := floors{}
		// A busy machine can hold up every wake-up of a batch. Further labs bring a floor down to the truth, never past it.
		for tries := 4; ; idle.lower(t) {
			delayed.lower(t, fmt.Sprintf("--inject %s=%v", place, unit()))
			var wrong []string
			for p, floor := range delayed {
				want, tolerance := time.Duration(0), unit()/2
				if slices.Contains(own, p.component) {
					want = 2 * unit()
				}
				if place == "userspace" && p.layer == record.Handshake {
					want /= 2 // no program receives the SYN
				}
				if p.component == inSwitch {
					tolerance /= 2
				}
				if grown := floor - idle[p]; (grown - want).Abs() > tolerance {
					wrong = append(wrong, fmt.Sprintf("%s's %s grew by %v, not %v", p.layer, p.component, grown, want))
				}
			}
			if len(wrong) == 0 {
				break
			}
			if tries--; tries == 0 {
				t.Fatalf("with %s delayed: %q", place, wrong)
			}
		}
	}
}

func TestKernelClocksADayApart(t *testing.T) {
	n := rig.New(t, netlab.Switched, false)
	n.Serve(n.Reflector)
	rig.Start(t, n.Reflector, rig.Command(t, "unshare --time --monotonic 86400 --fork --kill-child", testenv.Binary(t), "serve --listen :19000")).
		Await("Listening")
	for _, stamps := range []string{"ebpf", "socket"} {
		flags := brief + " --layers eth,udp,tcp --stamps " + stamps
		same := n.Measure(flags)
		run := rig.Start(t, n.Prober, rig.Rawlat(t, "run", n.ReflectorAddress.String()+":19000", flags)).Expect(0)
		_, rounds := run.Rounds()
		columns := rounds[0].Batches[0].Columns
		apart := columns.At(record.Reflector, record.Request, record.UserRecv)[0] - columns.At(record.Prober, record.Request, record.UserSend)[0]
		near(t, "the distance between the clocks", time.Duration(apart), 24*time.Hour, time.Minute)
		for i, s := range run.Summary().Series {
			if s.StampedShare < 0.9 {
				t.Errorf("%s with %s: only %v is stamped", s.ID, stamps, s.StampedShare)
			}
			for _, c := range []analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace} {
				near(t, fmt.Sprint(s.ID, " ", c, " with ", stamps), least(s.Components.Of(c)), least(same.Series[i].Components.Of(c)), unit()/2)
			}
		}
	}
}

// dropAtSwitch drops the packets from the prober that match an nftables expression.
func dropAtSwitch(n *rig.Net, matches ...string) {
	n.Shell(n.Middle, "nft add table netdev t", "nft add chain netdev t c { type filter hook ingress device port0 priority 0 ; }")
	for _, match := range matches {
		n.Shell(n.Middle, "nft add rule netdev t c "+match+" drop")
	}
}

func TestOnePercentLossIsCountedAsOnePercent(t *testing.T) {
	n, _ := rig.Serving(t)
	const everyHundredth = " numgen inc mod 100 == 99"
	dropAtSwitch(n, "ether type 0x88b5"+everyHundredth, "meta l4proto udp"+everyHundredth, "tcp flags == syn"+everyHundredth)
	run := n.Run("--layers eth,udp --wait block --rounds 2 --count 4000").Expect(0)
	// Warm-ups of any length lie between the batches, so each batch's hundredth may be rounded either way.
	fewest, most := map[record.SeriesID]int{}, map[record.SeriesID]int{}
	_, rounds := run.Rounds()
	for _, round := range rounds {
		for _, batch := range round.Batches {
			fewest[batch.Series] += batch.Sent / 100
			most[batch.Series] += (batch.Sent + 99) / 100
		}
	}
	for _, s := range run.Summary().Series {
		if s.Sent != 4000 || s.Lost < fewest[s.ID] || s.Lost > most[s.ID] {
			t.Errorf("%s lost %d of %d, want %d to %d", s.ID, s.Lost, s.Sent, fewest[s.ID], most[s.ID])
		}
		wantSplit(t, s)
	}
	// With no timeout, a SYN would be sent again and count as slow.
	s := n.Measure("--layers handshake --timeout 250ms --wait block --rounds 2 --count 600").Series[0]
	if wantSplit(t, s); s.Lost < 5 || s.Lost > 7 {
		t.Errorf("%d of %d handshakes were lost", s.Lost, s.Sent)
	}
}

func TestDuplicatesAreCounted(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Shell(n.Middle, "nft add table netdev t", "nft add chain netdev t c { type filter hook ingress device port1 priority 0 ; }",
		"nft add rule netdev t c meta l4proto udp numgen inc mod 10 == 5 dup to port0")
	if s := n.Measure("--layers udp --wait block --rounds 2 --count 1000").Series[0]; s.Lost != 0 || s.Duplicates < 95 || s.Duplicates > 101 {
		t.Errorf("lost %d, duplicates %d", s.Lost, s.Duplicates)
	}
}

func TestSlowRepliesAreLateNotLost(t *testing.T) {
	s := rig.Lab(t, "--layers udp --wait block --rounds 2 --count 40 --timeout 1ms --inject userspace=2ms --stamps socket").Expect(0).Summary().Series[0]
	if s.Lost != 0 || s.Late != 40 {
		t.Errorf("lost %d, late %d", s.Lost, s.Late)
	}
}
