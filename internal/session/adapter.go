package session

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/rawlat/record"
)

// An RDMA adapter need not be near the NIC of the IP route, and each rail has a place
// of its own. So a flow on an adapter has its own CPUs, and its port's counters.

// placement is the part of an openRequest that says where a flow runs.
type placement struct {
	Port rail.End `json:"port,omitzero"`
	CPUs []int    `json:"cpus,omitempty"` // a mesh's choice
	// Taken is the CPUs of the flow's other end, if that is on the same kernel.
	Taken []int `json:"taken,omitempty"`
}

// place moves a flow's threads near its adapter, unless the user has pinned them.
func (s *localHost) place(f *flow, p placement) error {
	f.cpus = s.host.CPUs
	adapter, ok := f.Endpoint.(rail.Endpoint)
	if !ok {
		return nil
	}
	_, near := adapter.Adapter()
	switch allowed := cpu.Allowed(); {
	case len(p.CPUs) > 0:
		if len(p.CPUs) > maxPairs || !within(p.CPUs, slices.Concat(allowed, s.host.CPUs)) {
			return errors.New("it may run only on CPUs " + host.FormatCPUs(allowed))
		}
		f.cpus = p.CPUs
	case !s.pinned && len(near) > 0 && !within(f.cpus, near):
		far := slices.DeleteFunc(allowed, func(n int) bool { return slices.Contains(near, n) })
		if cpus, crowded := cpu.Choose(len(f.cpus), nil, append(far, p.Taken...), ""); !crowded {
			f.cpus = cpus
		}
	}
	return nil
}

func within(cpus, set []int) bool {
	return !slices.ContainsFunc(cpus, func(n int) bool { return !slices.Contains(set, n) })
}

// cpuFacts says where the threads of a flow on an adapter run, if sysfs tells where that is.
func (f *flow) cpuFacts() []record.Fact {
	adapter, ok := f.Endpoint.(rail.Endpoint)
	if !ok {
		return nil
	}
	_, near := adapter.Adapter()
	cpus := f.cpus
	if len(cpus) == 0 {
		cpus = cpu.Allowed()
	}
	if len(near) == 0 {
		return nil
	}
	fact := record.Fact{Name: "CPUs", Value: host.FormatCPUs(cpus) + ", near the adapter"}
	if !within(cpus, near) {
		fact.Value = host.FormatCPUs(cpus) + ", far from the adapter"
		fact.Concern = fmt.Sprintf("the threads run on CPU %s, off the adapter's NUMA node, which adds latency: "+
			"use one of %s, by --cpu or the launcher's binding", host.FormatCPUs(cpus), host.FormatCPUs(near))
	}
	return []record.Fact{fact}
}

// placements returns where each end of a flow is to run, as far as that is known before the near one is open.
func (s *session) placements(v variant) (near, far placement) {
	if v.ports != nil {
		near = placement{Port: v.ports.Ends[0], CPUs: v.ports.CPUs[0]}
		far = placement{Port: v.ports.Ends[1], CPUs: v.ports.CPUs[1]}
	}
	if s.sharesKernel() {
		near.Taken = s.reflector.welcome.Host.CPUs
	}
	return near, far
}

func (s *session) sharesKernel() bool {
	return s.reflector != nil && s.reflector.welcome.Host.BootID == s.local.host.BootID
}

// warnOfPlaces passes on what each end of an RDMA series says against its own place.
func (s *session) warnOfPlaces() {
	for _, r := range s.series {
		for _, role := range []record.Role{record.Prober, record.Reflector} {
			for _, fact := range r.Settings[role] {
				if fact.Concern != "" && r.Transport == record.OverRDMA {
					s.header.Warnf(notice.FarFromAdapter, "%s of %s: %s", rail.Setting(&r.Series, role, "device"),
						s.header.Host(role).Name, fact.Concern)
				}
			}
		}
	}
}

// readCounters reads those of the port that a job's flows share, or returns nil.
func (j *job) readCounters() *counter.Reading {
	if len(j.flows) > 0 {
		if adapter, ok := j.flows[0].Endpoint.(rail.Endpoint); ok {
			if dir, _ := adapter.Adapter(); dir != "" {
				return counter.Read(dir)
			}
		}
	}
	return nil
}

// addCounters takes in one host's counters, under its role whatever it calls itself.
func addCounters(batch *record.Batch, role record.Role, changes []record.CounterChange) {
	for _, c := range changes {
		c.Host = role
		batch.Counters = counter.Add(batch.Counters, c)
	}
}
