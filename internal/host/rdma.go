package host

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/record"
)

const rdmaDir = "sys/class/infiniband"

// RDMAPort is one port of an RDMA device.
type RDMAPort struct {
	Device    string
	Number    int
	State     string // such as ACTIVE or DOWN
	LinkLayer string // InfiniBand or Ethernet
	Speed     record.BitRate
	Interface string // the network interface of a RoCE or iWARP port
	Software  bool   // Soft-RoCE or Soft-iWARP, which sends through Interface
	Dir       string // its folder in sysfs
}

// RDMAPorts lists the ports of this host's RDMA devices.
func RDMAPorts() []RDMAPort { return machine.rdmaPorts() }

func (f files) rdmaPorts() []RDMAPort {
	var ports []RDMAPort
	for _, dir := range f.glob(rdmaDir + "/*/ports/*") {
		device := path.Dir(path.Dir(dir))
		port := RDMAPort{
			Device:    path.Base(device),
			LinkLayer: f.text(dir + "/link_layer"),
			Interface: cmp.Or(f.text(device+"/parent"), f.text(dir+"/gid_attrs/ndevs/0")),
			Software:  slices.Contains([]string{"rxe", "Software iWARP stack"}, f.text(device+"/node_desc")),
			Dir:       "/" + dir,
		}
		port.Number, _ = strconv.Atoi(path.Base(dir))
		_, port.State, _ = strings.Cut(f.text(dir+"/state"), ": ") // "4: ACTIVE"
		gigabits, _, _ := strings.Cut(f.text(dir+"/rate"), " ")    // "100 Gb/sec (4X EDR)"
		if rate, err := strconv.ParseFloat(gigabits, 64); err == nil && !port.Software {
			port.Speed = record.BitRate(rate * 1e9)
		}
		ports = append(ports, port)
	}
	return ports
}

func (f files) rdmaFacts() []record.Fact {
	var facts []record.Fact
	ports := f.rdmaPorts()
	for _, port := range ports {
		facts = append(facts, f.portFacts(port)...)
	}
	if len(ports) == 0 {
		facts = append(facts, record.Fact{Name: "RDMA devices", Value: "none"})
		if len(f.glob("sys/class")) == 0 {
			facts[0].Value = unknown
		}
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return append(facts, record.Fact{Name: "memlock", Value: unknown})
	}
	return append(facts, memlock(limit.Cur, len(ports) > 0 && !f.mayLockMemory()))
}

func (f files) mayLockMemory() bool {
	effective, _ := strconv.ParseUint(Field(f.text("proc/self/status"), "CapEff"), 16, 64)
	return effective&(1<<unix.CAP_IPC_LOCK) != 0
}

func (f files) portFacts(port RDMAPort) []record.Fact {
	name := fmt.Sprintf("RDMA %s/%d", port.Device, port.Number)
	dir := strings.TrimPrefix(port.Dir, "/")
	parts := []string{cmp.Or(port.State, "state unknown"), cmp.Or(port.LinkLayer, "link layer unknown")}
	if port.Speed > 0 {
		parts = append(parts, f.text(dir+"/rate"))
	}
	if port.Interface != "" {
		parts = append(parts, "on "+port.Interface)
	}
	state := record.Fact{Name: name, Value: strings.Join(parts, ", ")}
	switch {
	case port.Software:
		state.Concern = "a software device: its latency is that of the kernel's network stack, not of an RDMA adapter"
	case port.State == "INIT":
		state.Concern = "the link is up but no subnet manager has configured it: start opensm on one host"
	}
	if port.State != "ACTIVE" {
		return []record.Fact{state}
	}
	return []record.Fact{state, f.gids(name, dir, port.LinkLayer == "Ethernet")}
}

// gids stops at a long gap: a table has hundreds of slots and fills from the start.
func (f files) gids(name, dir string, roce bool) record.Fact {
	const longGap = 16
	var entries []string
	routable := false
	for index, gap := 0, 0; gap < longGap; index++ {
		gid, err := netip.ParseAddr(f.text(fmt.Sprintf("%s/gids/%d", dir, index)))
		if bytes := gid.As16(); err != nil || [8]byte(bytes[8:]) == [8]byte{} {
			gap++
			continue
		}
		gap = 0
		entry := fmt.Sprintf("%d: %s", index, gid.Unmap())
		if kind := f.text(fmt.Sprintf("%s/gid_attrs/types/%d", dir, index)); roce && kind != "" {
			entry += " " + strings.TrimPrefix(kind, "IB/")
		}
		entries = append(entries, entry)
		routable = routable || gid.Is4In6() || !gid.IsLinkLocalUnicast()
	}
	fact := record.Fact{Name: name + " GIDs", Value: cmp.Or(strings.Join(entries, ", "), unknown)}
	if roce && len(entries) > 0 && !routable {
		fact.Concern = "RoCE has only link-local GIDs here: give the port's interface an IP address"
	}
	return fact
}

func memlock(limit uint64, limitsRDMA bool) record.Fact {
	const ample = 64 << 20
	fact := record.Fact{Name: "memlock", Value: "unlimited"}
	if limit != unix.RLIM_INFINITY {
		fact.Value = fmt.Sprintf("%d KiB", limit>>10)
	}
	if limitsRDMA && limit < ample {
		fact.Concern = "registering RDMA buffers can fail, and MPI may then fall back to TCP: " +
			"ulimit -l unlimited (memlock in /etc/security/limits.conf)"
	}
	return fact
}
