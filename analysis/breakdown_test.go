package analysis_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

type fataler interface {
	Helper()
	Fatal(...any)
}

func summarize(t fataler, run synth.Run) *analysis.Summary {
	t.Helper()
	summary, err := analysis.Summarize(run.Reader())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := json.Marshal(summary); err != nil {
		t.Fatal(err)
	}
	return summary
}

// exact is a small run in which every exchange takes the path's own times.
func exact(series synth.Series, path []synth.Leg) synth.Run {
	series.Path, series.Vary = path, synth.Exact
	return synth.Run{Series: []synth.Series{series}, Rounds: 6, PerRound: 20}
}

var udp = synth.Layer(record.UDP, 64)

func leg(host record.Role, direction record.Direction, point record.Point, takes time.Duration) synth.Leg {
	return synth.Leg{To: record.Place{Host: host, Direction: direction, Point: point}, Takes: takes}
}

func hide(path []synth.Leg, host record.Role, points ...record.Point) []synth.Leg {
	path = slices.Clone(path)
	for i, leg := range path {
		path[i].Hidden = leg.Hidden || leg.To.Host == host && (points == nil || slices.Contains(points, leg.To.Point))
	}
	return path
}

// verbsPath takes 2,100 ns, of which 100 in posts, 60 in polls and 40 in the turnaround.
func verbsPath() []synth.Leg {
	const p, r, request, reply = record.Prober, record.Reflector, record.Request, record.Reply
	return []synth.Leg{
		leg(p, request, record.UserSend, 0), leg(p, request, record.SendDone, 50), leg(p, request, record.NICOut, 300),
		leg(r, request, record.NICIn, 250), leg(r, request, record.PollStart, 400), leg(r, request, record.UserRecv, 30),
		leg(r, reply, record.UserSend, 40), leg(r, reply, record.SendDone, 50), leg(r, reply, record.NICOut, 300),
		leg(p, reply, record.NICIn, 250), leg(p, reply, record.PollStart, 400), leg(p, reply, record.UserRecv, 30),
	}
}

func with(series synth.Series, edit func(*record.Series)) synth.Series {
	edit(&series.Series)
	return series
}

var (
	softVerbs = synth.Layer(record.Verbs, 64)
	bypass    = with(softVerbs, func(s *record.Series) { s.Bypass = true })
	oneSided  = with(bypass, func(s *record.Series) { s.Answerer = record.ByAdapter })
	handshake = with(synth.Layer(record.Handshake, 0), func(s *record.Series) { s.Answerer = record.ByKernel })
)

