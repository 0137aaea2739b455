package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/rawlat/rawlat/internal/test/rig"
)

// answersFile is, in a release's folder, one answer a line as JSON, compressed with zstd.
const answersFile = "answers.jsonl.zst"

// output is the kind of thing that a command line prints, which decides what must stay of it.
type output string

// The outputs. Answers of one kind of JSON or CSV are held to one set of keys or columns.
const (
	anyText output = "text" // only the exit status must stay
	help    output = "help"

	runJSON     output = "run JSON"
	filesJSON   output = "JSON of several files"
	meshJSON    output = "mesh JSON"
	watchJSON   output = "watch JSON"
	traceJSON   output = "trace JSON"
	compareJSON output = "compare JSON"
	switchJSON  output = "compare --switch JSON"
	logJSON     output = "JSON of a log's check"
	claimJSON   output = "JSON of a claim's check"

	runCSV   output = "run CSV"
	meshCSV  output = "mesh CSV"
	traceCSV output = "trace CSV"
	matrix   output = "matrix"
)

func (o output) isJSON() bool { return strings.Contains(string(o), "JSON") }

// answer is a command line that needs no network, and what a program made of it.
type answer struct {
	Output output   `json:"output"`
	Args   []string `json:"args"`
	Status int      `json:"status"`
	Stdout string   `json:"stdout"`
	stderr string
}

func (a answer) String() string { return "rawlat " + strings.Join(a.Args, " ") }

// ask runs a command line in a release's folder.
func (p program) ask(t testing.TB, r release, kind output, args ...string) answer {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.Command(string(p), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.data(), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return answer{kind, args, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// answers returns what the release itself answered.
func (r release) answers(t testing.TB) []answer {
	t.Helper()
	packed, err := os.ReadFile(filepath.Join(r.data(), answersFile))
	if err != nil {
		t.Fatalf("%v: record release %s as docs/reference/compatibility.md says", err, r)
	}
	text, err := unpack(packed)
	rig.Must(t, err)
	var answers []answer
	for decoder := json.NewDecoder(bytes.NewReader(text)); decoder.More(); {
		var a answer
		rig.Must(t, decoder.Decode(&a))
		answers = append(answers, a)
	}
	return answers
}

// unpack returns as much of a zstd stream as is whole.
func unpack(packed []byte) ([]byte, error) {
	decoder, err := zstd.NewReader(bytes.NewReader(packed), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	text, err := io.ReadAll(decoder)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return text, err
}

// replay is one command line as a release answered it, and as this checkout does.
type replay struct{ then, now answer }

// replayed holds the current program's answers by release and command line, since several tests look at each.
var replayed = map[string]answer{}

// replays returns the release's answers of the chosen kinds, each with that of the current program.
func (r release) replays(t testing.TB, chosen func(output) bool) (replays []replay) {
	t.Helper()
	for _, then := range r.answers(t) {
		if !chosen(then.Output) {
			continue
		}
		key := string(r) + " " + then.String()
		if _, done := replayed[key]; !done {
			replayed[key] = current(t).ask(t, r, then.Output, then.Args...)
		}
		replays = append(replays, replay{then, replayed[key]})
	}
	if len(replays) == 0 {
		t.Fatalf("release %s has no answer of this kind on record", r)
	}
	return replays
}

// is chooses one kind of output.
func (o output) is(other output) bool { return o == other }
