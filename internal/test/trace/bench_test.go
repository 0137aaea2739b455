package tracetest

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

func pinned(p *pair) *pair {
	p.pin = true
	return p
}

func BenchmarkTargetTraceJoins(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			const turns = 4000
			r, own := w.workload(pinned(newPair(b, false)))(turns)
			s, allowed := r.joined(b, turns), max(8, own/1e4)
			target.Between(b, "joined-%", 100*s.JoinedShare, 99, 100)
			target.Show(b, "own-p50-us", own/1e3)
			target.Between(b, "p50-less-own-us", (s.RTT.P50-own)/1e3, -allowed, allowed)
		})
	}
}

func BenchmarkTargetTraceRefuses(b *testing.B) {
	for name, pipeline := range pipelines {
		b.Run(name, func(b *testing.B) {
			r := pipeline(pinned(newPair(b, false)))
			target.AtMost(b, "series", float64(len(r.Series)), 0)
			if !r.refused() {
				b.Errorf("not refused: %q", r.Warnings)
			}
		})
	}
}

// The machine's pace drifts, so each figure is the median of differences between neighbouring runs.
func BenchmarkTargetTracePlantedDelays(b *testing.B) {
	const rounds = 7
	p := pinned(newPingPong(b, false))
	injector, err := inject.Into(p.Network, inject.Switch, inject.Delay{})
	rig.Must(b, err)
	defer injector.Close()
	p.serve(pingPort, "")
	p.serve(pingPort+1, "-d 50000")
	measure := func(port int, crossing time.Duration) series {
		rig.Must(b, injector.Set(inject.Delay{Fixed: crossing}))
		_, r := p.both(port, "%s", p.ping(port, "-n 3000"))
		return r.joined(b, 3000)
	}
	inServer, inSwitch := map[string][]float64{}, map[string][]float64{}
	for range rounds {
		slowServer, plain, slowSwitch := measure(pingPort+1, 0), measure(pingPort, 0), measure(pingPort,
			10*time.Microsecond)
		for _, part := range []string{"network", "stack", "userspace", "transfer"} {
			inServer[part] = append(inServer[part], (slowServer.Components[part].P50-plain.Components[part].P50)/1e3)
			inSwitch[part] = append(inSwitch[part], (slowSwitch.Components[part].P50-plain.Components[part].P50)/1e3)
		}
	}
	check := func(name string, changes map[string][]float64, home string, want float64) {
		elsewhere := 0.0
		for part := range changes {
			if part != home {
				elsewhere = max(elsewhere, math.Abs(target.Median(changes[part])))
			}
		}
		target.Between(b, name+"-in-"+home+"-us", target.Median(changes[home]), want-2, want+2)
		target.Between(b, name+"-elsewhere-us", elsewhere, 0, 2)
	}
	check("server", inServer, "userspace", 50)
	check("switch", inSwitch, "network", 20)
}

func BenchmarkTargetTraceDetours(b *testing.B) {
	for name, detour := range detours {
		b.Run(name, func(b *testing.B) {
			const turns = 500
			s := detour(newPingPong(b, false), turns).busiest(b)
			target.AtLeast(b, "joined-%", 100*s.JoinedShare*float64(s.Sent)/turns, 99)
		})
	}
}

func BenchmarkTargetTraceAgainstSockperf(b *testing.B) {
	p := pinned(newPair(b, false))
	flags := fmt.Sprintf("--tcp --nonblocked -i %s -p %d", p.server, pingPort)
	server := fmt.Sprintf("%s%s server %s", p.core(p.Reflector), testenv.Program(b, "sockperf"), flags)
	client := "sockperf ping-pong -m 64 -t 1 --full-rtt " + flags
	// A server that spins would take a core from everything in between.
	served := func(measure func() float64) func() float64 {
		return func() float64 {
			defer p.start(p.Reflector, "%s", server).Kill()
			p.awaitListener(p.Reflector, pingPort)
			return measure()
		}
	}
	reported := func() float64 {
		_, r := p.both(pingPort, "%s", client)
		return r.busiest(b).RTT.P50
	}
	own := func() float64 {
		_, rest, _ := strings.Cut(p.start(p.Prober, "%s%s", p.core(p.Prober), client).Expect(0).Out(),
			"percentile 50.000 =")
		return 1e3 * number(b, strings.Fields(rest)[0])
	}
	target.Between(b, "reported-to-untraced", target.Ratio(5, served(reported), served(own)), 0.9, 1.1)
}

func BenchmarkTargetTraceElapsed(b *testing.B) {
	p := newPingPong(b, false)
	p.serve(pingPort, "-b -e 1 -d 100000000")
	for name, command := range map[string]string{
		"turns": p.ping(pingPort, "-b -n 5 -t 100000000"), "start-up": "sleep 0.5; " + p.ping(pingPort, "-b -n 1"),
	} {
		p.write("timed", "#!/bin/bash\nstart=$EPOCHREALTIME; "+command+" >/dev/null; echo $start $EPOCHREALTIME")
		times := strings.Fields(p.start(p.Prober, "rawlat trace --json-file out.json -- ./timed").Expect(0).Out())
		wall := 1e9 * (number(b, times[1]) - number(b, times[0]))
		target.Between(b, name+"-to-wall", p.jsonFile("out.json").wall()/wall, 0.98, 1.02)
	}
}

