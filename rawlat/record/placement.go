package record

import "slices"

// Placement is where a host really sent and received a series' packets. What is not known is empty.
type Placement struct {
	Out  []string `json:"out,omitempty"` // interfaces
	In   []string `json:"in,omitempty"`
	CPUs []int    `json:"cpus,omitempty"` // on which the kernel received them
	// NoRing means that they came in without passing any adapter's receive ring.
	NoRing bool `json:"no_ring,omitempty"`
}

// The lists of a Placement are bounded, because they may come from a file or a peer.
const maxPlacedInterfaces, maxPlacedCPUs = 64, 1024

// Add adds what another batch or pair saw.
func (p *Placement) Add(other Placement) {
	p.Out, p.In = union(p.Out, other.Out, maxPlacedInterfaces), union(p.In, other.In, maxPlacedInterfaces)
	p.CPUs, p.NoRing = union(p.CPUs, other.CPUs, maxPlacedCPUs), p.NoRing || other.NoRing
}

func union[T int | string](a, b []T, most int) []T {
	all := slices.Concat(a, b)
	slices.Sort(all)
	all = slices.Compact(all)
	return all[:min(len(all), most)]
}

// Placements holds each host's Placement.
type Placements map[Role]Placement

// Add adds to a host's Placement, unless there is nothing to add.
func (all *Placements) Add(host Role, more Placement) {
	if len(more.Out)+len(more.In)+len(more.CPUs) == 0 {
		return
	}
	if *all == nil {
		*all = Placements{}
	}
	placement := (*all)[host]
	placement.Add(more)
	(*all)[host] = placement
}
