package record

import (
	"bytes"
	"fmt"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestSamplesComeBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		calls := []*Call{nil}
		for range rapid.IntRange(0, MaxCallDepth).Draw(t, "calls") {
			name := rapid.SampledFrom([]string{"ip_rcv", "nft_do_chain [nf_tables]", "a; b 1"}).Draw(t, "function")
			calls = append(calls, &Call{name, rapid.SampledFrom(calls).Draw(t, "caller")})
		}
		coded := Samples{From: 1 << 50, Timers: []Timer{{0, 1}, {7, 1}}}
		var samples []Sample
		for at := coded.From; rapid.IntRange(0, 20).Draw(t, "more") > 0; {
			at += Stamp(rapid.IntRange(0, 1e9).Draw(t, "step"))
			samples = append(samples, Sample{
				at, rapid.IntRange(0, 1).Draw(t, "timer"), rapid.IntRange(NoPair, 3).Draw(t, "pair"),
				rapid.SampledFrom(calls).Draw(t, "call"),
			})
		}
		coded.Set(samples)
		if got, err := coded.Decode(); err != nil || !reflect.DeepEqual(got, samples) {
			t.Fatalf("%+v gives %v, %v", coded, got, err)
		}
	})
}

func TestDamagedSamplesAreRefused(t *testing.T) {
	deep := "1 0;"
	for i := range MaxCallDepth {
		deep += fmt.Sprintf("1 %d;", i+1)
	}
	for name, texts := range map[string][2]string{
		"a call by itself": {"1 1;", ""}, "no such function": {"2 0;", ""}, "too deep": {deep, ""},
		"no such call": {"1 0;", "5 0 0 2;"}, "no such timer": {"", "5 1 0 0;"}, "backwards": {"", "-5 0 0 0;"},
		"cut short": {"", "5 0"}, "no number": {"", "5 0 x 0;"}, "overflow": {"", "9223372036854775807 0 0 0;"},
	} {
		s := Samples{From: 1, Timers: []Timer{{0, 1}}, Functions: []string{"f"}, Calls: texts[0], Taken: texts[1]}
		if _, err := s.Decode(); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestSamplesPastTheLimitsAreCounted(t *testing.T) {
	const batches, each = 16, MaxSamples + 100
	samples := make([]Sample, each)
	for i := range samples {
		samples[i] = Sample{At: Stamp(i+1) * 1e6, Call: &Call{Function: fmt.Sprint("f", i%1000)}}
	}
	one := Samples{Until: samples[each-1].At, Timers: []Timer{{0, time.Millisecond}}}
	one.Set(samples)
	if one.Until != samples[MaxSamples-1].At {
		t.Errorf("the samples are said to be whole until %d", one.Until)
	}
	var round Round
	for range batches {
		round.Batches = append(round.Batches, Batch{Sampled: true, Samples: map[Role]*Samples{Prober: new(one)}})
	}
	round.BoundSamples()
	kept, lost := 0, 0
	for _, batch := range round.Batches {
		decoded, err := batch.Samples[Prober].Decode()
		if err != nil {
			t.Fatal(err)
		}
		kept, lost = kept+len(decoded), lost+batch.Samples[Prober].Lost
	}
	if kept == 0 || kept >= batches*MaxSamples || kept+lost != batches*each {
		t.Errorf("of %d samples, %d are kept and %d lost", batches*each, kept, lost)
	}
	writer, err := NewWriter(&bytes.Buffer{}, Header{Kind: KindRun})
	if err == nil {
		err = writer.Write(Entry{Round: &round})
	}
	if err != nil {
		t.Error(err)
	}
}
