package bench

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/record"
)

// explained returns the exchanges that took about as long as a plant. A far longer one has met something else too.
func explained(run *rig.Process, plant time.Duration) []rig.Explained {
	header, rounds := run.Expect(0).Rounds()
	return slices.DeleteFunc(rig.Explain(&header, rounds, plant/2), func(e rig.Explained) bool {
		return e.RTT < plant/2 || e.RTT > 2*plant
	})
}

// percentOf returns the percentage of some exchanges that meet a test, and logs the others' culprits.
func percentOf(b *testing.B, all []rig.Explained, meets func(rig.Explained) bool) float64 {
	others, count := map[cause.Culprit]int{}, 0
	for _, e := range all {
		if meets(e) {
			count++
		} else {
			others[e.Culprit]++
		}
	}
	if len(all) == 0 {
		b.Fatal("no exchange met the plant")
	}
	b.Logf("%d of %d; the others: %.500s", count, len(all), fmt.Sprint(others))
	return 100 * float64(count) / float64(len(all))
}

// isTraced reports whether a verdict rests on an event.
func isTraced(e rig.Explained) bool {
	return !slices.Contains([]cause.Cause{"", cause.Unexplained, cause.Periodic, cause.OffHost}, e.Cause)
}

// BenchmarkTargetPlanted judges the exchanges that a plant met. Those of a task or a stop
// are known from the planter's own clock readings, and those of a throttle by their length.
func BenchmarkTargetPlanted(b *testing.B) {
	for _, p := range []struct {
		plant inject.Plant
		cycle inject.Cycle
		want  cause.Culprit
	}{
		{inject.Task, inject.Cycle{Length: 200 * time.Microsecond, Period: 10100 * time.Microsecond},
			cause.Culprit{Cause: cause.Task, Name: inject.TaskName}},
		{inject.Stop, inject.Cycle{Length: 2 * time.Millisecond, Period: 21 * time.Millisecond},
			cause.Culprit{Cause: cause.Stopped}},
		{inject.Throttle, inject.Cycle{Length: 4 * time.Millisecond, Period: 50 * time.Millisecond},
			cause.Culprit{Cause: cause.Throttled}},
	} {
		for _, wait := range []record.Wait{record.Spin, record.Block} {
			b.Run(fmt.Sprint(p.plant, "-", wait), func(b *testing.B) {
				last := slices.Max(cpu.Allowed())
				n, server := rig.Serving(b, fmt.Sprint("--cpu ", last))
				const flags = "--explain --layers udp --duration 5s --wait"
				var met []rig.Explained
				if p.plant == inject.Throttle {
					quota, err := inject.NewQuota(server.Process.Pid, p.cycle)
					rig.Must(b, err)
					defer quota.Remove()
					rig.Must(b, quota.Enter())
					defer server.Kill()
					met = explained(n.Run(flags, string(wait)), p.cycle.Period-p.cycle.Length)
				} else {
					planter, err := inject.Start(p.plant, p.cycle, server.Process.Pid)
					rig.Must(b, err)
					defer planter.Close()
					rig.Must(b, planter.Aim([]int{last}))
					met = explained(n.Run(flags, string(wait)), p.cycle.Length)
					planter.Close()
					server.Send(syscall.SIGCONT)
					met = slices.DeleteFunc(met, func(e rig.Explained) bool {
						next, _ := slices.BinarySearch(planter.Turns, e.Start)
						return next == len(planter.Turns) || planter.Turns[next] > e.Start+record.Stamp(e.RTT)
					})
				}
				p.want.Host = record.Reflector
				right := func(e rig.Explained) bool { return e.Culprit == p.want }
				target.AtLeast(b, "right-%", percentOf(b, met, right), 90)
			})
		}
	}
}

func BenchmarkTargetPlantedInSwitch(b *testing.B) {
	for _, delay := range []time.Duration{60 * time.Microsecond, 200 * time.Microsecond} {
		b.Run(fmt.Sprint(delay.Microseconds(), "us"), func(b *testing.B) {
			n, _ := rig.Serving(b)
			rig.Must(b, injector(b, n, inject.Switch).Set(inject.Delay{Fixed: delay, OneIn: 400}))
			// Nothing but the time in the network tells which exchanges met the plant.
			met := slices.DeleteFunc(explained(n.Run("--explain --layers udp --duration 4s"), delay),
				func(e rig.Explained) bool { return e.Network < delay })
			offHost := func(e rig.Explained) bool { return e.Cause == cause.OffHost }
			blamed := func(e rig.Explained) bool { return isTraced(e) && e.Cause != cause.Steal }
			target.AtLeast(b, "off-host-%", percentOf(b, met, offHost), 90)
			target.AtMost(b, "blamed-%", percentOf(b, met, blamed), 5)
		})
	}
}

