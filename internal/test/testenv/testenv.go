// Package testenv gives tests what they need from the machine, or skips them
// by name. With RAWLAT_TEST_STRICT=1 slow tests run too, and a skip is a failure.
package testenv

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func strict() bool { return os.Getenv("RAWLAT_TEST_STRICT") == "1" }

// Slow skips a test that takes many seconds, except in strict mode.
func Slow(t testing.TB) {
	t.Helper()
	if !strict() {
		t.Skip("slow: only under RAWLAT_TEST_STRICT=1")
	}
}

// BeyondCI skips a test that CI has no time for, unless the run is Exhaustive.
func BeyondCI(t testing.TB) {
	t.Helper()
	if !Exhaustive() {
		t.Skip("only under " + kernelsVariable + "=all")
	}
}

// Skip skips the test for want of something, or fails it in strict mode.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if strict() {
		t.Fatalf("RAWLAT_TEST_STRICT=1 forbids a skip: %s", reason)
	}
	t.Skip(reason)
}

// PublicLogs returns the folder of other people's logs, which is kept beside the checkout or where RAWLAT_TEST_LOGS
// says. It is no part of the project, so even in strict mode a test is skipped without it.
func PublicLogs(t testing.TB) string {
	t.Helper()
	folder := cmp.Or(os.Getenv("RAWLAT_TEST_LOGS"), filepath.Join(Module(), "..", "shared", "logs"))
	if _, err := os.Stat(folder); err != nil {
		t.Skip("no public logs beside the checkout; RAWLAT_TEST_LOGS names another folder")
	}
	return folder
}

// Root requires root, with the capabilities that a container may withhold.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "needs root")
	}
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	var held [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0])
	if err != nil || held[0].Effective&needed != needed {
		Skip(t, "needs CAP_SYS_ADMIN and CAP_NET_ADMIN")
	}
}

// Program requires an installed program and returns its path.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Skip(t, "needs the program "+name)
	return ""
}

// Compiler requires a C compiler that works and finds a header, and returns its path.
func Compiler(t testing.TB, name, header string) string {
	t.Helper()
	path := Program(t, name)
	cmd := exec.Command(path, "-E", "-xc", "/dev/stdin") // Open MPI's wrapper adds its paths only for a named file
	cmd.Stdin = strings.NewReader("#include <" + header + ">\n")
	if cmd.Run() != nil {
		Skip(t, "needs "+name+" with the header "+header)
	}
	return path
}

// Module returns the root of the checkout.
func Module() string {
	for dir := packageDir; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil || dir == filepath.Dir(dir) {
			return dir
		}
	}
}

// Tests start in their package's folder, and some leave it.
var packageDir, _ = os.Getwd()

// Binary returns the path of a rawlat built from this checkout, which any user may run.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

const binaryVariable = "RAWLAT_TEST_BINARY"

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(binaryVariable); path != "" {
		return path, nil
	}
	dir, err := os.MkdirTemp("", "rawlat-test-")
	if err != nil {
		return "", err
	}
	built = dir
	path := filepath.Join(dir, "rawlat")
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", path, "./cmd/rawlat")
	cmd.Dir, cmd.Env = Module(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building rawlat: %w\n%s", err, out)
	}
	return path, os.Chmod(dir, 0o755)
})

var built string

// Main runs a package's tests and removes what Binary built. Call it from TestMain.
func Main(m *testing.M) {
	status := m.Run()
	if built != "" {
		_ = os.RemoveAll(built)
	}
	os.Exit(status)
}
