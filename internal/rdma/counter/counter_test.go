package counter

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/rawlat/record"
)

func TestOnlyErrorsThatMovedAreListed(t *testing.T) {
	dir := t.TempDir()
	if Read(dir).Moved(record.Prober) != nil {
		t.Error("a port without counters has some")
	}
	values := map[string][2]string{
		"counters/symbol_error": {"3", "10"}, "counters/link_downed": {"2", "2"}, "counters/port_xmit_data": {"0", "999"},
		"counters/port_rcv_errors": {"500", "4"}, "counters/port_xmit_discards": {"N/A (no PMA)", "N/A (no PMA)"},
		"hw_counters/packet_seq_err": {"4294967290", "1"}, "hw_counters/out_of_buffer": {"0", "1"},
		"hw_counters/lifespan": {"10", "10"},
	}
	write := func(when int) {
		for name, value := range values {
			_ = os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755)
			if err := os.WriteFile(filepath.Join(dir, name), []byte(value[when]+"\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	write(0)
	before := Read(dir)
	write(1)
	moved := func(name string, change uint64) record.CounterChange {
		return record.CounterChange{Host: record.Prober, Name: name, Change: change}
	}
	want := []record.CounterChange{moved("out_of_buffer", 1), moved("packet_seq_err", 7), moved("port_rcv_errors", 4),
		moved("symbol_error", 7)}
	got := before.Moved(record.Prober)
	if !slices.Equal(got, want) || ShowsLoss(got[0]) || !ShowsLoss(got[1]) {
		t.Errorf("got %v", got)
	}
	if sum := Add(got, moved("symbol_error", math.MaxUint64)); sum[3].Change != math.MaxUint64 {
		t.Errorf("the sum wrapped: %v", sum)
	}
}
