package rdma

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/record"
)

// readCounters sums a device's ports, or returns nil if one has no counter that is known here.
func readCounters(ports []host.RDMAPort) *record.Counters {
	var sum record.Counters
	for _, port := range ports {
		words, hasWords := readPair(port.Dir, "counters/port_xmit_data", "counters/port_rcv_data")
		packets, hasPackets := readPair(port.Dir, "counters/port_xmit_packets", "counters/port_rcv_packets")
		if !hasPackets {
			packets, hasPackets = readPair(port.Dir, "hw_counters/sent_pkts", "hw_counters/rcvd_pkts") // rxe
		}
		if bytes, isEFA := readPair(port.Dir, "hw_counters/tx_bytes", "hw_counters/rx_bytes"); isEFA && !hasWords {
			sum.Bytes = sum.Bytes.Plus(bytes)
			packets, hasPackets = readPair(port.Dir, "hw_counters/tx_pkts", "hw_counters/rx_pkts")
		}
		if !hasWords && !hasPackets {
			return nil
		}
		// The data counters are in words of four bytes: Documentation/ABI/stable/sysfs-class-infiniband.
		sum.Bytes = sum.Bytes.Plus(record.Volume{Sent: 4 * words.Sent, Received: 4 * words.Received})
		sum.Packets = sum.Packets.Plus(packets)
	}
	return &sum
}

func readPair(dir, sentFile, receivedFile string) (record.Volume, bool) {
	sent, sentErr := strconv.ParseUint(readText(dir, sentFile), 10, 64)
	received, receivedErr := strconv.ParseUint(readText(dir, receivedFile), 10, 64)
	if sentErr != nil || receivedErr != nil {
		return record.Volume{}, false
	}
	return record.Volume{Sent: sent, Received: received}, true
}

func readText(parts ...string) string {
	content, _ := os.ReadFile(filepath.Join(parts...))
	return strings.TrimSpace(string(content))
}
