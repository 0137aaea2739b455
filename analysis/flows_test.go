package analysis_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat/record"
)

// flowsOf makes a run of 16 flows that take shuffled turns. takes returns 0 for an exchange that is lost.
func flowsOf(t *testing.T, seed uint64, each int, takes func(random *rand.Rand, flow int, progress float64) time.Duration) *analysis.Series {
	t.Helper()
	const flows, rounds = 16, 10
	random := rand.New(rand.NewPCG(seed, 1))
	summary, err := analysis.SummarizeRun(func(handle func(record.Entry) error) error {
		err := handle(record.Entry{Header: &record.Header{Kind: record.KindRun, Series: []record.Series{{ID: "udp", Layer: record.UDP}}}})
		for round := 0; round < rounds && err == nil; round++ {
			batch := record.Batch{Series: "udp", Sent: each / rounds * flows, Flows: &record.Flows{}}
			for flow := range flows {
				batch.Flows.Ports = append(batch.Flows.Ports, uint16(40000+flow))
			}
			var sent, received []record.Stamp
			for range each / rounds {
				for _, flow := range random.Perm(flows) {
					rtt := takes(random, flow, (float64(round)+float64(len(sent))/float64(batch.Sent))/rounds)
					sent, received = append(sent, 1), append(received, record.Stamp(rtt+min(rtt, 1)))
					batch.Flows.Turns = append(batch.Flows.Turns, byte(flow))
				}
			}
			batch.Columns = record.Columns{
				{Place: record.Place{Host: record.Prober, Direction: record.Request, Point: record.UserSend}, Stamps: sent},
				{Place: record.Place{Host: record.Prober, Direction: record.Reply, Point: record.UserRecv}, Stamps: received},
			}
			err = handle(record.Entry{Round: &record.Round{Index: round, Batches: []record.Batch{batch}}})
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return summary.Series[0]
}

func noisy(random *rand.Rand, micros float64) time.Duration {
	return time.Duration(1e3 * micros * (1 + 0.3*random.ExpFloat64()))
}

func TestEqualFlowsAreOneGroup(t *testing.T) {
	for name, takes := range map[string]func(*rand.Rand, int, float64) time.Duration{
		"drift": func(r *rand.Rand, _ int, at float64) time.Duration { return noisy(r, 10+200*at) },
		"a busy half": func(r *rand.Rand, _ int, at float64) time.Duration {
			return noisy(r, map[bool]float64{false: 10, true: 500}[at > 0.25 && at < 0.75])
		},
		"two humps":   func(r *rand.Rand, _ int, _ float64) time.Duration { return noisy(r, 10+100*float64(r.IntN(2))) },
		"random loss": func(r *rand.Rand, _ int, _ float64) time.Duration { return noisy(r, 10*float64(min(r.IntN(20), 1))) },
		"an outage": func(r *rand.Rand, _ int, at float64) time.Duration {
			return noisy(r, map[bool]float64{false: 10}[at > 0.3 && at < 0.37])
		},
	} {
		for seed := range uint64(20) {
			if s := flowsOf(t, seed, 30+int(seed)*10, takes); len(s.FlowGroups) != 1 {
				t.Errorf("%s, seed %d: %+v", name, seed, s.FlowGroups)
			}
		}
	}
}

func TestASlowRouteShowsBetweenBusyHosts(t *testing.T) {
	s := flowsOf(t, 1, 50, func(r *rand.Rand, flow int, _ float64) time.Duration {
		return noisy(r, 10+100*float64(flow%2)) + time.Duration(min(r.IntN(3), 1))*time.Duration(2e6*r.ExpFloat64())
	})
	for flow, f := range s.Flows {
		if f.Slow != (flow%2 == 1) {
			t.Errorf("flow %d: slow %v", flow, f.Slow)
		}
	}
}

func TestUnequalFlowsAreGrouped(t *testing.T) {
	s := flowsOf(t, 1, 500, func(r *rand.Rand, flow int, at float64) time.Duration {
		switch {
		case flow == 0, flow == 1 && r.IntN(10) == 0:
			return 0
		case flow == 15:
			return noisy(r, 300)
		case flow >= 10:
			return noisy(r, 40+10*at)
		}
		return noisy(r, 10+10*at)
	})
	for flow, f := range s.Flows {
		if f.Slow != (flow >= 10) || f.Lossy != (flow <= 1) {
			t.Errorf("flow %d: slow %v, lossy %v", flow, f.Slow, f.Lossy)
		}
	}
	if len(s.FlowGroups) != 5 || len(s.FlowGroups[0].Ports) != 8 {
		t.Errorf("want the sound, the lossy, the slow, the slowest and the dead: %+v", s.FlowGroups)
	}
}
