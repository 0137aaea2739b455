package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// Once a file has been emptied, a write at the old offset would make it look whole again.
func TestAFileThatIsEmptiedIsNotCalledSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.rawlat")
	file, err := Create(Target{Path: path, Flag: "-o", Kind: Result})
	if err != nil {
		t.Fatal(err)
	}
	defer file.Discard()
	if _, err := file.Write([]byte("first")); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	if _, err := file.Write([]byte("second")); !errors.Is(err, errWrittenOver) {
		t.Errorf("the next write gives %v", err)
	}
	if saved, err := file.Keep(); !errors.Is(err, errWrittenOver) || saved.Name != "" {
		t.Errorf("it is saved as %q, with %v", saved.Name, err)
	}
}
