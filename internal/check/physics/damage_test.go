package physics

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/check/benchlog"
)

// The property tests are seeded; -rapid.seed 0 draws afresh.
func init() { _ = flag.Set("rapid.seed", "1") }

// Whatever becomes of a log's words, a verdict on it can be printed and holds no nonsense.
func TestDamagedLogs(t *testing.T) {
	texts := []string{"size,latency (us),MB/s\n1,1.5,0.67\n1 KB,2.5,409.6\n", "| size | rtt |\n| 8 | 2 us |\n", "Size Latency (usec) 1 1.65 2 1.67"}
	paths, _ := filepath.Glob("../benchlog/testdata/*.txt")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	word, nonsense := regexp.MustCompile(`[\d.]+|[A-Za-z_]+|\s+|.`), regexp.MustCompile(`(?m)NaN|Inf\b|%!| -\d[\d.,]* (?:[num]?s|[kMG]?bit/s|bytes)\b[^"\n]*$`)
	damage := []string{"", "\n", " ", ",", ";", "|", "0", "0.00", "0.000", "0.01", "-1", "inf", "nan", "999999999999999", "999999999999999.99", "1e99"}
	rapid.Check(t, func(t *rapid.T) {
		words := word.FindAllString(rapid.SampledFrom(texts).Draw(t, "log"), -1)
		for range rapid.IntRange(1, 6).Draw(t, "places") {
			// rapid favours small numbers, and results come last.
			words[len(words)-1-rapid.IntRange(0, len(words)-1).Draw(t, "from the end")] = rapid.SampledFrom(damage).Draw(t, "damage")
		}
		log, err := benchlog.Read(strings.NewReader(strings.Join(words, "")), benchlog.Options{})
		if err != nil {
			return
		}
		report := Judge(log, rapid.SampledFrom([]Path{{}, {Link: &ethernet[2]}, {Link: &ethernet[9], CableMetres: 1e5}}).Draw(t, "path"))
		if _, err := json.Marshal(report); err != nil || nonsense.MatchString(written(report)) {
			t.Fatalf("%v\n%s\nfrom\n%s", err, written(report), strings.Join(words, ""))
		}
	})
}
