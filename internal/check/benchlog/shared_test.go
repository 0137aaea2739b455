package benchlog

import (
	"cmp"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// publicLogs lists other people's logs, which are kept beside the checkout and not in it.
func publicLogs(pattern string) []string {
	folder := cmp.Or(os.Getenv("RAWLAT_TEST_LOGS"), filepath.Join(testenv.Module(), "..", "shared", "logs"))
	paths, _ := filepath.Glob(filepath.Join(folder, pattern))
	return paths
}

func TestPublicLogs(t *testing.T) {
	paths := publicLogs("*.want.json")
	if len(paths) == 0 {
		t.Skip("no public logs beside the checkout; RAWLAT_TEST_LOGS names another folder")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			var want struct {
				Tool   Tool
				Runs   int
				Points []struct {
					Run  int
					Size *record.Size `json:"size_bytes"`
					RTT  float64      `json:"rtt_ns"`
					Rate float64      `json:"bits_per_second"`
				}
			}
			if err := json.Unmarshal([]byte(contents(t, path)), &want); err != nil {
				t.Fatal(err)
			}
			log := mustRead(t, contents(t, strings.TrimSuffix(path, ".want.json")+".txt"), Options{})
			if len(log.Runs) != want.Runs || len(log.Omitted) > 0 {
				t.Fatalf("want %d runs, got\n%s", want.Runs, describe(log))
			}
			near := func(got, want float64) bool { return math.Abs(got-want) <= want/1000 }
			for _, spot := range want.Points {
				run := log.Runs[spot.Run]
				if run.Tool != want.Tool || run.Convention == Unsaid || !slices.ContainsFunc(run.Points, func(p Point) bool {
					sameSize := p.Size == spot.Size || p.Size != nil && spot.Size != nil && *p.Size == *spot.Size
					return sameSize && near(p.RTT(run.Convention).Value, spot.RTT) && (spot.RTT > 0 || near(p.Rate.Value, spot.Rate))
				}) {
					t.Errorf("want %s with %+v, got\n%s", want.Tool, spot, describe(log))
				}
			}
		})
	}
}

func TestPublicLookalikes(t *testing.T) {
	for _, path := range publicLogs("lookalikes/*.txt") {
		log, _ := Read(strings.NewReader(contents(t, path)), Options{})
		for _, run := range log.Runs {
			if slices.ContainsFunc(run.Points, func(p Point) bool { return p.Time.Value > 0 }) {
				t.Errorf("%s was read as round trips:\n%s", filepath.Base(path), describe(log))
			}
		}
	}
}
