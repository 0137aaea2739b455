package stage_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file runs the analysis on a model of two hosts on a veth pair, whose every stage is known. Their threads spin
// on CPUs 0 and 1, and a sample halts its CPU as in a virtual machine: for much longer than most stages take.

const us = time.Microsecond

// step is a stamp, or else work on a CPU, or else a wait.
type step struct {
	place record.Place
	cpu   int
	chain string
	takes time.Duration
	waits bool
	oneIn int // if set, only so many exchanges have the step
}

const (
	send      = "do_syscall_64;__x64_sys_sendto;"
	receive   = send + "udp_sendmsg;__dev_queue_xmit;handle_softirqs;net_rx_action;__netif_receive_skb_core;"
	fetch     = "do_syscall_64;__x64_sys_recvfrom;"
	emptyPoll = fetch + "fdget"
	hookTakes = 1 * us
)

var hosts = []record.Role{record.Prober, record.Reflector}

// crossing is one direction, with the steps that a test adds in the sender's queue and in the receiver's
// stack and wake-up.
func crossing(from int, d record.Direction, queue, stack, wakeUp []step) []step {
	to := 1 - from
	at := func(host int, p record.Point) step {
		return step{place: record.Place{Host: hosts[host], Direction: d, Point: p}}
	}
	work := func(cpu int, chain string, takes time.Duration) step {
		return step{cpu: cpu, chain: chain, takes: takes}
	}
	return slices.Concat([]step{
		at(from, record.UserSend), work(from, send+"udp_sendmsg", 2*us), work(from, send+"udp_sendmsg;ip_output", 1*us),
		at(from, record.QueueOut), work(from, send+"__dev_queue_xmit", us/2),
	}, queue, []step{
		at(from, record.DevOut), work(from, send+"__dev_queue_xmit;veth_xmit", 1*us),
		at(to, record.DevIn), work(from, receive+"rawlat_in [bpf]", hookTakes), work(from, receive+"ip_rcv", 1*us),
	}, stack, []step{at(to, record.SocketIn)}, wakeUp, []step{
		work(to, fetch+"udp_recvmsg;_copy_to_iter", 1*us), work(to, "", us/2), at(to, record.UserRecv),
		work(to, "", us/10),
	})
}

// machine is the model while it runs one batch.
type machine struct {
	random   *rand.Rand
	now      record.Stamp
	timers   []record.Timer
	next     []record.Stamp  // by timer
	resumes  [2]record.Stamp // by CPU, after its latest sample
	haltedIn [2]string
	facts    []record.Fact // of the reflector
	idleIn   string        // the chain of a CPU that has no work
	samples  []record.Sample
}

const haltTakes, timersPerCPU = record.Stamp(20 * us), 4

// due returns a CPU's first timer that has run out by now, or -1.
func (m *machine) due(cpu int) int {
	if m.next == nil {
		return -1
	}
	own := m.next[cpu*timersPerCPU:][:timersPerCPU]
	if first := slices.Min(own); first < m.now {
		return cpu*timersPerCPU + slices.Index(own, first)
	}
	return -1
}

// sample halts a CPU in a chain, or else goes on with a halt that is not over.
func (m *machine) sample(timer int, chain string) (took record.Stamp) {
	cpu, halted := m.timers[timer].CPU, m.next[timer]
	if halted < m.resumes[cpu] {
		halted, chain = m.resumes[cpu], m.haltedIn[cpu]
	}
	lead := record.Stamp(8*us) + record.Stamp(min(m.random.ExpFloat64()*2000, 10_000))
	m.samples = append(m.samples, record.Sample{At: halted + lead, Timer: timer, Call: stage.CallOf(chain)})
	took = lead + haltTakes/2
	m.resumes[cpu], m.haltedIn[cpu] = halted+took, chain
	m.next[timer] += record.Stamp(m.timers[timer].Period)
	return took
}

// run does a step that is no stamp. A CPU without work polls in vain, and in a wait without a chain it
// runs another task.
func (m *machine) run(s step) {
	for m.due(s.cpu) >= 0 || m.now < m.resumes[s.cpu] {
		if timer := m.due(s.cpu); timer >= 0 {
			m.sample(timer, m.idleIn)
		}
		m.now = max(m.now, m.resumes[s.cpu])
	}
	m.now += record.Stamp(float64(s.takes) * (0.8 + 0.4*m.random.Float64()))
	for timer := m.due(s.cpu); timer >= 0; timer = m.due(s.cpu) {
		if s.waits && s.chain == "" {
			m.next[timer] += record.Stamp(m.timers[timer].Period)
			continue
		}
		if took := m.sample(timer, s.chain); !s.waits {
			m.now += took
		}
	}
}

