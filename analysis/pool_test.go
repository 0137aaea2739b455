package analysis_test

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestPoolingKeepsTheLossesOfSilentRuns(t *testing.T) {
	const repeats = 3
	for silent := 1; silent <= repeats; silent++ {
		var runs []*analysis.Summary
		for i := range repeats {
			series := []synth.Series{synth.Layer(record.UDP, 64), synth.Layer(record.TCP, 64)}
			if i >= repeats-silent {
				series[0].Loss = 1
			}
			header := record.Header{Started: time.Unix(int64(1e9+i), 0)}
			runs = append(runs, summarize(t, synth.Run{Header: header, Series: series, PerRound: 50, Seed: uint64(i)}))
		}
		pooled, each := compare.Pool(runs), runs[0].Series[0].Sent
		s, spread := pooled.Series[0], repeats-silent > 1
		if s.Layer != record.UDP || s.Sent != repeats*each || s.Lost != silent*each {
			t.Errorf("silent in %d runs: %s lost %d of %d, at %d a run", silent, s.Name, s.Lost, s.Sent, each)
		}
		// One run's interval must not pass for one from the spread between runs.
		if s.ProbeEffect.Bounded() != spread || len(pooled.Contrasts) > 0 && pooled.Contrasts[0].Difference.Bounded() != spread {
			t.Errorf("silent in %d runs: the probe effect is %+v, and the contrasts are %+v", silent, s.ProbeEffect, pooled.Contrasts)
		}
	}
}
