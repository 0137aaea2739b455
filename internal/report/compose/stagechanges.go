package compose

import (
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
)

func stageMoved(d compare.StageDifference) bool { return moved(d.Verdict) }

// addStageChanges lists the stages that changed, and with --detail all of them.
func addStageChanges(d *document.Document, c *compare.Comparison) {
	changed := document.Table{Name: "changed-stages", Caption: "Stages that changed, µs: the mean of a round trip"}
	all := document.Table{Name: "stages", Caption: "Every stage, µs: the mean of a round trip"}
	for _, s := range c.Series {
		for _, st := range s.Stages {
			cells := row{
				words("series", s.Name), words("host", hostLabel(st.Host)), words("stage", string(st.Stage)),
				number("A", micros(st.A)), number("B", micros(st.B)), estimate("B - A", st.Change, signed),
			}
			all.Add(append(cells, words("verdict on B", string(st.Verdict)))...)
			if stageMoved(st) {
				changed.Add(slices.Concat(cells, functionCells(st.Stage, st.Functions))...)
			}
		}
	}
	var none document.List
	none.Add("", when(len(all.Rows) > 0 && len(changed.Rows) == 0, "No stage changed detectably."))
	d.Section("Inside the kernels", "")
	d.Add(document.Always, changed, none)
	d.Add(document.Detail, all)
}

// stageChangeFindings names the stage that changed most, in the first few series that have one.
func stageChangeFindings(c *compare.Comparison) (sentences []string) {
	for _, s := range c.Series {
		changed := list.Where(s.Stages, stageMoved)
		if len(changed) > 0 && len(sentences) < maxFindings {
			st := changed[0]
			sentences = append(sentences,
				fmt.Sprintf("In %s, the stage that changed most is %s on the %s, from %s to %s.",
					s.Name, st.Stage, hostLabel(st.Host), spelled(st.A), spelled(st.B)))
		}
	}
	return sentences
}
