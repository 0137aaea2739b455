package mesh

import (
	"maps"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestAPairsWarningsAreSortedByCodeAndNotByWording(t *testing.T) {
	const uncoded = "tcp 64: it never left, waiting for a CPU"
	o := outcomeOf(&analysis.Summary{
		Header: record.Header{Hosts: make([]record.Host, 2)}, Series: []*analysis.Series{{Name: "tcp 64"}},
		Notices: record.Notices{
			Warnings: []string{"a", "b", "c", uncoded}, Notes: []string{"d"},
			Codes: record.Codes{"a": notice.SameHost, "b": notice.WaitForCPU, "c": notice.Loss, "d": notice.NotSplit},
		},
	})
	const lost, unsplit = "tcp 64, in some pairs: exchanges got no reply", "Not split into components: tcp 64."
	if !slices.Equal(o.Warnings, []string{lost, uncoded}) || !slices.Equal(o.Notes, []string{unsplit}) ||
		!maps.Equal(o.Codes, record.Codes{lost: notice.Loss, unsplit: notice.NotSplit}) {
		t.Errorf("the outcome is %+v", o)
	}
}