func TestSegmentsOfEachStampSource(t *testing.T) {
	ebpf := synth.Without(synth.Software(), record.DevOut)
	// On a real link connect() returns before the SYN-ACK comes.
	connected := slices.Insert(slices.Clone(ebpf), 2, leg(record.Prober, record.Request, record.SendDone, 0))
	noNIC := synth.Without(verbsPath(), record.NICIn, record.NICOut)
	for name, test := range map[string]struct {
		run  synth.Run
		want string
	}{
		"ebpf, where queue_out stands in for dev_out": {exact(udp, ebpf),
			"prober send stack: stack 1.25µs; network: network 4.4µs; reflector receive stack: stack 800ns; reflector wake-up: userspace 700ns; " +
				"reflector turnaround: userspace 100ns; reflector send stack: stack 1.25µs; prober receive stack: stack 800ns; prober wake-up: userspace 700ns"},
		"socket stamps": {exact(udp, synth.Without(synth.Software(), record.QueueOut, record.SocketIn)),
			"prober send stack: stack 1.45µs; network: network 4µs; reflector receive stack + wake-up: unattributed 1.5µs; " +
				"reflector turnaround: userspace 100ns; reflector send stack: stack 1.45µs; prober receive stack + wake-up: unattributed 1.5µs"},
		"hardware stamps": {exact(udp, hide(synth.Without(synth.Full(), record.QueueOut, record.SocketIn), record.Observer)),
			"prober send stack: stack 1.45µs; prober driver + NIC: network 700ns; wire + switch: network 2.6µs; reflector driver + NIC: network 700ns; " +
				"reflector receive stack + wake-up: unattributed 1.5µs; reflector turnaround: userspace 100ns; reflector send stack: stack 1.45µs; " +
				"prober receive stack + wake-up: unattributed 1.5µs"},
		"an observer, under load": {exact(udp, synth.Without(synth.Observed(), record.SocketIn)),
			"prober send stack: stack 1.25µs; prober queue: stack 200ns; links prober-switch: network 1µs; switch request: network 900ns; " +
				"switch request queue: network 100ns; links switch-reflector: network 1µs; reflector receive stack + wake-up: unattributed 1.5µs; " +
				"reflector turnaround: userspace 100ns; reflector send stack: stack 1.25µs; reflector queue: stack 200ns; switch reply: network 900ns; " +
				"switch reply queue: network 100ns; prober receive stack + wake-up: unattributed 1.5µs"},
		"a handshake": {exact(handshake, hide(connected, record.Reflector, record.SocketIn, record.UserRecv, record.UserSend)),
			"prober send stack: stack 1.25µs; network: network 4.4µs; reflector kernel answer: stack 2.85µs; " +
				"prober receive stack: stack 800ns; prober last ACK: unattributed 0s; prober wake-up: userspace 700ns"},
		"a foreign peer": {exact(handshake, hide(connected, record.Reflector)),
			"prober send stack: stack 1.25µs; network + far host: unattributed 7.25µs; prober receive stack: stack 800ns; " +
				"prober last ACK: unattributed 0s; prober wake-up: userspace 700ns"},
		"a polled adapter": {exact(bypass, noNIC),
			"prober post: userspace 50ns; NIC + network: network 1.9µs; reflector poll: userspace 30ns; reflector turnaround: userspace 40ns; " +
				"reflector post: userspace 50ns; prober poll: userspace 30ns"},
		"a software RDMA device": {exact(softVerbs, noNIC),
			"prober post: userspace 50ns; NIC + network: unattributed 1.9µs; reflector poll: userspace 30ns; reflector turnaround: userspace 40ns; " +
				"reflector post: userspace 50ns; prober poll: userspace 30ns"},
		"a one-sided operation with completion stamps": {exact(oneSided, hide(verbsPath(), record.Reflector)),
			"prober post: userspace 50ns; prober post to NIC + NIC to poll: network 700ns; wire + switch + far NIC: network 1.32µs; prober poll: userspace 30ns"},
		"user stamps alone": {exact(udp, synth.Without(ebpf, record.QueueOut, record.DevIn, record.SocketIn)), ""},
	} {
		t.Run(name, func(t *testing.T) {
			series := summarize(t, test.run).Series[0]
			var got []string
			for _, s := range series.Segments {
				got = append(got, s.Name+": "+string(s.Component)+" "+s.Stats.P50.Value.Duration().String())
			}
			if strings.Join(got, "; ") != test.want {
				t.Errorf("got  %s\nwant %s", strings.Join(got, "; "), test.want)
			}
			if split := test.want != ""; (series.StampedShare == 1) != split || (series.Components != analysis.Components{}) != split {
				t.Errorf("stamped share %v with components %+v", series.StampedShare, series.Components)
			}
		})
	}
}

// anyRun draws a series whose legs take any time and whose inner points are stamped or not.
func anyRun(t *rapid.T) synth.Run {
	series := rapid.SampledFrom([]synth.Series{udp, handshake, bypass, softVerbs, oneSided}).Draw(t, "series")
	series.Path = synth.Full()
	if series.Layer == record.Verbs && rapid.Bool().Draw(t, "polled") {
		series.Path = verbsPath()
	}
	for i := 1; i < len(series.Path)-1; i++ {
		series.Path[i].Hidden = rapid.IntRange(0, 2).Draw(t, "hidden") == 2
		series.Path[i].Takes = time.Duration(rapid.IntRange(0, 1e6).Draw(t, "takes"))
	}
	if rapid.Bool().Draw(t, "open loop") {
		series.Path[0].Takes = 500
		series.Path = append([]synth.Leg{leg(record.Prober, record.Request, record.Due, 0)}, series.Path...)
	}
	return synth.Run{Series: []synth.Series{series}, Rounds: 2, PerRound: 30, Seed: rapid.Uint64().Draw(t, "seed")}
}

func TestSegmentsAddUpWhicheverPointsAreMissing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		run := anyRun(t)
		run.Edit = func(round *record.Round) {
			segments, exchanges := breakdown.Split(&run.Series[0].Series, &round.Batches[0], nil)
			names := map[string]bool{}
			for _, segment := range segments {
				if names[segment.Name] {
					t.Fatalf("two segments are called %q: %v", segment.Name, segments)
				}
				names[segment.Name] = true
			}
			for exchange := range exchanges {
				var sum time.Duration
				for _, segment := range exchange.Segments {
					sum += segment
				}
				if len(segments) > 0 && (sum != exchange.RTT || exchange.Outcome != breakdown.Stamped) {
					t.Fatalf("%+v adds up to %v", exchange, sum)
				}
			}
		}
		s := summarize(t, run).Series[0]
		if s.Segments == nil {
			return
		}
		var means, steps analysis.Nanos
		for _, c := range []analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace, analysis.Unattributed} {
			if steps += s.Typical.In(c); s.Components.Of(c) != nil {
				means += s.Components.Of(c).Mean.Value
			}
		}
		if math.Abs(float64(means-s.InstrumentedRTT.Mean.Value)) > 1e-3 || math.Abs(float64(steps/s.RTT.P50.Value-1)) > 0.04 {
			t.Fatalf("components add up to %v and the journey to %v, of %+v", means, steps, s.RTT)
		}
	})
}

func TestClocksThatDifferByDaysChangeNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		run := anyRun(t)
		together, _ := json.Marshal(summarize(t, run))
		run.Ahead = map[record.Role]time.Duration{record.Reflector: 24 * time.Hour, record.Observer: 400 * 24 * time.Hour}
		if apart, _ := json.Marshal(summarize(t, run)); string(apart) != string(together) {
			t.Fatalf("together: %s\napart: %s", together, apart)
		}
	})
}

// Whichever points are missing, a delay may become unattributed but never goes to a wrong component.
func TestADelayIsNeverChargedToAnotherComponent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := synth.Full()
		for i := 1; i < len(path)-1; i++ {
			path[i].Hidden = rapid.Bool().Draw(t, "hidden")
		}
		i := rapid.IntRange(1, len(path)-1).Draw(t, "leg")
		own := analysis.Network
		switch to := path[i].To; {
		case to.Host == record.Observer:
		case to.Point == record.DevOut:
			t.Skip("the queue is in network where queue_out stands in for dev_out")
		case to.Point == record.QueueOut, to.Point == record.SocketIn:
			own = analysis.Stack
		case to.Point == record.UserRecv, to.Point == record.UserSend:
			own = analysis.Userspace
		}
		before := summarize(t, exact(udp, path)).Series[0]
		path[i].Takes += 20 * time.Microsecond
		after := summarize(t, exact(udp, path)).Series[0]
		for _, c := range []analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace} {
			if moved := after.Components.Of(c).At(analysis.Mean).Value - before.Components.Of(c).At(analysis.Mean).Value; c != own && moved > 0 {
				t.Fatalf("a delay before %v moved %s by %v", path[i].To, c, moved)
			}
		}
	})
}

func TestTheTailNamesItsSegment(t *testing.T) {
	series := udp
	series.Path = synth.Observed()
	series.Vary = func(random *rand.Rand, _ int, leg synth.Leg) time.Duration {
		if leg.To == (record.Place{Host: record.Observer, Direction: record.Reply, Point: record.DevOut}) && random.IntN(30) == 0 {
			return leg.Takes + 50*time.Microsecond
		}
		return leg.Takes
	}
	s := summarize(t, synth.Run{Series: []synth.Series{series}, Rounds: 6}).Series[0]
	moved := map[string]time.Duration{}
	for i, step := range s.Tail.Steps {
		if d := (step.Mean - s.Typical.Steps[i].Mean).Duration(); d != 0 {
			moved[step.Name] = d
		}
	}
	if want := map[string]time.Duration{"switch reply queue": 50 * time.Microsecond}; !reflect.DeepEqual(moved, want) {
		t.Errorf("the tail comes from %v, want %v", moved, want)
	}
	if !near(s.Switch.P50.Value, 2000, 2) || s.Typical.InSwitch().Duration() != 2000 {
		t.Errorf("switch %+v, in the journey %v", s.Switch, s.Typical.InSwitch())
	}
}

func TestAHandshakesLastACKIsNeitherStackNorNetwork(t *testing.T) {
	path := hide(synth.Without(synth.Software(), record.DevOut), record.Reflector, record.SocketIn, record.UserRecv, record.UserSend)
	path = slices.Insert(path, len(path)-1, leg(record.Prober, record.Request, record.SendDone, 5000))
	s := summarize(t, exact(handshake, path)).Series[0]
	if s.Components.Userspace.P50.Value != 700 || s.Segments.Named("prober receive stack").P50.Value != 800 || !near(s.Components.Unattributed.P50.Value, 5000, 5) {
		t.Errorf("userspace %v, stack %v, unattributed %v", s.Components.Userspace, s.Components.Stack, s.Components.Unattributed)
	}
	if got := s.Spans.Named("SYN to SYN-ACK").At(analysis.P50).Value; got != 7250 {
		t.Errorf("SYN to SYN-ACK took %v", got)
	}
}

func TestPostAndPollLeaveThePathToKernelStamps(t *testing.T) {
	// As on rxe, the post returns only after the request has reached the far host.
	path := synth.Without(synth.Software(), record.DevOut, record.SocketIn)
	path = slices.Insert(path, 9, leg(record.Prober, record.Request, record.SendDone, 0))
	s := summarize(t, exact(softVerbs, path)).Series[0]
	if s.StampedShare != 1 || s.Segments.Named("prober post") != nil || s.Spans.Named("prober post").At(analysis.P50).Value != 3450 {
		t.Errorf("share %v, segments %v, spans %v", s.StampedShare, s.Segments, s.Spans)
	}
}
