// Package findings draws conclusions from what watch recorded, for one command
// or for all the ranks of a job. It reads nothing but its arguments, and builds on any system.
package findings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Part is one watched command: a rank, or a whole job.
type Part struct {
	record.Watch
	Host     record.Host
	Command  []string
	Library  string // its MPI library's name and version, where that is known
	Finished bool
}

// Job is the findings on one or more parts.
type Job struct {
	Kind     record.Kind   `json:"kind"`
	Command  []string      `json:"command"`
	Duration time.Duration `json:"duration_ns"` // of the longest part
	Status   int           `json:"status"`      // of the lowest rank that failed
	Size     int           `json:"size,omitempty"`
	// Missing lists the ranks with no file, or with one that was cut short.
	Missing []int    `json:"missing_ranks"`
	Partial bool     `json:"partial"`
	Payload Payload  `json:"payload"`
	Expect  []string `json:"expect,omitempty"`
	Verdict Verdict  `json:"verdict,omitempty"`
	Advice  *Advice  `json:"advice,omitempty"`
	Hosts   []*Host  `json:"hosts"`

	record.Notices

	// Rank is set when the findings are those of one rank among others.
	Rank *record.Rank `json:"-"`

	setUp  float64  // the bytes that may be set-up, not payload
	common []string // the IDs of the memory that several hosts all map
}

// Host is the findings on one host.
type Host struct {
	Name         string            `json:"name"`
	Ranks        []int             `json:"ranks,omitempty"`
	EBPF         bool              `json:"ebpf"`
	Transfers    []record.Transfer `json:"transfers"`
	Links        []Link            `json:"links"`
	SharedMemory *SharedMemory     `json:"shared_memory,omitempty"`
	Processes    []record.Process  `json:"processes"`

	parts []Part
}

// Link is an interface or RDMA device, and what it carried for anyone while the job ran.
type Link struct {
	record.Link
	Carried  *record.Counters `json:"carried"` // nil if unknown
	Evidence record.Evidence  `json:"evidence"`
	Scope    record.Scope     `json:"scope"`
}

// SharedMemory is signs that the job's processes talk through memory. Its bytes cannot be counted.
type SharedMemory struct {
	Files    []string        `json:"files"`
	Evidence record.Evidence `json:"evidence"`
	Scope    record.Scope    `json:"scope"`
}

// Read reads a result file of KindWatch.
func Read(file *record.Reader) (Part, error) {
	part := Part{Command: file.Header.Command}
	if len(file.Header.Hosts) > 0 {
		part.Host = file.Header.Hosts[0]
	}
	for {
		entry, err := file.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return part, err
		}
		if entry.Watch != nil {
			part.Watch = *entry.Watch
		}
	}
	part.Finished = !file.Partial()
	if r := part.Rank; r != nil && (r.Rank < 0 || r.Rank >= r.Size || r.Size > launcher.MaxSize) {
		return part, fmt.Errorf("the file is corrupt: it is of rank %d of %d", r.Rank, r.Size)
	}
	return part, nil
}

// Of returns the findings on one part, without regard to any other rank.
func Of(part Part) *Job {
	job := gather([]Part{part})
	job.Partial = !part.Finished
	if job.Partial {
		job.Warnf(notice.WatchUnfinished,
			"the command is still running, or watch was killed before it wrote its findings")
	}
	if part.Rank != nil && part.Rank.Size > 1 {
		job.Rank = part.Rank
	}
	job.conclude([]Part{part})
	return job
}

// Merge returns the findings on the ranks of one job. Every part must have a Rank.
func Merge(parts []Part) (*Job, error) {
	first := parts[0].Rank
	finished := map[int]bool{}
	for _, part := range parts {
		if part.Rank.Job != first.Job || part.Rank.Size != first.Size {
			return nil, errors.New("these watch files are not all ranks of one job: give each job a folder of its own")
		}
		if _, twice := finished[part.Rank.Rank]; twice {
			return nil, fmt.Errorf("there are two watch files of rank %d: give each job a folder of its own",
				part.Rank.Rank)
		}
		finished[part.Rank.Rank] = part.Finished
	}
	parts = slices.SortedFunc(slices.Values(parts), func(a, b Part) int {
		return cmp.Compare(a.Rank.Rank, b.Rank.Rank)
	})
	job := gather(parts)
	var absent, cut []int
	for rank := range first.Size {
		if done, present := finished[rank]; !present {
			absent = append(absent, rank)
		} else if !done {
			cut = append(cut, rank)
		}
	}
	if len(absent) > 0 {
		job.Warnf(notice.RanksMissing, "missing %s: no readable file. Can every host write to the folder?",
			ranks(absent))
	}
	if len(cut) > 0 {
		job.Warnf(notice.WatchUnfinished, "missing %s: still running, or killed before the findings were written",
			ranks(cut))
	}
	job.Missing = append(append(job.Missing, absent...), cut...)
	slices.Sort(job.Missing)
	job.Partial = len(job.Missing) > 0
	job.conclude(parts)
	return job, nil
}

func gather(parts []Part) *Job {
	first := parts[0]
	job := &Job{
		Kind: record.KindWatch, Command: first.Command, Expect: first.Expect, Missing: []int{}, Hosts: []*Host{},
		Notices: record.NoNotices(),
	}
	if first.Rank != nil {
		job.Size = first.Rank.Size
	}
	type identity struct {
		name, boot string
		namespace  uint64
	}
	hosts := map[identity]*Host{}
	for _, part := range parts {
		if !part.Finished {
			continue
		}
		id := identity{part.Host.Name, part.Host.BootID, part.Namespace}
		if hosts[id] == nil {
			hosts[id] = &Host{
				Name: part.Host.Name, EBPF: true, Transfers: []record.Transfer{}, Links: []Link{},
				Processes: []record.Process{},
			}
			job.Hosts = append(job.Hosts, hosts[id])
		}
		hosts[id].parts = append(hosts[id].parts, part)
		job.Duration, job.Status = max(job.Duration, part.Duration), cmp.Or(job.Status, part.Status)
	}
	job.common = job.mappedByAll()
	for _, h := range job.Hosts {
		for _, part := range h.parts {
			if part.Rank != nil {
				h.Ranks = append(h.Ranks, part.Rank.Rank)
			}
			h.EBPF = h.EBPF && part.EBPF
			h.Processes = append(h.Processes, part.Processes...)
		}
		h.joinTransfers()
		h.joinLinks()
		h.joinMappings(job.common)
	}
	return job
}

func (j *Job) conclude(parts []Part) {
	j.weigh()
	j.judge()
	j.warnOfCoverage(parts)
	j.advise(parts)
	j.warnOfRunning()
	j.warnOfQuotas(parts)
	j.warnOfPlacement(slices.DeleteFunc(slices.Clone(parts), Part.throttled))
}

func ranks(list []int) string {
	if len(list) == 1 {
		return fmt.Sprintf("rank %d", list[0])
	}
	return "ranks " + cpuset.New(list...).String()
}
