// Package compat holds this checkout to what earlier releases promised. See docs/reference/compatibility.md.
package compat

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// releases lists every released commit, oldest first. Each has a folder under
// testdata, which TestRecord makes.
var releases = []release{
	"3cd2cf8",
	"01acee0",
}

// newest is the release whose manual binds this checkout. Of the others only the files do.
var newest = releases[len(releases)-1]

// release is the abbreviated hash of a released commit.
type release string

func TestMain(m *testing.M) { testenv.Main(m) }

func eachRelease(t *testing.T, test func(*testing.T, release)) {
	for _, r := range releases {
		t.Run(string(r), func(t *testing.T) { test(t, r) })
	}
}

// data returns the folder of what the release wrote and answered.
func (r release) data() string { return filepath.Join("testdata", string(r)) }

// program is the path of a rawlat: a release's, or the current one.
type program string

func current(t testing.TB) program { return program(testenv.Binary(t)) }

// command is rig.Rawlat for this program: its arguments are split at spaces.
func (p program) command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return rig.Command(t, append([]string{string(p)}, args...)...)
}

// start starts the program on a host, or outside any lab if the host is nil.
func (p program) start(t testing.TB, host *netlab.Host, args ...string) *rig.Process {
	t.Helper()
	return rig.Start(t, host, p.command(t, args...))
}

// serve starts "rawlat serve" on a host, and waits until it listens.
func (p program) serve(t testing.TB, host *netlab.Host, args ...string) *rig.Process {
	t.Helper()
	return p.start(t, host, append([]string{"serve"}, args...)...).Await("Listening")
}

// fail reports each promise that a checker found broken.
func fail(t testing.TB, what string, broken []string) {
	t.Helper()
	const shown = 20
	for _, line := range broken[:min(shown, len(broken))] {
		t.Errorf("%s: %s", what, line)
	}
	if len(broken) > shown {
		t.Errorf("%s: and %d more", what, len(broken)-shown)
	}
}
