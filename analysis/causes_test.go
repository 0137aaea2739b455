package analysis_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

const stallLength = 300 * time.Microsecond

// scene is a run in which one exchange in 150 stalls on its way to a place, while a host records events.
type scene struct {
	before record.Place
	length time.Duration // stallLength by default
	host   record.Role
	// events returns those of one stall, given when it began and ended on the host's clock.
	events func(from, to record.Stamp) []record.Event
	path   []synth.Leg
	edit   func(batch *record.Batch, stalled time.Duration)
}

func (s scene) run() synth.Run {
	const ahead = 977 * time.Second
	if s.length == 0 {
		s.length = stallLength
	}
	series := synth.Layer(record.UDP, 64)
	if series.Path = s.path; s.path == nil {
		series.Path = synth.Software()
	}
	var now time.Duration
	var stalls []record.Stamp
	series.Vary = func(random *rand.Rand, _ int, leg synth.Leg) time.Duration {
		takes := leg.Takes + time.Duration(random.IntN(20))
		if leg.To == s.before && random.IntN(150) == 0 {
			stalls, takes = append(stalls, record.Stamp(now+time.Hour+50)), takes+s.length
		}
		now += takes
		return takes
	}
	return synth.Run{
		Header: record.Header{Plan: record.Plan{Explain: true}}, Series: []synth.Series{series}, Rounds: 8, PerRound: 2000,
		Ahead: map[record.Role]time.Duration{record.Reflector: ahead},
		Edit: func(round *record.Round) {
			var events []record.Event
			for _, from := range stalls {
				if s.host == record.Reflector {
					from += record.Stamp(ahead)
				}
				if s.events != nil {
					events = append(events, s.events(from, from+record.Stamp(s.length))...)
				}
			}
			if batch := &round.Batches[0]; round.Instrumented {
				batch.Activity = map[record.Role]*record.Activity{s.host: {Traced: s.events != nil}}
				if batch.Activity[s.host].SetEvents(events); s.edit != nil {
					s.edit(batch, time.Duration(len(stalls))*s.length)
				}
			}
			stalls = nil
		},
	}
}

func causesOf(t rapid.TB, run synth.Run) *analysis.Series {
	t.Helper()
	summary, err := analysis.Summarize(run.Reader())
	if err != nil {
		t.Fatal(err)
	}
	return summary.Series[0]
}

func throughout(e record.Event) func(from, to record.Stamp) []record.Event {
	return func(from, to record.Stamp) []record.Event {
		e.Start, e.End = from, to
		return []record.Event{e}
	}
}

