package record

import (
	"errors"
	"slices"
)

// MaxFlows is the most flows that one series takes turns over.
const MaxFlows = 64

// Flows says which of several flows carried each exchange of a batch.
type Flows struct {
	// Ports holds each flow's source port as the prober's own host has it. For ICMP it is the echo's identifier.
	Ports    []uint16 `json:"ports"`
	FarPorts []uint16 `json:"far_ports,omitempty"`
	// Turns holds an index into Ports for each exchange.
	Turns []byte `json:"turns"`
}

func (f *Flows) check(sent int) error {
	switch {
	case f == nil:
	case len(f.Ports) > MaxFlows || len(f.FarPorts) != 0 && len(f.FarPorts) != len(f.Ports):
		return errors.New("a batch has too many flows, or not a far port for each")
	case len(f.Turns) != sent || slices.ContainsFunc(f.Turns, func(flow byte) bool { return int(flow) >= len(f.Ports) }):
		return errors.New("a batch does not give each exchange one of its flows")
	}
	return nil
}
