package benchlog

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
)

func contents(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func mustRead(t testing.TB, text string, options Options) Log {
	t.Helper()
	log, err := Read(strings.NewReader(text), options)
	if err != nil {
		t.Fatalf("%v\nin\n%s", err, text)
	}
	return log
}

// describe writes a run a line, as "tool convention size=figure...": full round
// trips in microseconds, or for a stream Mbit/s.
func describe(log Log) string {
	var lines []string
	for _, run := range log.Runs {
		line := fmt.Sprintf("%s %s", run.Tool, run.Convention)
		if run.Summed > 1 {
			line += fmt.Sprintf("/%d", run.Summed)
		}
		for _, p := range run.Points {
			line += " " + describePoint(run, p)
		}
		lines = append(lines, line)
	}
	for _, omission := range log.Omitted {
		lines = append(lines, "omitted "+omission.String())
	}
	return strings.Join(lines, "\n")
}

func describePoint(run Run, p Point) string {
	size := "?"
	if p.Size != nil {
		size = strconv.Itoa(int(*p.Size))
	}
	if run.Convention == Stream {
		return fmt.Sprintf("%s=%.7g", size, p.Rate.Value/1e6)
	}
	return fmt.Sprintf("%s=%.7g", size, p.RTT(run.Convention).Value/1e3)
}
