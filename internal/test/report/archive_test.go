package reporttest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// archived names a committed file of format version 1. Those are real results
// with the hosts' identities replaced, and are never written again.
func archived(kind record.Kind) string {
	return filepath.Join(testenv.Module(), "rawlat", "record", "testdata", "v1-"+string(kind)+".rawlat")
}

func sample(t *testing.T, kind record.Kind) []byte {
	t.Helper()
	file, err := os.ReadFile(archived(kind))
	rig.Must(t, err)
	return file
}

// The figures are those that each command printed when it wrote its file,
// except that the handshake's stack of 20.4 us held its last ACK, and that network is now a bound.
func TestFilesOfVersion1StillOpen(t *testing.T) {
	for kind, lines := range map[record.Kind][]string{
		record.KindRun:   {"1,000 exchanges, 10 rounds, none lost", "udp 64 9.78", "tcp 64 1.94–5.51 (≥1.94) 7.59 2.32 3.56", "handshake 2.07–5.20 (≥2.07) 11.3 1.20 12.3"},
		record.KindMesh:  {"Mesh of 3 nodes", "udp 64 3 21.4 21.4 22.6 22.9 22.9", "tcp 64 3.03 8.49 14.1"},
		record.KindWatch: {"payload: 100% on lo", "127.0.0.1 40.1 MB 40.1 MB"},
	} {
		report := rawlat(t, "report", archived(kind))
		for _, line := range lines {
			if !strings.Contains(strings.Join(strings.Fields(report.Out()), " "), line) || strings.Contains(report.Err(), "partial") {
				t.Errorf("the %s is partial or lacks %q:\n%s%s", kind, line, report.Out(), report.Err())
			}
		}
	}
}
