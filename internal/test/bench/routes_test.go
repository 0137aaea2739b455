package bench

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/record"
)

// withFastClock analyses a run as if the reflector's clock had run 100 ppm fast.
func withFastClock(b *testing.B, run *rig.Process) *analysis.Series {
	header, rounds := run.Rounds()
	summary, err := analysis.SummarizeRun(func(handle func(record.Entry) error) error {
		err := handle(record.Entry{Header: &header})
		for i := 0; i < len(rounds) && err == nil; i++ {
			if rounds[i] == nil { // the trailer
				continue
			}
			for _, column := range rounds[i].Batches[0].Columns {
				for row := 0; row < len(column.Stamps) && column.Host == record.Reflector; row++ {
					column.Stamps[row] += column.Stamps[row] / 10_000
				}
			}
			err = handle(record.Entry{Round: rounds[i]})
		}
		return err
	})
	rig.Must(b, err)
	return summary.Series[0]
}

// BenchmarkTargetDirections plants 5% of loss in one direction, and then a queue from the middle of a run on.
func BenchmarkTargetDirections(b *testing.B) {
	for _, direction := range []record.Direction{record.Request, record.Reply} {
		planted := func(s *analysis.Series) (own, other analysis.Direction) {
			if direction == record.Reply {
				return s.Directions.Reply, s.Directions.Request
			}
			return s.Directions.Request, s.Directions.Reply
		}
		b.Run(string(direction), func(b *testing.B) {
			n, _ := rig.Serving(b)
			receiver, port := n.Reflector, netlab.ReflectorPort
			if direction == record.Reply {
				receiver, port = n.Prober, netlab.ProberPort
			}
			n.DropComingIn(receiver, "meta l4proto udp numgen random mod 20 == 0")
			s := withFastClock(b, n.Run("--layers udp --wait block --rate 2k --count 8000").Expect(0))
			own, _ := planted(s)
			target.AtLeast(b, "loss-placed-%", 100*float64(*own.Lost)/float64(s.Lost), 99)

			n.Shell(receiver, "nft delete table inet loss")
			run := n.Run("--layers udp --wait block --rate 500 --duration 8s").AwaitRounds(1)
			n.FillQueue(n.Middle, port)
			s = withFastClock(b, run.Expect(0))
			own, other := planted(s)
			// The two directions together need no clock, and so give the truth.
			truth := float64(s.Components.Network.Mean.Value - s.Components.Network.Min)
			target.Show(b, "excess-us", truth/1e3)
			target.AtLeast(b, "excess-there-%", 100*float64(own.Excess.Mean.Value)/truth, 90)
			target.Show(b, "excess-in-other-%", 100*float64(other.Excess.Mean.Value)/truth)
		})
	}
}

// BenchmarkTargetSlowRoute counts the runs that name exactly the flows on the slow route of two.
func BenchmarkTargetSlowRoute(b *testing.B) {
	const runs, flags = 20, "--layers udp --flows 16 --count 3200 --rounds 4"
	n, slow := rig.TwoRoutes(b)
	found := func(delay time.Duration) (right float64) {
		rig.Must(b, slow.Set(inject.Delay{Fixed: delay}))
		for range runs {
			flows, wrong := n.Measure(flags).Series[0].Flows, false
			rig.Must(b, n.Prober.Do(func() error {
				for _, f := range flows {
					way := route.Flow{
						Protocol: unix.IPPROTO_UDP,
						Local: netip.AddrPortFrom(n.ProberAddress,
							f.Port), Peer: netip.AddrPortFrom(n.ReflectorAddress, f.FarPort),
					}
					wrong = wrong || f.Lossy || f.Slow != (delay > 0 && way.Interface() == rig.SecondRoute)
				}
				return nil
			}))
			if !wrong {
				right++
			}
		}
		return right
	}
	target.AtLeast(b, "100us-found-of-20", found(100*time.Microsecond), 19)
	target.AtLeast(b, "10us-found-of-20", found(10*time.Microsecond), 19)
	target.AtMost(b, "equal-claimed-of-20", runs-found(0), 1)
}

// BenchmarkFigureFlowsCost is what taking turns over 16 sockets adds to the median of one.
func BenchmarkFigureFlowsCost(b *testing.B) {
	n, _ := rig.Serving(b)
	var one, added []float64
	for range pairs {
		const flags = "--layers udp --stamps none --count 10000 --rounds 4"
		single, spread := p50(n.Measure(flags).Series[0].RTT), p50(n.Measure(flags, "--flows 16").Series[0].RTT)
		one, added = append(one, single), append(added, spread-single)
	}
	target.Show(b, "one-flow-ns", median(one))
	target.Show(b, "added-ns", median(added))
}