func TestAStallGoesToWhatCouldHaveCausedIt(t *testing.T) {
	const prober, reflector = record.Prober, record.Reflector
	request := func(p record.Point) record.Place {
		return record.Place{Host: reflector, Direction: record.Request, Point: p}
	}
	wakeUp, stack, network := request(record.UserRecv), request(record.SocketIn), request(record.DevIn)
	hog := throughout(record.Event{Kind: record.EventTask, Name: "hog"})
	brief := func(kind record.EventKind, name string, receiving bool) func(from, _ record.Stamp) []record.Event {
		return func(from, _ record.Stamp) []record.Event {
			e := record.Event{Kind: kind, Name: name, Start: from + 5000, End: from + 10_000, Receiving: receiving}
			if receiving {
				e.Pair = -1
			}
			return []record.Event{e}
		}
	}
	steal := func(stolen time.Duration) func(from, to record.Stamp) []record.Event {
		return func(from, to record.Stamp) []record.Event {
			return []record.Event{{Kind: record.EventSteal, Start: from - 9000, End: to + 9000, Stolen: stolen}}
		}
	}
	counters := func(share, throttled float64) func(*record.Batch, time.Duration) {
		return func(batch *record.Batch, stalled time.Duration) {
			batch.CPU = map[record.Role]record.Scheduled{reflector: {Wall: batch.Elapsed, RunQueue: time.Duration(share * float64(stalled))}}
			batch.Activity[reflector].Throttled = time.Duration(throttled * float64(stalled))
		}
	}
	userOnly := synth.Without(synth.Software(), record.QueueOut, record.DevOut, record.DevIn, record.SocketIn)
	blame := func(c cause.Cause, host record.Role, name string) cause.Culprit {
		return cause.Culprit{Cause: c, Host: host, Name: name}
	}
	nothing, offHost := blame(cause.Unexplained, reflector, ""), blame(cause.OffHost, "", "")
	for name, c := range map[string]struct {
		scene
		want cause.Culprit
	}{
		"a task":     {scene{before: wakeUp, host: reflector, events: hog}, blame(cause.Task, reflector, "hog")},
		"a throttle": {scene{before: wakeUp, host: reflector, events: throughout(record.Event{Kind: record.EventThrottled})}, blame(cause.Throttled, reflector, "")},
		"a stop":     {scene{before: wakeUp, host: reflector, events: throughout(record.Event{Kind: record.EventStopped})}, blame(cause.Stopped, reflector, "")},

		"a task on the host that only waits": {scene{before: wakeUp, host: prober, events: hog}, nothing},
		"a task while the network is slow":   {scene{before: network, host: prober, events: hog}, offHost},
		"a task while the kernel is slow":    {scene{before: stack, host: reflector, events: hog}, nothing},
		"a task of another pair":             {scene{before: wakeUp, host: reflector, events: throughout(record.Event{Kind: record.EventTask, Pair: 1})}, nothing},
		"a task whose end was missed": {scene{before: wakeUp, host: reflector, events: func(from, to record.Stamp) []record.Event {
			return []record.Event{{Kind: record.EventTask, Name: "hog", Start: from - 12_000, End: to, EndedLate: true}}
		}}, nothing},
		"a task whose end was seen late": {scene{before: wakeUp, host: reflector, events: func(from, to record.Stamp) []record.Event {
			return []record.Event{{Kind: record.EventTask, Name: "hog", Start: from, End: to + 5000, EndedLate: true}}
		}}, blame(cause.Task, reflector, "hog")},
		"a task that the thread's stamps contradict": {scene{before: wakeUp, host: reflector, events: func(from, to record.Stamp) []record.Event {
			return []record.Event{{Kind: record.EventTask, Name: "hog", Start: from, End: to + 5000}}
		}}, nothing},

		"a timer, with its way in and out": {scene{before: wakeUp, length: 24 * time.Microsecond, host: reflector, events: brief(record.EventTimer, "", false)}, blame(cause.Timer, reflector, "")},
		"a timer in a long stall":          {scene{before: wakeUp, host: reflector, events: brief(record.EventTimer, "", false)}, nothing},
		"an interrupt of the receiving CPU": {
			scene{before: stack, length: 24 * time.Microsecond, host: reflector, events: brief(record.EventInterrupt, "nvme0q1", true)},
			blame(cause.Interrupt, reflector, "nvme0q1"),
		},
		"a foreign softirq": {scene{before: wakeUp, host: reflector, events: throughout(record.Event{Kind: record.EventSoftirq, Name: "NET_RX"})}, blame(cause.Softirq, reflector, "NET_RX")},
		"the softirq that brought the probe": {scene{before: wakeUp, host: reflector, events: func(from, to record.Stamp) []record.Event {
			return []record.Event{{Kind: record.EventSoftirq, Name: "NET_RX", Start: from - 2000, End: to}}
		}}, nothing},
		"a page fault":                    {scene{before: wakeUp, host: reflector, events: brief(record.EventPageFault, "", false)}, blame(cause.PageFault, reflector, "")},
		"steal":                           {scene{before: wakeUp, host: reflector, events: steal(stallLength)}, blame(cause.Steal, reflector, "")},
		"too little steal":                {scene{before: wakeUp, host: reflector, events: steal(stallLength / 5)}, nothing},
		"steal while the network is slow": {scene{before: network, host: prober, events: steal(stallLength)}, offHost},
		"a retransmission": {scene{before: network, host: prober, events: func(_, to record.Stamp) []record.Event {
			return []record.Event{{Kind: record.EventRetransmission, Start: to, End: to}}
		}}, blame(cause.Retransmission, prober, "")},

		"a task, without a breakdown":           {scene{before: wakeUp, host: reflector, events: hog, path: userOnly}, blame(cause.Task, reflector, "hog")},
		"no breakdown, and no event":            {scene{before: network, host: reflector, path: userOnly}, blame(cause.Unexplained, "", "")},
		"counters that match":                   {scene{before: wakeUp, host: reflector, edit: counters(1, 0)}, blame(cause.Task, reflector, "")},
		"counters that show a throttle":         {scene{before: wakeUp, host: reflector, edit: counters(1, 1)}, blame(cause.Throttled, reflector, "")},
		"counters that fall short of the delay": {scene{before: wakeUp, host: reflector, edit: counters(0.3, 0)}, nothing},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			series := causesOf(t, c.run())
			total, exchanges := 0.0, 0
			for _, c := range series.Causes {
				total, exchanges = total+c.Share, exchanges+c.Exchanges
			}
			if len(series.Causes) == 0 || series.Causes[0].Culprit() != c.want || series.Causes[0].Share < 0.9 {
				text, _ := json.Marshal(series.Causes)
				t.Errorf("the causes are %s, want %v", text, c.want)
			}
			if math.Abs(total-1) > 1e-9 || exchanges > series.RTT.Count/100 || exchanges < series.RTT.Count/200 {
				t.Errorf("the shares add up to %v, for %d of %d exchanges", total, exchanges, series.RTT.Count)
			}
		})
	}
}

