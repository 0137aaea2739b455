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

// An mlx5 keeps queue pairs of the kernel's, and UCX's own show only by their protection domain.
func TestAJobWithUnlistedQueuePairsOnAnMLX5(t *testing.T) {
	const datagram, memoryKeys = 4, 0xff
	ipoib := pairOf(map[uint16][]byte{attrType: {datagram}, attrKernelName: []byte("ib_ipoib\x00")})
	hidden := pairOf(map[uint16][]byte{attrType: {datagram}}) // of a process outside this PID namespace
	idle := []queuePair{ipoib, {number: 3, kind: memoryKeys, kernel: true}}
	for name, c := range map[string]struct {
		pairs  []queuePair
		owners []int
		ip     uint64
		want   record.Evidence
	}{
		"alone":                    {idle, []int{7}, 100, record.Inferred},
		"beside another UCX job":   {idle, []int{7, 8}, 0, record.Unknown},
		"beside Lustre":            {append(idle, queuePair{kind: typeReliable, kernel: true}), []int{7}, 0, record.Unknown},
		"beside others' UD":        {append(idle, queuePair{kind: datagram, pid: 8}), []int{7}, 0, record.Unknown},
		"beside hidden UD":         {append(idle, hidden), []int{7}, 0, record.Unknown},
		"beside a hidden UCX job":  {idle, []int{7, hidden.pid}, 0, record.Unknown},
		"fallen back to IPoIB":     {idle, []int{7}, 990_000, record.Unknown},
		"having only looked at it": {idle, nil, 0, record.Unknown},
	} {
		after := &record.Counters{Bytes: record.Volume{Sent: 1e6}}
		d := &device{Link: record.Link{Before: &record.Counters{}, After: after}, opened: true, ip: c.ip}
		inJob := func(pid int) bool { return pid == 7 }
		d.observe(c.pairs, inJob)
		d.observeOwners(c.owners, inJob)
		if got := d.transfers()[0]; got.Evidence != c.want || (got.Bytes.Sent == 1e6) != (c.want == record.Inferred) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestCountersOfEFAAndIPoIB(t *testing.T) {
	dir := t.TempDir()
	for name, value := range map[string]string{
		"ports/1/hw_counters/tx_bytes": "900", "ports/1/hw_counters/rx_bytes": "80",
		"ports/1/hw_counters/tx_pkts": "3", "ports/1/hw_counters/rx_pkts": "2",
		"device/net/ib0/type": "32", "device/net/ib0/statistics/tx_bytes": "5", "device/net/ib0/statistics/rx_bytes": "6",
		"device/net/eth0/type": "1", "device/net/eth0/statistics/tx_bytes": "70",
	} {
		_ = os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(value), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	ports := []host.RDMAPort{{Dir: filepath.Join(dir, "ports", "1")}}
	if got := readCounters(ports); got == nil || got.Bytes.Total() != 980 || got.Packets.Total() != 5 || ipBytes(ports) != 11 {
		t.Errorf("counters %+v, and %d bytes of IPoIB", got, ipBytes(ports))
	}
}
