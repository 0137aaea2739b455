package claim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/synth"
)

func TestClaimAboutTheSwitchIsAboutAllBoxes(t *testing.T) {
	through := func(seed uint64, crossings ...time.Duration) runs {
		run := synth.Through(crossings...)
		run.Seed = seed
		return summarize(t, run)
	}
	claim, err := Parse("switch <= 2.5us")
	if err != nil {
		t.Fatal(err)
	}
	// Each box takes 1.5 us a crossing, on average over the two directions.
	one, three := through(1, 1000), through(2, 1000, 1000, 1000)
	for _, test := range []struct {
		runs   runs
		want   Verdict
		phrase string
	}{{one, Confirmed, "switch"}, {three, Refuted, "3 boxes together"}, {slices.Concat(one, three), Inconclusive, "the same boxes"}} {
		f := claim.find(Gather(test.runs)[0], nil)
		if f.Verdict != test.want || !strings.Contains(f.Figure+f.Needs, test.phrase) {
			t.Errorf("want %s and %q, got %+v", test.want, test.phrase, f)
		}
	}
}