func BenchmarkTargetPlantedDrops(b *testing.B) {
	for name, c := range map[string]struct {
		role record.Role
		pace string
	}{
		"reflector": {record.Reflector, "--timeout 2ms"}, "box": {record.Observer, "--timeout 2ms"},
		"open-loop": {record.Reflector, "--rate 20k"},
	} {
		role := c.role
		b.Run(name, func(b *testing.B) {
			n, _ := rig.Serving(b)
			n.Serve(n.Middle)
			host, family, hook := n.Reflector, "inet", "input"
			if role == record.Observer {
				host, family, hook = n.Middle, "netdev", "ingress device port0"
			}
			n.Shell(host, "nft add table "+family+" t",
				"nft add chain "+family+" t c { type filter hook "+hook+" priority 0 ; }",
				"nft add rule "+family+" t c udp dport 18701-18799 numgen random mod 200 == 0 drop")
			run := n.Run("--explain --layers udp --duration 4s --via", n.MiddleAddress.String(), c.pace).Expect(0)
			lost, right, wrong := 0, 0, 0
			_, rounds := run.Rounds()
			for _, round := range rounds {
				for _, stamp := range round.Batches[0].Columns.At(record.Prober, record.Reply, record.UserRecv) {
					if round.Instrumented && stamp == record.Missing {
						lost++
					}
				}
			}
			for _, drop := range run.Summary().Series[0].Drops {
				if drop.Host == role && drop.Reason == "NETFILTER_DROP" {
					right += drop.Count
				} else {
					wrong += drop.Count
				}
			}
			b.Logf("%d of %d, and %v", right, lost, run.Summary().Series[0].Drops)
			target.AtLeast(b, "right-%", 100*float64(right)/float64(lost), 99)
			target.Show(b, "other-drops", float64(wrong))
		})
	}
}

// BenchmarkTargetUndisturbedTail also has the control: the same runs with every event
// moved by 20.37 ms, which is no multiple of a tick, so that whatever is blamed is innocent.
func BenchmarkTargetUndisturbedTail(b *testing.B) {
	const runs, shift = 3, record.Stamp(20370 * time.Microsecond)
	n, _ := rig.Serving(b)
	var shares, sizes []float64
	var shifted []rig.Explained
	for range runs {
		run := n.Run("--explain --layers udp --duration 3s").Expect(0)
		series, share := run.Summary().Series[0], 0.0
		for _, c := range series.Causes {
			// The lab has no network that could delay anything, so off-host explains nothing here.
			if c.Cause != cause.Unexplained && c.Cause != cause.OffHost {
				share += 100 * c.Share
			}
			if c.Share > 0.03 {
				b.Logf("%v: %d, %.0f%%", c.Culprit(), c.Exchanges, 100*c.Share)
			}
		}
		file, err := os.Stat(run.File())
		rig.Must(b, err)
		shares, sizes = append(shares, share), append(sizes, float64(file.Size())/float64(series.Sent))
		header, rounds := run.Rounds()
		for _, round := range rounds {
			for _, activity := range round.Batches[0].Activity {
				events, err := activity.Decode()
				rig.Must(b, err)
				for i := range events {
					events[i].Start, events[i].End = events[i].Start+shift, events[i].End+shift
				}
				activity.SetEvents(events)
			}
		}
		shifted = append(shifted, slices.DeleteFunc(rig.Explain(&header, rounds, 0),
			func(e rig.Explained) bool { return e.Cause == "" })...)
	}
	target.AtLeast(b, "explained-%", median(shares), 70)
	target.AtMost(b, "B/exchange", median(sizes), 24)
	target.AtMost(b, "shifted-traced-%", percentOf(b, shifted, isTraced), 20)
}

// BenchmarkTargetExplainCost compares probe effects, each of which is against its own run's bare rounds.
func BenchmarkTargetExplainCost(b *testing.B) {
	for wait, most := range map[record.Wait]float64{record.Spin: 700, record.Block: 3500} {
		b.Run(string(wait), func(b *testing.B) {
			n, _ := rig.Serving(b)
			var added []float64
			for range 5 {
				effect := func(flag string) float64 {
					return float64(n.Measure("--layers udp --count 20000 --wait", string(wait),
						flag).Series[0].ProbeEffect.Value)
				}
				added = append(added, effect("--explain")-effect(""))
			}
			b.Logf("%.0f", added)
			target.AtMost(b, "added-ns", median(added), most)
		})
	}
}

func BenchmarkTargetExplainMemory(b *testing.B) {
	n, _ := rig.Serving(b)
	peak := func(count string) float64 {
		rig.ForgetPeakMemory(b)
		peak := n.Run("--explain --layers udp --count", count).Expect(0).PeakMiB()
		target.Show(b, count+"-MiB", peak)
		return peak
	}
	target.Flat(b, "1200k/300k", peak("300k"), peak("1200k"))
}
