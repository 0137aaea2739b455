package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/record"
)

// watched is 100 probes a second on a path with a daily swell, stray losses, and outages of several lengths.
func watched(length time.Duration) synth.Steady {
	return synth.Steady{
		Rate: 100, Length: length,
		Fate: func(due time.Duration) synth.Fate {
			fromNoon := (due - 12*time.Hour).Abs()
			return synth.Fate{
				Lost: due%(7*time.Hour/2) > 7*time.Hour/2-6*time.Second ||
					(due-9*time.Hour).Abs() < 10*time.Minute || due%(13*time.Second) == 0,
				Held: (12*time.Hour - fromNoon) / 1e9, Unsent: (due - 20*time.Hour).Abs() < 15*time.Minute,
			}
		},
		Edit: func(round *record.Round) {
			if round.Index%10 == 0 {
				round.Batches[0].Warnings = []string{fmt.Sprint("something happened in round ", round.Index)}
			}
		},
	}
}

// BenchmarkTargetDay writes the page of a simulated hour, and of a day, which should take no more memory.
func BenchmarkTargetDay(b *testing.B) {
	peaks := map[string]float64{}
	for name, length := range map[string]time.Duration{"hour": time.Hour, "day": 24 * time.Hour} {
		file := watched(length).File(b)
		rig.ForgetPeakMemory(b)
		began := time.Now()
		report := rig.Start(b, nil, rig.Rawlat(b, "report --html run.html", file)).Expect(0)
		target.Show(b, "s/"+name, time.Since(began).Seconds())
		peaks[name] = report.PeakMiB()
		target.Show(b, "peak-MiB/"+name, peaks[name])
		page, err := os.Stat(filepath.Join(report.Dir, "run.html"))
		rig.Must(b, err)
		target.AtMost(b, "page-MB/"+name, float64(page.Size())/1e6, 3)
	}
	target.Flat(b, "peak-day/hour", peaks["hour"], peaks["day"])
}