func (m *machine) batch(steps []step, count int, sampled bool) record.Batch {
	batch := record.Batch{Series: "udp/64", Sent: count, Sampled: sampled, Offset: time.Duration(m.now)}
	from := m.now
	m.samples, m.timers, m.next = nil, nil, nil
	for i := 0; sampled && i < 2*timersPerCPU; i++ {
		least := 4 * timersPerCPU * haltTakes
		period := least + record.Stamp(m.random.Int64N(int64(least/2)))
		m.timers = append(m.timers, record.Timer{CPU: i / timersPerCPU, Period: time.Duration(period)})
		m.next = append(m.next, m.now+period)
	}
	for row := range count {
		for _, s := range steps {
			if s.place.Host == "" {
				if s.oneIn == 0 || m.random.IntN(s.oneIn) == 0 {
					m.run(s)
				}
				continue
			}
			if row == 0 {
				batch.Columns = append(batch.Columns,
					record.Column{Place: s.place, Stamps: make([]record.Stamp, count)})
			}
			batch.Columns.At(s.place.Host, s.place.Direction, s.place.Point)[row] = m.now
			if row == 0 && s.place.Point == record.DevIn {
				batch.Hooks = append(batch.Hooks, record.Hook{Place: s.place, After: record.Cost{Timed: hookTakes}})
			}
		}
	}
	slices.SortFunc(m.samples, func(a, b record.Sample) int { return cmp.Compare(a.At, b.At) })
	batch.Samples = map[record.Role]*record.Samples{}
	for own, host := range hosts {
		batch.Placement.Add(host, record.Placement{CPUs: []int{1 - own}})
		for i := range m.samples {
			m.samples[i].Pair = map[bool]int{true: 0, false: record.NoPair}[m.samples[i].Timer/timersPerCPU == own]
		}
		coded := &record.Samples{From: from, Until: m.now, Cost: time.Duration(haltTakes), Timers: m.timers}
		if coded.Set(m.samples); sampled {
			batch.Samples[host] = coded
		}
	}
	m.now += record.Stamp(time.Millisecond)
	return batch
}

// measure runs the model, with further steps in the request.
func measure(t *testing.T, seed uint64, count int, queue, stack, wakeUp []step) *analysis.Series {
	t.Helper()
	return measureOn(t, &machine{random: rand.New(rand.NewPCG(seed, 0)), idleIn: emptyPoll}, count, queue, stack, wakeUp)
}

