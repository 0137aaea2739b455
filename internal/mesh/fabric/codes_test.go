package fabric

import (
	"maps"
	"testing"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestCodesFollowTheirSentencesAndOldSentencesStay(t *testing.T) {
	m, err := New(record.Header{Kind: record.KindMesh, Mesh: &record.Mesh{Nodes: make([]record.Node, 2)}})
	if err != nil {
		t.Fatal(err)
	}
	if err := m.Add(&record.Step{
		Gaps: []record.Gap{{Reason: "gone"}},
		Notices: record.Notices{
			Warnings: []string{"new", "old"},
			Codes:    record.Codes{"new": "of-a-plugin", "gone": notice.NodeEnded, "unused": notice.Failed},
		},
	}); err != nil {
		t.Fatal(err)
	}
	m.warn(nil)
	if len(m.Warnings) != 3 {
		t.Fatalf("the warnings are %q", m.Warnings)
	}
	want := record.Codes{"new": "of-a-plugin", "gone": notice.NodeEnded, m.Warnings[2]: notice.Partial}
	if !maps.Equal(m.Codes, want) {
		t.Errorf("the codes are %v, want %v", m.Codes, want)
	}
}
