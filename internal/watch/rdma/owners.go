package rdma

import (
	"path/filepath"
	"strconv"

	"github.com/rawlat/rawlat/internal/host"
)

// domainOwners lists the processes that have a protection domain on a device, as "rdma resource show pd"
// does. UCX makes its queue pairs by DEVX, which the kernel does not list, but each needs a domain, which it does.
func domainOwners(device uint32) (pids []int, err error) {
	err = dump(commandDomains, attrDomains, device, func(attrs map[uint16][]byte) {
		if pid, kernel := ownerOf(attrs); !kernel {
			pids = append(pids, pid)
		}
	})
	return pids, err
}

// housekeeping reports whether a queue pair is one that the kernel keeps on any adapter, used or not: mlx5 has
// one for each partition and one for memory keys, and IPoIB one for each interface.
// A connected one, as of Lustre or NVMe, may carry any amount.
func (p queuePair) housekeeping() bool {
	return p.kernel && p.kind != typeReliable && p.kind != typeUnreliable
}

// ipBytes sums what the IPoIB interfaces of a device have carried, which its ports count too.
func ipBytes(ports []host.RDMAPort) (total uint64) {
	const infiniBand = "32" // ARPHRD_INFINIBAND
	interfaces, _ := filepath.Glob(filepath.Join(ports[0].Dir, "..", "..", "device", "net", "*"))
	for _, dir := range interfaces {
		if readText(dir, "type") != infiniBand {
			continue
		}
		for _, name := range []string{"tx_bytes", "rx_bytes"} {
			bytes, _ := strconv.ParseUint(readText(dir, "statistics", name), 10, 64)
			total += bytes
		}
	}
	return total
}
