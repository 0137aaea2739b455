package findings

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// joinTransfers adds up the ranks' own traffic. What is host-wide each of them saw, so it counts once.
func (h *Host) joinTransfers() {
	index := map[record.Transfer]int{}
	for _, part := range h.parts {
		for _, t := range part.Transfers {
			key := t
			key.Bytes, key.Packets, key.AtMost = record.Volume{}, record.Volume{}, 0
			i, known := index[key]
			if !known {
				i, index[key] = len(h.Transfers), len(h.Transfers)
				h.Transfers = append(h.Transfers, key)
			}
			sum := &h.Transfers[i]
			sum.AtMost = max(sum.AtMost, t.AtMost)
			if t.Scope == record.HostWide || t.Protocol == record.ProtocolRDMA && t.Evidence == record.Inferred {
				sum.Bytes, sum.Packets = larger(sum.Bytes, t.Bytes), larger(sum.Packets, t.Packets)
			} else {
				sum.Bytes, sum.Packets = sum.Bytes.Plus(t.Bytes), sum.Packets.Plus(t.Packets)
			}
		}
	}
	slices.SortStableFunc(h.Transfers, func(a, b record.Transfer) int { return cmp.Compare(atLeast(b), atLeast(a)) })
}

func larger(a, b record.Volume) record.Volume {
	return record.Volume{Sent: max(a.Sent, b.Sent), Received: max(a.Received, b.Received)}
}

func smaller(a, b record.Volume) record.Volume {
	return record.Volume{Sent: min(a.Sent, b.Sent), Received: min(a.Received, b.Received)}
}

// joinLinks spans each counter from the first rank's start to the last one's end.
func (h *Host) joinLinks() {
	index := map[string]int{}
	for _, part := range h.parts {
		for _, link := range part.Links {
			i, known := index[link.Name]
			if !known {
				i, index[link.Name] = len(h.Links), len(h.Links)
				h.Links = append(h.Links, Link{Link: link, Evidence: record.Unknown, Scope: record.HostWide})
			}
			if span := &h.Links[i]; link.Before != nil && link.After != nil {
				before, after := cmp.Or(span.Before, link.Before), cmp.Or(span.After, link.After)
				span.Before = &record.Counters{
					Bytes:   smaller(before.Bytes, link.Before.Bytes),
					Packets: smaller(before.Packets, link.Before.Packets),
				}
				span.After = &record.Counters{
					Bytes: larger(after.Bytes, link.After.Bytes), Packets: larger(after.Packets, link.After.Packets),
				}
				span.Carried, span.Evidence = new(span.After.Since(*span.Before)), record.Measured
			}
		}
	}
	for i := range h.Links {
		h.Links[i].Before, h.Links[i].After = nil, nil
	}
}

// onOneKernel reports whether there are several hosts, and all are containers or namespaces of one machine.
func (j *Job) onOneKernel() bool {
	kernels := list.Keys(j.Hosts, func(h *Host) string { return h.parts[0].Host.BootID })
	return len(j.Hosts) > 1 && len(kernels) == 1 && kernels[0] != ""
}

// mappedByAll returns the IDs of the mappings that all of several hosts have. Containers
// of one machine can, and UCX then sends through memory as if they were one host.
func (j *Job) mappedByAll() (ids []string) {
	if !j.onOneKernel() {
		return nil
	}
	hosts := map[string]int{}
	for i, h := range j.Hosts {
		for _, part := range h.parts {
			for _, mapping := range part.SharedMemory {
				if hosts[mapping.ID] == i {
					hosts[mapping.ID]++
				}
			}
		}
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(hosts)), func(id string) bool { return hosts[id] < len(j.Hosts) })
}

// joinMappings looks for a file that two processes mapped. One is enough if the
// file is an MPI library's and the host has several ranks, since a brief job may
// end between polls, or if a rank has neighbours that were not watched.
func (h *Host) joinMappings(common []string) {
	processes := map[string]int{}
	files, several := map[string]bool{}, h.localRanks() > 1
	for _, part := range h.parts {
		unseenNeighbours := part.Rank != nil && part.Rank.Local > len(h.parts)
		for _, mapping := range part.SharedMemory {
			processes[mapping.ID] += mapping.Processes
			if processes[mapping.ID] > 1 || unseenNeighbours || several && isMPIs(mapping.Name) ||
				slices.Contains(common, mapping.ID) {
				files[mapping.Name] = true
			}
		}
	}
	if len(files) > 0 {
		h.SharedMemory = &SharedMemory{slices.Sorted(maps.Keys(files)), record.Inferred, record.JobOnly}
	}
}

func isMPIs(file string) bool {
	return slices.ContainsFunc([]string{"vader_segment.", "sm_segment.", "mpich_shar_", "ucx_shm_"},
		func(prefix string) bool { return strings.HasPrefix(path.Base(file), prefix) })
}

// localRanks counts the ranks whose processes were seen on the host.
func (h *Host) localRanks() int {
	ranks := map[int]bool{}
	for _, process := range h.Processes {
		if process.Rank != nil && !process.Remote {
			ranks[*process.Rank] = true
		}
	}
	return len(ranks)
}

// Link returns the link of a name, or one that has nothing but the name.
func (h *Host) Link(name string) Link {
	if i := slices.IndexFunc(h.Links, func(link Link) bool { return link.Name == name }); i >= 0 {
		return h.Links[i]
	}
	return Link{Link: record.Link{Name: name}}
}
