package compare

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// StageDifference is how one stage of one host differs, in the mean of an exchange.
type StageDifference struct {
	Host  record.Role `json:"host"`
	Stage stage.Name  `json:"stage"`
	Difference
	// Functions has the largest of the side on which the stage takes longer.
	Functions []stage.Function `json:"functions"`
}

// A series has dozens of stages, and a few runs cannot tell the spread of each. So a stage is taken to
// drift by stageDrift from run to run, and that counts as much as priorRuns runs beside the real ones.
const stageDrift, priorRuns = 0.12, 12

// stageRisk is the chance of a false verdict that a comparison spends on all its stages.
const stageRisk = 0.02

// compareStages fills in the stages of the hosts that were sampled in every run of both sides.
func compareStages(pairs []pair, into []SeriesDifference) {
	count := 0
	for _, p := range pairs {
		count += len(p.stages())
	}
	for i, p := range pairs {
		for _, st := range p.stages() {
			into[i].Stages = append(into[i].Stages, p.compareStage(st.Host, st.Name, 1-stageRisk/float64(count)))
		}
		// The change that is surest to be large comes first.
		least := func(d StageDifference) float64 {
			if reach := d.Change.Reach(); !math.IsNaN(reach) {
				return math.Abs(float64(d.Change.Value)) - reach
			}
			return -math.MaxFloat64
		}
		slices.SortStableFunc(into[i].Stages, func(a, b StageDifference) int {
			if least(a) > 0 || least(b) > 0 {
				return cmp.Compare(least(b), least(a))
			}
			return cmp.Compare(math.Abs(float64(b.Change.Value)), math.Abs(float64(a.Change.Value)))
		})
	}
}

// stages lists those that any run has, of the hosts that all have.
func (p pair) stages() (all []stage.Stage) {
	if !p.alike {
		return nil
	}
	runs := slices.Concat(p.a, p.b)
	for _, run := range runs {
		all = append(all, run.HostStages...)
	}
	for _, run := range runs {
		hosts := run.Hosts()
		all = list.Where(all, func(st stage.Stage) bool { return slices.Contains(hosts, st.Host) })
	}
	groups := list.Groups(all, func(st stage.Stage) [2]string { return [2]string{string(st.Host), string(st.Name)} })
	return list.Map(groups, func(same []stage.Stage) stage.Stage { return same[0] })
}

func (p pair) compareStage(host record.Role, name stage.Name, level float64) StageDifference {
	of := func(run *analysis.Series) stage.Stage { return run.Of(host, name) }
	inA, inB := list.Map(p.a, of), list.Map(p.b, of)
	a, varianceA := meanOfStage(inA)
	b, varianceB := meanOfStage(inB)
	freedom := float64(priorRuns + min(len(inA), len(inB)) - 1)
	change := stats.Around(b-a, stats.StudentT(level, freedom)*math.Sqrt(varianceA+varianceB))
	d := StageDifference{
		Host: host, Stage: name, Difference: Difference{A: stats.Nanos(a), B: stats.Nanos(b), Change: change},
	}
	switch {
	case change.Low > 0:
		d.Verdict = Slower
	case change.High < 0:
		d.Verdict = Faster
	case len(inA) < 2 || len(inB) < 2 || !change.Bounded():
		d.Verdict = TooFewRuns
	default:
		d.Verdict = NoDifference
	}
	larger := inB
	if a > b {
		larger = inA
	}
	var functions []stage.Function
	for _, st := range larger {
		for _, f := range st.Functions {
			functions = append(functions, stage.Function{Name: f.Name, Mean: f.Mean / stats.Nanos(len(larger))})
		}
	}
	d.Functions = stage.Largest(functions)
	return d
}

// meanOfStage returns a stage's mean over one side's runs, and the variance of that.
func meanOfStage(runs []stage.Stage) (mean, variance float64) {
	const z95 = 1.96
	n := float64(len(runs))
	values := list.Map(runs, func(st stage.Stage) float64 { return float64(st.Mean.Value) })
	mean = stat.Mean(values, nil)
	// One run's variance is expected to be that of its own interval, or that of the drift if that is more.
	own := stat.Mean(list.Map(runs, func(st stage.Stage) float64 {
		return math.Pow(float64(st.Mean.High-st.Mean.Value)/z95, 2)
	}), nil)
	drift := stageDrift * mean
	variance = drift * drift
	if own > variance || math.IsNaN(own) && n < 2 {
		variance = own
	}
	if n > 1 {
		seen := stat.Variance(values, nil)
		// Runs that scatter more than expected are believed at once.
		variance = max(seen, (priorRuns*variance+(n-1)*seen)/(priorRuns+n-1))
	}
	return mean, variance / n
}