func BenchmarkTargetTraceCauses(b *testing.B) {
	const trials = 5
	for name, plant := range plants {
		b.Run(name, func(b *testing.B) {
			p, right := newPair(b, false), 0
			port, command := plant.prepare(p)
			for range trials {
				if _, r := p.both(port, "%s", command); strings.HasPrefix(r.firstCause(), plant.want) {
					right++
				}
			}
			target.AtLeast(b, "named-first-%", 100*float64(right)/trials, 90)
		})
	}
}

// Both hosts are traced, and share one kernel, so each message passes two traces' hooks.
func BenchmarkTargetTraceCost(b *testing.B) {
	for connections, requests := range map[int]int{1: 12_000, 50: 60_000} {
		b.Run(fmt.Sprint("redis-", connections), func(b *testing.B) {
			p := pinned(newPair(b, false))
			p.startRedis()
			command := p.redisBenchmark(fmt.Sprint("-t get -n ", requests, " -c ", connections))
			traced := func() float64 {
				client, _ := p.both(redisPort, "%s", command)
				return redisFigure(b, client, 1)
			}
			bare := func() float64 {
				return redisFigure(b, p.start(p.Prober, "%s%s", p.core(p.Prober), command).Expect(0), 1)
			}
			target.AtLeast(b, "rate-ratio", target.Ratio(7, traced, bare), 0.8)
		})
	}
}

func BenchmarkTargetTraceMemory(b *testing.B) {
	var limit syscall.Rlimit // set explicitly, it is inherited
	rig.Must(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	rig.Must(b, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 20000, Max: max(limit.Max, 20000)}))
	p := pinned(newPair(b, false))
	p.startRedis()
	peaks := func(connections, turns int) (trace, report float64) {
		rig.ForgetPeakMemory(b)
		client, r := p.both(redisPort, "%s", p.redisBenchmark(fmt.Sprint("-t get -c ", connections, " -n ", turns)))
		target.AtLeast(b, fmt.Sprint("percent-joined-of-", connections), 100*r.busiest(b).JoinedShare, 99)
		target.AtMost(b, fmt.Sprint("lost-of-", connections), float64(r.LostEvents), 0)
		return client.PeakMiB(), p.start(nil, "rawlat report client.rawlat server.rawlat").Expect(0).PeakMiB()
	}
	smallTrace, smallReport := peaks(1000, 100_000)
	trace, report := peaks(10_000, 1_000_000)
	target.Flat(b, "trace-growth", smallTrace, trace)
	target.Show(b, "report-MiB-of-a-tenth", smallReport)
	target.AtMost(b, "trace-MiB", trace, 200)
	target.AtMost(b, "report-MiB", report, 200)
}

// eventRate returns a file's events a second, from the first to the last.
func eventRate(b *testing.B, path string) float64 {
	in, err := os.Open(path)
	rig.Must(b, err)
	defer in.Close()
	file, err := record.NewReader(in)
	rig.Must(b, err)
	var first, last record.Stamp
	count, events := 0.0, event.NewUnpacker(file.Header.Format)
	for entry, err := file.Next(); err == nil; entry, err = file.Next() {
		rig.Must(b, events.Unpack(entry.Events, func(e *event.Event) {
			if count++; first == 0 {
				first = e.At
			}
			last = e.At
		}))
	}
	return count / time.Duration(last-first).Seconds()
}

// flooding writes ./flood TURNS, in which both ends of two connections on loopback send and read a byte a call.
func flooding(b *testing.B, work time.Duration) *pair {
	p := newPingPong(b, false)
	const flags = "-b -s 900 -p 1"
	p.write("flood", fmt.Sprintf("#!/bin/sh\nfor port in %d %d; "+
		"do pingpong %s -d %d $port & servers=\"$servers $!\"; done; sleep 0.2\n"+
		"pingpong %[3]s -n $1 %[1]d ::1 & pingpong %[3]s -n $1 %[2]d ::1; wait $!; "+
		"kill $servers", pingPort, pingPort+1, flags, work.Nanoseconds()))
	return p
}

func BenchmarkTargetTraceScale(b *testing.B) {
	// Without work between the calls the rate is whatever the machine can do, which may be past the reader's limit.
	b.Run("flood", func(b *testing.B) {
		p := flooding(b, 0)
		p.start(p.Prober, "rawlat trace -o flood.rawlat --json-file out.json -- ./flood 2000").Expect(0)
		target.Show(b, "million-kept/s", eventRate(b, filepath.Join(p.dir, "flood.rawlat"))/1e6)
		target.Show(b, "lost", float64(p.jsonFile("out.json").LostEvents))
	})
	// The servers spin while they work, so the reader still has no core to itself.
	b.Run("events", func(b *testing.B) {
		p := flooding(b, 2*time.Millisecond)
		var peaks []float64
		for _, turns := range []int{500, 2000} {
			trace := p.start(p.Prober, "rawlat trace -o flood.rawlat --force --json-file out.json -- ./flood %d",
				turns).Expect(0)
			peaks = append(peaks, trace.PeakMiB())
		}
		r := p.jsonFile("out.json")
		r.joined(b, 2000)
		target.AtLeast(b, "million-events/s", eventRate(b, filepath.Join(p.dir, "flood.rawlat"))/1e6, 1)
		target.Between(b, "lost", float64(r.LostEvents), 0, 0)
		target.Between(b, "MiB", peaks[1], 0, 200)
		target.AtMost(b, "MiB-more-for-4-times-as-long", peaks[1]-peaks[0], 20)
	})
}