func TestCausesHaveNullForWhatIsUnknown(t *testing.T) {
	run := scene{before: record.Place{Host: record.Reflector, Direction: record.Request, Point: record.DevIn}, host: record.Prober}.run()
	text, _ := json.Marshal(causesOf(t, run))
	for _, want := range []string{`"causes":[{"cause":"off-host","host":null,"name":null,"exchanges":`, `"periods":[]`, `"drops":[]`} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %s in %s", want, text)
		}
	}
}

func TestRepeatsPoolTheirCauses(t *testing.T) {
	var runs []*analysis.Summary
	for seed, name := range []string{"hog", "hog", "cron"} {
		run := scene{
			before: record.Place{Host: record.Reflector, Direction: record.Request, Point: record.UserRecv},
			host:   record.Reflector, events: throughout(record.Event{Kind: record.EventTask, Name: name}),
		}.run()
		run.Seed = uint64(seed + 1)
		summary, err := analysis.Summarize(run.Reader())
		if err != nil {
			t.Fatal(err)
		}
		runs = append(runs, summary)
	}
	causes, total := compare.Pool(runs).Series[0].Causes, 0.0
	for _, c := range causes {
		total += c.Share
	}
	if causes[0].Culprit().Name != "hog" || causes[1].Culprit().Name != "cron" || math.Abs(total-1) > 1e-9 {
		t.Errorf("the causes are %v", causes)
	}
}

func TestAnyEventsLeaveTheSharesWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		path := rapid.SampledFrom([][]synth.Leg{synth.Full(), synth.Software(), synth.Observed()}).Draw(t, "path")
		run := scene{
			before: rapid.SampledFrom(path[1:]).Draw(t, "leg").To, path: path,
			host: rapid.SampledFrom([]record.Role{record.Prober, record.Reflector, "nobody"}).Draw(t, "host"),
			events: func(from, _ record.Stamp) (events []record.Event) {
				for range 5 {
					start := from + record.Stamp(random.IntN(1e6)-5e5)
					events = append(events, record.Event{
						Kind: record.EventKind(random.IntN(13) - 1), Start: start, End: start + record.Stamp(random.Int64N(1<<random.IntN(50))),
						Pair: random.IntN(4) - 1, Woken: random.IntN(2) == 0, Receiving: random.IntN(2) == 0, Stolen: time.Duration(random.IntN(1e6)),
					})
				}
				return events
			},
			edit: func(batch *record.Batch, _ time.Duration) {
				batch.PairRows = []int{random.IntN(3000) - 500, random.IntN(3000)}
			},
		}.run()
		run.Rounds, run.PerRound = 1, 1500
		total := 0.0
		for _, c := range causesOf(t, run).Causes {
			total += c.Share
		}
		if math.Abs(total-1) > 1e-9 {
			t.Fatalf("the shares add up to %v", total)
		}
	})
}

// interrupted is a run whose exchanges stall at the times that next gives, each for about the length that it gives.
func interrupted(seed uint64, pause time.Duration, next ...func(*rand.Rand) (gap, length time.Duration)) synth.Run {
	series := synth.Layer(record.UDP, 64)
	var now time.Duration
	due := make([]time.Duration, len(next))
	series.Vary = func(random *rand.Rand, round int, leg synth.Leg) time.Duration {
		takes := synth.Jitter(random, round, leg)
		if leg.To == (record.Place{Host: record.Prober, Direction: record.Request, Point: record.UserSend}) && pause > 0 {
			takes = pause - now%pause
		}
		for i := range next {
			for due[i] <= now+takes {
				gap, length := next[i](random)
				takes, due[i] = max(takes, due[i]+length+leg.Takes-now), due[i]+gap
			}
		}
		now += takes
		return takes
	}
	return synth.Run{Series: []synth.Series{series}, Seed: seed, Rounds: 10, PerRound: 3000}
}

func every(period, length time.Duration, jitter float64) func(*rand.Rand) (time.Duration, time.Duration) {
	return func(random *rand.Rand) (time.Duration, time.Duration) {
		return time.Duration(float64(period) * (1 + jitter*(2*random.Float64()-1))), length
	}
}

// late delays all of a plant's turns but the first.
func late(by time.Duration, next func(*rand.Rand) (gap, length time.Duration)) func(*rand.Rand) (time.Duration, time.Duration) {
	return func(random *rand.Rand) (gap, length time.Duration) {
		gap, length = next(random)
		gap, by = gap+by, 0
		return gap, length
	}
}

