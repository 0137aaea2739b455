package compare

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Warning is something that one run or several warn of.
type Warning struct {
	Code     record.Code
	Sentence string
	Runs     []int // the indexes of those that raise it
}

// Warnings returns each warning of some runs once. One whose series or figures differ from run to run
// is given without them.
func Warnings(runs []*analysis.Summary) (all []Warning) {
	places := map[string]int{}
	var varied []bool
	var concerns []string
	for i, run := range runs {
		for _, sentence := range run.Warnings {
			concern := concernOf(run, sentence)
			place, seen := places[concern]
			if !seen || slices.Contains(all[place].Runs, i) {
				place = len(all)
				places[concern], all = place, append(all, Warning{Code: run.Codes[sentence], Sentence: sentence})
				varied, concerns = append(varied, false), append(concerns, concern)
			}
			all[place].Runs = append(all[place].Runs, i)
			varied[place] = varied[place] || all[place].Sentence != sentence
		}
	}
	for i := range all {
		if varied[i] {
			all[i].Sentence = fmt.Sprintf("in %d of %d runs: %s", len(all[i].Runs), len(runs), concerns[i])
		}
	}
	return all
}

// concernOf returns what a warning says apart from its series and figures.
func concernOf(run *analysis.Summary, warning string) string {
	if _, isOwn := run.Concerns.Codes[warning]; isOwn || run.Codes[warning] == "" {
		return warning
	}
	alike := list.Where(run.Concerns.Warnings, func(concern string) bool {
		return run.Concerns.Codes[concern] == run.Codes[warning]
	})
	if i := slices.IndexFunc(alike, func(concern string) bool { return strings.HasSuffix(warning, concern) }); i >= 0 {
		return alike[i]
	}
	if len(alike) == 1 {
		return alike[0]
	}
	return warning
}
