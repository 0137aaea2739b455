package bench

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/claim"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
)

// BenchmarkTargetIdenticalRuns judges each of 40 runs of one lab alone, against a limit at their median.
func BenchmarkTargetIdenticalRuns(b *testing.B) {
	const runs = 40
	lab := rig.Lab(b, "--layers udp --count 4000 --rounds 10 -o runs --repeat", fmt.Sprint(runs)).Expect(0)
	files, _ := filepath.Glob(filepath.Join(lab.Dir, "runs", "*.rawlat"))
	if len(files) != runs {
		b.Fatalf("there are %d files", len(files))
	}
	summaries := list.Map(files, func(file string) *analysis.Summary { return rig.Summarize(b, file) })
	medians := list.Map(summaries, func(s *analysis.Summary) float64 { return p50(s.Series[0].RTT) })
	limit, err := claim.Parse(fmt.Sprintf("udp rtt <= %.0fns", target.Median(medians)))
	rig.Must(b, err)
	decided := list.Where(summaries, func(s *analysis.Summary) bool {
		report, err := claim.Judge([]claim.Claim{limit}, claim.Evidence{Runs: []*analysis.Summary{s}})
		rig.Must(b, err)
		return report.Verdict != claim.Inconclusive
	})
	target.Show(b, "slowest/fastest", slices.Max(medians)/slices.Min(medians))
	target.AtMost(b, "decided-of-40", float64(len(decided)), 4)
}
