package analysis_test

import (
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestPairsThatTheFiguresMakeLightOfAreNamed(t *testing.T) {
	const rounds, last = 10, 9
	// leaveBehind gives one pair ten exchanges, of which some take 20 ms.
	leaveBehind := func(b *record.Batch, pair, slow int) {
		b.PairRows = []int{495, 495, 495}
		b.PairRows[pair] = 10
		for row := range slow {
			b.Columns.At(record.Prober, record.Reply, record.UserRecv)[495*pair+row] += 20e6
		}
	}
	loseFrom := func(b *record.Batch, from, to int) {
		clear(b.Columns.At(record.Prober, record.Reply, record.UserRecv)[from:to])
	}
	for name, c := range map[string]struct {
		edit   func(round int, b *record.Batch)
		want   []int
		silent bool
	}{
		"all keep up":                {edit: func(int, *record.Batch) {}},
		"one is always behind":       {want: []int{2}, edit: func(_ int, b *record.Batch) { leaveBehind(b, 1, 10) }},
		"each in turn waits once":    {edit: func(round int, b *record.Batch) { leaveBehind(b, round%3, 1) }},
		"one never ends its warm-up": {want: []int{3}, edit: func(_ int, b *record.Batch) { b.PairRows = []int{500, 500, 0} }},
		"one is behind in the last batch": {want: []int{2}, edit: func(round int, b *record.Batch) {
			if round == last {
				leaveBehind(b, 1, 10)
				b.Elapsed = time.Second
			}
		}},
		"the run is cut off as a batch begins": {edit: func(round int, b *record.Batch) {
			if round == last {
				leaveBehind(b, 1, 10)
			}
		}},
		"one is slow, and makes half as many": {want: []int{3}, edit: func(_ int, b *record.Batch) {
			b.PairRows = []int{400, 400, 200}
			for _, column := range b.Columns {
				column.Stamps[b.Sent-1] += 1e9
			}
			loseFrom(b, 900, 905)
		}},
		"one stops answering": {want: []int{1}, silent: true, edit: func(round int, b *record.Batch) {
			if round == last {
				loseFrom(b, 395, 400)
			}
		}},
		"one answers again": {edit: func(round int, b *record.Batch) {
			if round < last {
				loseFrom(b, 395, 400)
			}
		}},
		"all stop answering": {edit: func(round int, b *record.Batch) {
			if round == last {
				loseFrom(b, 0, b.Sent)
			}
		}},
	} {
		series := synth.Layer(record.UDP, 64)
		series.Conditions.Pairs = 3
		summary := summarize(t, synth.Run{Series: []synth.Series{series}, Rounds: rounds, Edit: func(round *record.Round) {
			round.Batches[0].PairRows = []int{400, 300, 300}
			c.edit(round.Index, &round.Batches[0])
		}})
		found := summary.Series[0].Stragglers
		if !slices.Equal(list.Map(found, func(s analysis.Straggler) int { return s.Pair }), c.want) ||
			hasCode(summary, notice.Stragglers) != (c.want != nil) || found != nil && found[0].Silent != c.silent {
			t.Errorf("%s: %v, and the warnings %q", name, found, summary.Warnings)
		}
	}
}