func TestPeriodsAreFound(t *testing.T) {
	const us, ms = time.Microsecond, time.Millisecond
	for name, c := range map[string]struct {
		run  synth.Run
		want []time.Duration
	}{
		"a tick":               {interrupted(1, 0, every(ms, 30*us, 0)), []time.Duration{ms}},
		"two ticks alike":      {interrupted(2, 0, every(999_972, 30*us, 0), every(3300*us, 35*us, 0)), []time.Duration{ms, 3300 * us}},
		"a task beside a tick": {interrupted(3, 0, every(ms, 30*us, 0), every(20*ms, ms, 0)), []time.Duration{ms, 20 * ms}},
		"three that meet often": {
			interrupted(8, 0, late(700*us, every(4*ms, 150*us, 0)), every(5*ms, 150*us, 0), late(1500*us, every(20*ms/3, 150*us, 0))),
			[]time.Duration{4 * ms, 5 * ms, 20 * ms / 3},
		},
		"a task that sleeps":     {interrupted(4, 0, every(10*ms, 200*us, 0.015)), []time.Duration{10 * ms}},
		"beside a fixed pace":    {interrupted(5, 25*us, every(5003*us, 100*us, 0)), []time.Duration{5003 * us}},
		"nothing but the jitter": {interrupted(6, 0), nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			found := causesOf(t, c.run).Periods
			if !slices.EqualFunc(found, c.want, func(p cause.Period, want time.Duration) bool {
				return math.Abs(float64(p.Period)/float64(want)-1) < 0.01
			}) {
				t.Errorf("the periods are %v, want %v", found, c.want)
			}
		})
	}
}

func TestNoiseHasNoPeriod(t *testing.T) {
	t.Parallel()
	for seed := range uint64(24) {
		mean := time.Duration(100e3 * math.Pow(2, float64(seed%6)))
		pause := []time.Duration{0, 50 * time.Microsecond}[seed/6%2]
		noise := func(random *rand.Rand) (gap, length time.Duration) {
			gap = time.Duration(random.ExpFloat64() * float64(mean))
			if inBursts := seed >= 12; inBursts && random.IntN(10) == 0 {
				gap *= 30
			}
			return gap, time.Duration(5e3 + 20e3*random.ExpFloat64())
		}
		if found := causesOf(t, interrupted(seed, pause, noise)).Periods; len(found) > 0 {
			t.Errorf("seed %d gives the periods %v", seed, found)
		}
	}
}

func TestAPeriodExplainsOnlyWhatKeepsToIt(t *testing.T) {
	run := interrupted(7, 0, every(2*time.Millisecond, 100*time.Microsecond, 0), func(random *rand.Rand) (time.Duration, time.Duration) {
		return time.Duration(random.ExpFloat64() * 8e6), 100 * time.Microsecond
	})
	run.Header.Plan.Explain = true
	counts := map[cause.Cause]int{}
	for _, c := range causesOf(t, run).Causes {
		counts[c.Cause] += c.Exchanges
	}
	if periodic, noise := counts[cause.Periodic], counts[cause.Unexplained]; periodic < noise || noise < 10 {
		t.Errorf("the causes are %v", counts)
	}
}

// fallenBehind is an open loop that manages a quarter of its rate, while a timer takes 1% of the prober's time.
func fallenBehind(rounds int) synth.Run {
	series := synth.Layer(record.UDP, 64)
	series.Conditions.Rate = 400e3
	due := record.Stamp(time.Hour)
	run := synth.Run{Series: []synth.Series{series}, Rounds: rounds, PerRound: 20_000}
	run.Header.Plan.Explain = true
	run.Edit = func(round *record.Round) {
		batch := &round.Batches[0]
		sends := batch.Columns.At(record.Prober, record.Request, record.UserSend)
		dues := record.Column{Place: record.Place{Host: record.Prober, Direction: record.Request, Point: record.Due}}
		var events []record.Event
		for row, sent := range sends {
			dues.Stamps, due = append(dues.Stamps, min(due, sent)), due+2500
			if row%10 == 0 {
				events = append(events, record.Event{Kind: record.EventSoftirq, Name: "TIMER", Start: sent - 1100, End: sent - 100})
			}
		}
		batch.Columns = append(batch.Columns, dues)
		batch.Activity = map[record.Role]*record.Activity{record.Prober: {Traced: true}}
		batch.Activity[record.Prober].SetEvents(events)
	}
	return run
}

func TestABacklogIsNotBlamedOnASmallEventInIt(t *testing.T) {
	causes := summarize(t, fallenBehind(4)).Series[0].Causes
	if len(causes) != 1 || causes[0].Cause != cause.Unexplained {
		t.Errorf("%+v", causes)
	}
}
