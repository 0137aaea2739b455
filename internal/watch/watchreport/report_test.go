package watchreport

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Files come from anywhere: whatever they hold prints as plain text and as JSON.
func TestAnyPartPrints(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"", "a", "\x1b[2J", "x\ty\n"})
		count := rapid.SampledFrom([]uint64{0, 1, 1e6, 1<<64 - 1})
		part := findings.Part{
			Watch: record.Watch{Expect: []string{name.Draw(t, "expect")}, Links: []record.Link{{Name: "a"}}},
		}
		part.Host.Name, part.Command, part.Finished = name.Draw(t,
			"host"), []string{name.Draw(t, "command")}, rapid.Bool().Draw(t, "finished")
		part.Settings = map[string]string{"OMPI_COMM_WORLD_SIZE": "2",
			"OMPI_MCA_btl_tcp_if_include": name.Draw(t, "include")}
		part.Rank = &record.Rank{Size: rapid.IntRange(1, 3).Draw(t, "size")}
		for range rapid.IntRange(0, 12).Draw(t, "rows") {
			transfer := synth.Carried(name.Draw(t, "via"), record.ProtocolTCP, count.Draw(t, "bytes"))
			transfer.Basis, transfer.AtMost = name.Draw(t, "basis"), count.Draw(t, "at most")
			part.Transfers = append(part.Transfers, transfer)
			part.Processes = append(part.Processes,
				record.Process{Name: name.Draw(t, "name"), Run: time.Duration(count.Draw(t, "run"))})
		}
		merged, _ := findings.Merge([]findings.Part{part})
		for _, job := range []*findings.Job{findings.Of(part), merged} {
			if slices.ContainsFunc(job.Warnings, func(w string) bool { return job.Codes[w] == "" }) {
				t.Fatalf("the warnings %q have only the codes %v", job.Warnings, job.Codes)
			}
			var out strings.Builder
			_ = document.Terminal(&out, Document(job), rapid.Bool().Draw(t, "detail"))
			if _, err := json.Marshal(job); err != nil ||
				strings.ContainsFunc(out.String(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
				t.Fatalf("%v: %q", err, &out)
			}
		}
	})
}