func measureOn(t *testing.T, m *machine, count int, queue, stack, wakeUp []step) *analysis.Series {
	t.Helper()
	const rounds = 8
	steps := slices.Concat(crossing(0, record.Request, queue, stack, wakeUp), crossing(1, record.Reply, nil, nil, nil))
	m.now = 1e9
	ends := synth.Hosts()
	ends[0].BootID, ends[1].BootID, ends[1].Facts = "one", "one", m.facts
	series := synth.Layer("udp", 64).Series
	if slices.ContainsFunc(wakeUp, func(s step) bool { return s.waits && s.oneIn == 0 }) {
		series.Conditions.Wait = record.Block
	}
	summary, err := analysis.SummarizeRun(func(handle func(record.Entry) error) error {
		err := handle(record.Entry{Header: &record.Header{
			Kind: record.KindRun, Hosts: ends, Series: []record.Series{series},
			Plan: record.Plan{Rounds: rounds, Stamps: record.SourceEBPF, Stages: true},
		}})
		for index := range rounds {
			batches := []record.Batch{m.batch(steps, count/rounds, false), m.batch(steps, count/rounds, true)}
			err = cmp.Or(err,
				handle(record.Entry{Round: &record.Round{Index: index, Instrumented: true, Batches: batches}}))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	s := summary.Series[0]
	for _, segment := range s.Segments {
		var sum analysis.Nanos
		for _, st := range s.Stages {
			if st.Segment == segment.Name {
				sum += st.Mean.Value
			}
		}
		if want := segment.Stats.Mean.Value; segment.Host != "" && !(math.Abs(float64(sum-want)) < 0.01) {
			t.Errorf("the stages of %s add up to %.2f, and it takes %.2f", segment.Name, sum, want)
		}
	}
	return s
}

type truths map[stage.Name]time.Duration

// plain is each host's stages where nothing is added.
func plain(more truths) truths {
	all := truths{stage.UDP: 2 * us, stage.IP: 2 * us, stage.Device: us / 2, stage.Copy: 1 * us, stage.Program: us / 2}
	for name, takes := range more {
		all[name] += takes
	}
	return all
}

func checkStages(t *testing.T, s *analysis.Series, host record.Role, want truths) {
	t.Helper()
	if host == record.Reflector {
		want[stage.Program] += us / 10 // its turnaround
	}
	for _, name := range stage.Order {
		got, truth := s.Of(host, name).Mean, float64(want[name])
		if tolerance := max(200, 0.05*truth, 2*got.Reach()); !(math.Abs(float64(got.Value)-truth) <= tolerance) {
			t.Errorf("the %s's %s is %.0f ns (%.0f to %.0f), want %.0f", host, name, got.Value, got.Low, got.High,
				truth)
		}
	}
}

func TestFindsEveryStage(t *testing.T) {
	firewall := []step{{chain: receive + "ip_local_deliver;nf_hook_slow;nft_do_chain", takes: 3 * us}}
	s := measure(t, 1, 40_000, nil, firewall, nil)
	checkStages(t, s, record.Prober, plain(nil))
	checkStages(t, s, record.Reflector, plain(truths{stage.Netfilter: 3 * us}))
	if p99 := s.StampedRTT.P99.Value; p99 > 1.1*s.StampedRTT.P50.Value || s.Sampled != 40_000 {
		t.Errorf("the sampler's halts are in the breakdown: its p99 is %.0f, and %d exchanges are set aside", p99,
			s.Sampled)
	}
}

func TestWaitsAreStages(t *testing.T) {
	shaper := []step{{waits: true, chain: emptyPoll, takes: 40 * us}}
	asleep := []step{{waits: true, cpu: 1, takes: 30 * us}}
	s := measure(t, 2, 40_000, shaper, nil, asleep)
	checkStages(t, s, record.Prober, plain(truths{stage.Waiting: 40 * us}))
	checkStages(t, s, record.Reflector, plain(truths{stage.Scheduler: 30 * us}))
}

// A run this short has too few samples to prove that any are missing. A thread that sleeps needs no proof.
func TestAShortWakeUpIsNotSharedAmongOtherStages(t *testing.T) {
	const runs = 8
	var scheduler, copying analysis.Nanos
	for seed := range uint64(runs) {
		s := measure(t, seed, 1600, nil, nil, []step{{waits: true, cpu: 1, takes: 2 * us}})
		scheduler += s.Of(record.Reflector, stage.Scheduler).Mean.Value / runs
		copying += s.Of(record.Reflector, stage.Copy).Mean.Value / runs
	}
	if math.Abs(float64(scheduler)-2000) > 400 || math.Abs(float64(copying)-1000) > 300 {
		t.Errorf("2 us of waking and 1 us of copying read as %.0f and %.0f ns", scheduler, copying)
	}
}

// Each CPU here is still in its latest send while the other one answers.
func TestASendThatLingersIsInNoLaterSegment(t *testing.T) {
	m := &machine{random: rand.New(rand.NewPCG(4, 0)), idleIn: receive + "br_handle_frame"}
	s := measureOn(t, m, 20_000, nil, nil, nil)
	for _, st := range s.Stages {
		if st.Name == stage.Bridge && st.Mean.Value > 100 {
			t.Errorf("%s holds %.0f ns of the other CPU's work", st.Segment, st.Mean.Value)
		}
	}
}

// The kernel walks past filters of another protocol without calling any, in the function that leads to rawlat's too.
func TestAWalkPastFiltersIsTC(t *testing.T) {
	m := &machine{random: rand.New(rand.NewPCG(5, 0)), idleIn: emptyPoll}
	m.facts = []record.Fact{{Name: record.TCPrograms, Value: "u32 filter into eth0 (about 300)"}}
	s := measureOn(t, m, 20_000, nil, []step{{chain: receive + "tc_run;tcf_classify", takes: 2 * us}}, nil)
	checkStages(t, s, record.Reflector, plain(truths{stage.TC: 2 * us}))
}

// Rare stalls make half of the mean here. They must go to their causes, and leave the other stages alone.
func TestStallsGoToTheirCauses(t *testing.T) {
	slowHook := []step{{chain: receive + "hold [bpf]", takes: 500 * us, oneIn: 100}}
	preempted := []step{{waits: true, cpu: 1, takes: 4000 * us, oneIn: 400}}
	s := measure(t, 3, 40_000, nil, slowHook, preempted)
	checkStages(t, s, record.Reflector, plain(truths{stage.TC: 5 * us, stage.Scheduler: 10 * us}))
}

func TestIntervalsCover(t *testing.T) {
	const runs = 40
	covered, all := 0, 0
	for seed := range uint64(runs) {
		s := measure(t, 100+seed, 2400, nil, nil, nil)
		for name, truth := range plain(nil) {
			got := s.Of(record.Prober, name).Mean
			if all++; got.Low <= analysis.Nanos(truth) && analysis.Nanos(truth) <= got.High {
				covered++
			}
			if got.Reach() > 600 {
				t.Fatalf("%s is known only to %.0f ns", name, got.Reach())
			}
		}
	}
	if covered < all*9/10 {
		t.Errorf("%d of %d intervals hold the true value", covered, all)
	}
}
