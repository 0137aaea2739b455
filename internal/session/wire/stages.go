package wire

import (
	"github.com/rawlat/rawlat/rawlat/record"
)

// SamplerID names a host's sampler in a request that goes to all hosts.
type SamplerID uint64

// Sampler is what a host says of its part in --stages.
type Sampler struct {
	ID    SamplerID `json:"id"`
	Lacks string    `json:"lacks,omitempty"` // why it cannot sample
	// View is equal for hosts that see the same CPUs, threads and clock, so that one's samples can serve the other.
	View string `json:"view,omitempty"`
}

// Sampled is the part of a Result that --stages adds.
type Sampled struct {
	Threads []int `json:"threads,omitempty"` // the id of each pair's measuring thread
	CPUs    []int `json:"cpus,omitempty"`    // on which those may run
	// Samples is nil unless the host sampled the rows that were asked for.
	Samples *record.Samples `json:"samples,omitempty"`
}
