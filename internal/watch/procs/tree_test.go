package procs

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// A poll can fall inside an exec, when /proc shows the new name and no environment yet.
func TestARankSeenDuringItsExec(t *testing.T) {
	tree, p := New(), &process{dir: t.TempDir()}
	for _, state := range []struct{ name, environ string }{
		{"mpirun", "HOME=/\x00"},
		{"app", ""},
		{"app", "OMPI_COMM_WORLD_RANK=1\x00OMPI_COMM_WORLD_SIZE=2\x00"},
	} {
		for file, content := range map[string]string{"status": "Name:\t" + state.name + "\n", "environ": state.environ} {
			if err := os.WriteFile(filepath.Join(p.dir, file), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		tree.look(p, nil, &Open{}, time.Now())
	}
	if p.Rank == nil || *p.Rank != 1 || p.Launcher {
		t.Errorf("got %+v, want rank 1", p.Process)
	}
}
