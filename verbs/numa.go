package verbs

import (
	"fmt"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/record"
)

func (p place) nearCPUs() []int { return host.ParseCPUs(p.device.Attribute("local_cpulist")) }

// nearby runs work on the adapter's NUMA node, if this process may run there. Memory comes from the node of
// the CPU that first touches it. That holds for the provider's queues too, and unlike mbind it needs no privilege.
func (p place) nearby(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, near unix.CPUSet
	if unix.SchedGetaffinity(0, &before) == nil {
		for _, cpu := range p.nearCPUs() {
			near.Set(cpu)
		}
		// The kernel keeps the set within the cpuset, and refuses it if nothing is left.
		if near.Count() > 0 && unix.SchedSetaffinity(0, &near) == nil {
			defer func() { _ = unix.SchedSetaffinity(0, &before) }()
		}
	}
	return work()
}

// numaFacts says where the adapter is, and where its buffers really are.
func (w *workspace) numaFacts() []record.Fact {
	node, err := strconv.Atoi(w.device.Attribute("numa_node"))
	if err != nil || node < 0 {
		return nil
	}
	facts := []record.Fact{{Name: "NUMA node", Value: strconv.Itoa(node)}}
	if found, known := w.inbox.memory.Node(); known {
		fact := record.Fact{Name: "buffers' NUMA node", Value: strconv.Itoa(found)}
		if found != node {
			fact.Concern = fmt.Sprintf("the buffers are on NUMA node %d and %s is on node %d, which adds latency: "+
				"let the job use that node's CPUs and memory", found, w.device.Name, node)
		}
		facts = append(facts, fact)
	}
	return facts
}
