package record_test

import (
	"bytes"
	"testing"

	"github.com/rawlat/rawlat/rawlat/record"
)

// The first release reads format 1, and refuses any other by its number.
func TestOnlyATraceRaisesTheFormat(t *testing.T) {
	for kind, want := range map[record.Kind]int{record.KindRun: 1, record.KindMesh: 1, record.KindWatch: 1, record.KindTrace: 3} {
		var file bytes.Buffer
		if _, err := record.NewWriter(&file, record.Header{Kind: kind}); err != nil {
			t.Fatal(err)
		}
		if read, err := record.NewReader(&file); err != nil || read.Header.Format != want {
			t.Errorf("a file of kind %s is not of format %d: %v", kind, want, err)
		}
	}
}
