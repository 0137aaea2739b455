package fabric

import (
	"maps"
	"testing"

	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestCodesFollowTheirSentencesAndOldSentencesStay(t *testing.T) {
	m, err := New(record.Header{Kind: record.KindMesh, Mesh: &record.Mesh{Nodes: make([]record.Node, 2)}})
	if err != nil {
		t.Fatal(err)
	}
	if err := m.Add(&record.Step{
		Warnings: []string{"new", "old"}, Gaps: []record.Gap{{Reason: "gone"}},
		Codes: record.Codes{"new": "of-a-plugin", "gone": code.NodeEnded, "unused": code.Failed},
	}); err != nil {
		t.Fatal(err)
	}
	m.warn(nil)
	if len(m.Warnings) != 3 {
		t.Fatalf("the warnings are %q", m.Warnings)
	}
	want := record.Codes{"new": "of-a-plugin", "gone": code.NodeEnded, m.Warnings[2]: code.Partial}
	if !maps.Equal(m.Codes, want) {
		t.Errorf("the codes are %v, want %v", m.Codes, want)
	}
}
