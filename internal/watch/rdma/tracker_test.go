package rdma

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestPSNs(t *testing.T) {
	d, inJob := &device{}, func(pid int) bool { return pid == 7 }
	for _, pair := range []queuePair{
		{pid: 7}, // not yet connected
		{pid: 7, ready: true, sendPSN: psnMask - 9, receivePSN: 500},
		{pid: 7, ready: true, sendPSN: 20, receivePSN: 540},
	} {
		d.observe([]queuePair{pair, {number: 1, pid: 8, ready: true, sendPSN: pair.sendPSN}}, inJob)
	}
	if want := (record.Volume{Sent: 30, Received: 40}); d.advanced != want || !d.shared {
		t.Errorf("advanced %v, want %v; shared %v", d.advanced, want, d.shared)
	}
}

func TestAnAdaptersCounters(t *testing.T) {
	ports := []host.RDMAPort{{Dir: t.TempDir()}}
	if got := readCounters(ports); got != nil {
		t.Errorf("with no files: %v", got)
	}
	dir := filepath.Join(ports[0].Dir, "counters")
	_ = os.Mkdir(dir, 0o755)
	for name, value := range map[string]string{"port_xmit_data": "250\n", "port_rcv_data": "10\n", "port_xmit_packets": "3\n", "port_rcv_packets": "2\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(value), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	d := &device{Link: record.Link{Before: &record.Counters{}, After: readCounters(ports)}}
	if got := d.transfers(); len(got) != 0 {
		t.Errorf("a device that the job never opened: %+v", got)
	}
	d.opened, d.held = true, true
	if got := d.transfers()[0]; got.Evidence != record.Inferred || got.Bytes != (record.Volume{Sent: 1000, Received: 40}) {
		t.Errorf("held by the job alone: %+v", got)
	}
	d.shared = true
	if got := d.transfers()[0]; got.Evidence != record.Unknown || got.Bytes.Total() != 0 || got.AtMost != 1040 {
		t.Errorf("held by others too: %+v", got)
	}
}
