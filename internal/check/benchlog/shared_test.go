package benchlog

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/testenv"
)

// publicLogs lists other people's logs, or skips the test.
func publicLogs(t testing.TB, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(testenv.PublicLogs(t), pattern))
	if len(paths) == 0 {
		t.Fatalf("no public log matches %s", pattern)
	}
	return paths
}

func TestPublicLookalikes(t *testing.T) {
	for _, path := range publicLogs(t, "lookalikes/*.txt") {
		log, _ := Read(strings.NewReader(contents(t, path)), Options{})
		for _, run := range log.Runs {
			if slices.ContainsFunc(run.Points, func(p Point) bool { return p.Time.Value > 0 }) {
				t.Errorf("%s was read as round trips:\n%s", filepath.Base(path), describe(log))
			}
		}
	}
}
