package tracetest

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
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
		slowServer, plain, slowSwitch := measure(pingPort+1, 0), measure(pingPort, 0), measure(pingPort, 10*time.Microsecond)
		for _, part := range []string{"network", "stack", "userspace", "transfer"} {
			inServer[part] = append(inServer[part], (slowServer.Components[part].P50-plain.Components[part].P50)/1e3)
			inSwitch[part] = append(inSwitch[part], (slowSwitch.Components[part].P50-plain.Components[part].P50)/1e3)
		}
	}
	check := func(name string, changes map[string][]float64, home string, want float64) {
		elsewhere := 0.0
		for part := range changes {
			if part != home {
				elsewhere = max(elsewhere, math.Abs(median(changes[part])))
			}
		}
		target.Between(b, name+"-in-"+home+"-us", median(changes[home]), want-2, want+2)
		target.Between(b, name+"-elsewhere-us", elsewhere, 0, 2)
	}
	check("server", inServer, "userspace", 50)
	check("switch", inSwitch, "network", 20)
}

func BenchmarkTargetTraceCost(b *testing.B) {
	const rounds = 9
	b.Run("spinning", func(b *testing.B) {
		p := pinned(newPingPong(b, false))
		p.serve(pingPort, "")
		var bare, added []float64
		for round := range rounds {
			command := p.ping(pingPort, "-n 10000")
			bare = append(bare, number(b, p.start(p.Prober, "%s%s", p.core(p.Prober), command).Expect(0).Out())/1e3)
			client, _ := p.both(pingPort, "%s", command)
			added = append(added, number(b, client.Out())/1e3-bare[round])
		}
		target.Show(b, "untraced-us", median(bare))
		target.Between(b, "added-us", median(added), 0, 5)
	})
	for _, connections := range []int{1, 50} {
		b.Run(fmt.Sprint("redis-", connections), func(b *testing.B) {
			p := pinned(newPair(b, false))
			p.startRedis()
			var ratios []float64
			for range rounds {
				command := p.redisBenchmark(fmt.Sprint("-t get -n 12000 -c ", connections))
				bare := redisFigure(b, p.start(p.Prober, "%s%s", p.core(p.Prober), command).Expect(0), 1)
				client, _ := p.both(redisPort, "%s", command)
				ratios = append(ratios, redisFigure(b, client, 1)/bare)
			}
			target.AtLeast(b, "rate-ratio", median(ratios), 0.8)
		})
	}
}

func peakMiB(p *rig.Process) float64 {
	return float64(p.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

// eventRate returns a file's events a second, from the first to the last.
func eventRate(b *testing.B, path string) float64 {
	in, err := os.Open(path)
	rig.Must(b, err)
	defer in.Close()
	file, err := record.NewReader(in)
	rig.Must(b, err)
	var first, last record.Stamp
	count := 0.0
	for entry, err := file.Next(); err == nil; entry, err = file.Next() {
		rig.Must(b, event.Unpack(entry.Events.Packed, func(e event.Event) {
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
	p.write("flood", fmt.Sprintf("#!/bin/sh\nfor port in %d %d; do pingpong %s -d %d $port & servers=\"$servers $!\"; done; sleep 0.2\n"+
		"pingpong %[3]s -n $1 %[1]d ::1 & pingpong %[3]s -n $1 %[2]d ::1; wait $!; kill $servers", pingPort, pingPort+1, flags, work.Nanoseconds()))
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
			trace := p.start(p.Prober, "rawlat trace -o flood.rawlat --force --json-file out.json -- ./flood %d", turns).Expect(0)
			peaks = append(peaks, peakMiB(trace))
		}
		r := p.jsonFile("out.json")
		r.joined(b, 2000)
		target.AtLeast(b, "million-events/s", eventRate(b, filepath.Join(p.dir, "flood.rawlat"))/1e6, 1)
		target.Between(b, "lost", float64(r.LostEvents), 0, 0)
		target.Between(b, "MiB", peaks[1], 0, 200)
		target.AtMost(b, "MiB-more-for-4-times-as-long", peaks[1]-peaks[0], 20)
	})
	b.Run("connections", func(b *testing.B) {
		var limit syscall.Rlimit // set explicitly, it is inherited
		rig.Must(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
		limit.Max = max(limit.Max, 20000)
		rig.Must(b, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 20000, Max: limit.Max}))
		p := pinned(newPair(b, false))
		p.startRedis()
		const turns = 100_000
		client, r := p.both(redisPort, "%s", p.redisBenchmark(fmt.Sprint("-t get -c 10000 -n ", turns)))
		report := p.start(nil, "rawlat report client.rawlat server.rawlat").Expect(0)
		target.AtLeast(b, "connections", float64(r.ConnectionCount), 10000)
		target.Between(b, "joined-%", 100*r.busiest(b).JoinedShare, 99, 100)
		target.Between(b, "lost", float64(r.LostEvents), 0, 0)
		target.Between(b, "trace-MiB", peakMiB(client), 0, 200)
		target.Between(b, "report-MiB", peakMiB(report), 0, 200)
	})
}
