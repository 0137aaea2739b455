// Package watchtest drives "rawlat watch" on the two hosts of package twolink.
package watchtest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/test/twolink"
	"github.com/rawlat/rawlat/internal/watch/findings"
)

const (
	mgmtB = "198.19.1.2"
	fastB = "198.19.2.2"
)

type user = twolink.User

const root, nobody = twolink.Root, twolink.Nobody

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type rig struct{ *twolink.Rig }

// newRig adds this test binary, as the program "helper".
func newRig(t testing.TB) *rig {
	r := &rig{twolink.New(t)}
	check(t, os.WriteFile(filepath.Join(r.Dir, "helper"), must(os.ReadFile(must(os.Executable()))), 0o755))
	return r
}

// serve starts a helper that runs until the test ends.
func (r *rig) serve(t testing.TB, host string, as user, args ...string) {
	twolink.StartUntilCleanup(t, r.Command(context.Background(), host, as, r.Dir, append([]string{"helper", helperWord}, args...)...))
}

type outcome struct {
	testing.TB
	dir            string
	status         int
	stdout, stderr string
}

// run runs a shell command on nodea, in a new folder.
func (r *rig) run(t testing.TB, as user, format string, args ...any) outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := twolink.OpenDir(t)
	return capture(t, dir, r.Command(ctx, "nodea", as, dir, "sh", "-c", fmt.Sprintf(format, args...)))
}

func capture(t testing.TB, dir string, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	t.Logf("%s\n%s", cmd.Args[len(cmd.Args)-1], &stderr)
	return outcome{t, dir, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (o outcome) exited(status int) outcome {
	o.Helper()
	if o.status != status {
		o.Fatalf("exit status %d, want %d", o.status, status)
	}
	return o
}

// said checks stderr, whatever its line breaks.
func (o outcome) said(phrases ...string) outcome {
	o.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(o.stderr), " "), phrase) {
			o.Errorf("stderr lacks %q", phrase)
		}
	}
	return o
}

// job reads what --json-file out.json wrote.
func (o outcome) job() (job findings.Job) {
	o.Helper()
	check(o, json.Unmarshal(must(os.ReadFile(filepath.Join(o.dir, "out.json"))), &job))
	return job
}

// merged reports on the one folder that the ranks wrote.
func (o outcome) merged() (job findings.Job) {
	o.Helper()
	folders := must(filepath.Glob(filepath.Join(o.dir, "rawlat-watch*")))
	if len(folders) != 1 {
		o.Fatalf("the ranks wrote the folders %v, want one", folders)
	}
	o.Log(capture(o, o.dir, exec.Command(testenv.Binary(o), "report", folders[0])).exited(0).stdout)
	report := capture(o, o.dir, exec.Command(testenv.Binary(o), "report", "--json", folders[0])).exited(0)
	check(o, json.Unmarshal([]byte(report.stdout), &job))
	return job
}

func asEachUser(t *testing.T, name string, test func(t *testing.T, as user)) {
	for _, as := range []user{root, nobody} {
		t.Run(name+"/"+as.String(), func(t *testing.T) { test(t, as) })
	}
}
