package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/ebpf"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
)

// The Go names that the newest release's manual gives. Its examples have the rest.
var (
	_ = rawlat.Plan{Layers: []probe.Layer{}, Stampers: []probe.Stamper{}}
	_ = rawlat.Server{Layers: []probe.Layer{}, Stampers: []probe.Stamper{}}
	_ = probe.Traits{}.Points
	_ probe.PointStamper
	_ probe.Stamper = (*ebpf.Stamper)(nil)
)

// git runs git in this checkout, whose history must have the release.
func (r release) git(t *testing.T, args ...string) string {
	t.Helper()
	git := func(args ...string) ([]byte, error) {
		return exec.Command(testenv.Program(t, "git"), append([]string{"-C", testenv.Module()}, args...)...).Output()
	}
	if _, err := git("cat-file", "-e", string(r)); err != nil {
		testenv.Skip(t, fmt.Sprintf("needs a git clone whose history has release %s", r))
	}
	out, err := git(args...)
	if err != nil {
		t.Fatalf("git %q: %v", args, err)
	}
	return string(out)
}

// outsideModule is a module of somebody else's, which imports this checkout.
type outsideModule struct {
	t              *testing.T
	dir, workspace string
}

// copyOut makes a module of those files of the release whose paths match, each unchanged and at its own path.
func (r release) copyOut(t *testing.T, paths *regexp.Regexp) outsideModule {
	m := outsideModule{t, t.TempDir(), filepath.Join(t.TempDir(), "go.work")}
	for _, path := range strings.Fields(r.git(t, "ls-tree", "-r", "--name-only", string(r))) {
		if paths.MatchString(path) {
			copied := filepath.Join(m.dir, path)
			rig.Must(t, os.MkdirAll(filepath.Dir(copied), 0o755))
			rig.Must(t, os.WriteFile(copied, []byte(r.git(t, "show", string(r)+":"+path)), 0o644))
		}
	}
	rig.Must(t, os.WriteFile(filepath.Join(m.dir, "go.mod"), []byte("module example.com/user\n\ngo 1.26\n"), 0o644))
	m.goCommand("work", "init", testenv.Module(), m.dir)
	return m
}

// goCommand runs the go command in the module, and returns its standard output.
func (m outsideModule) goCommand(args ...string) string {
	m.t.Helper()
	cmd := exec.CommandContext(m.t.Context(), "go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = m.dir, append(os.Environ(), "GOWORK="+m.workspace), m.t.Output()
	out, err := cmd.Output()
	if err != nil {
		m.t.Fatalf("go %q: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestTheReleasesExamplesPassUnchanged(t *testing.T) {
	m := newest.copyOut(t, regexp.MustCompile(`/example\w*_test\.go$|^rawlat/record/testdata/v1-run\.rawlat$`))
	// vet would look for the names that the examples are called after in this module.
	out := m.goCommand("test", "-v", "-vet=off", "-count=1", "./...")
	examples := newest.git(t, "grep", "-h", "^func Example", string(newest), "--", "*/example*_test.go")
	if passed, all := strings.Count(out, "--- PASS: Example"), strings.Count(examples, "\n"); passed != all {
		t.Errorf("%d of %d examples passed:\n%s", passed, all, out)
	}
}

func TestTheReleasesPluginWorksUnchanged(t *testing.T) {
	const plugin = "internal/test/plugin/testdata/outside"
	m := newest.copyOut(t, regexp.MustCompile(`^`+plugin+`/\w+\.go$`))
	result := filepath.Join(m.dir, "sealed.rawlat")
	rig.Must(t, os.WriteFile(result, []byte(m.goCommand("run", "./"+plugin)), 0o600))

	series := rig.Series(t, rig.Summarize(t, result), "sealed")
	if series.StampedShare != 1 {
		t.Errorf("%v of the exchanges are split", series.StampedShare)
	}
	// The layer spins for 50 us after its own point, and the stamper for 200 us before its own.
	for name, least := range map[string]float64{"reflector opening": 50e3, "prober send stack": 200e3} {
		if stats := series.Segments.Named(name); stats == nil || float64(stats.P50.Value) < 0.9*least {
			t.Errorf("%s is %+v, of %+v", name, stats, series.Segments)
		}
	}
}

// No recorded answer has the keys of doctor or of RDMA, because they depend on the machine. This looks for them in
// the source: a key that the release's code had and its manual named is still the key of some field.
func TestKeysThatTheManualNamedAreInTheSource(t *testing.T) {
	find := func(pattern string, where ...string) []string {
		found := newest.git(t, slices.Concat([]string{"grep", "-ohE", "-e", pattern}, where)...)
		found = strings.NewReplacer(`json:"`, "", "`", "").Replace(found)
		return slices.Compact(slices.Sorted(strings.FieldsSeq(found)))
	}
	const tag, word = `json:"[a-z0-9_]+`, "`[a-z0-9_]+"
	then := find(tag, string(newest), "--", "*.go", ":!*_test.go")
	named := find(word, string(newest), "--", "docs/*.md")
	now := find(tag, "--untracked", "--", "*.go", ":!*_test.go")
	checked := 0
	for _, key := range then {
		if !slices.Contains(named, key) {
			continue
		}
		checked++
		if !slices.Contains(now, key) {
			t.Errorf("no field has the key %s any more", key)
		}
	}
	if checked < 100 {
		t.Errorf("only %d keys were found in the release", checked)
	}
}
