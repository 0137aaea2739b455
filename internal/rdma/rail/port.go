// Package rail decides between which RDMA ports two hosts measure. A rail is a
// port on each host and the fabric between them; a GPU node has one for each GPU.
// The package only compares descriptions, which may come off the network.
package rail

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Kind is a kind of fabric. Ports of different kinds cannot talk to each other.
type Kind string

// The kinds.
const (
	InfiniBand Kind = "InfiniBand"
	RoCE       Kind = "RoCE"
	EFA        Kind = "EFA"
)

// MaxPorts is the most ports of one host that are considered.
const MaxPorts = 128

// Port is one of a host's RDMA ports, as far as its flags allow it to be used.
type Port struct {
	Device string         `json:"device"`
	Number uint8          `json:"number"`
	Kind   Kind           `json:"kind"`
	Rate   record.BitRate `json:"bits_per_second,omitempty"` // 0 for a software device
	Bus    string         `json:"bus,omitempty"`             // its PCI address
	CPUs   []int          `json:"cpus,omitempty"`            // those of its NUMA node
	// Fault says why it cannot be used, and Bridge that it leads only to this host's own switches.
	Fault  string `json:"fault,omitempty"`
	Bridge bool   `json:"bridge,omitempty"`
	// Named means that a flag picked it, and OnRoute that the IP route to the peer leaves by it.
	Named   bool `json:"named,omitempty"`
	OnRoute bool `json:"on_route,omitempty"`

	GID netip.Addr `json:"gid,omitzero"`
	// Subnet is that of a RoCE port's IP address, or an InfiniBand port's subnet prefix.
	Subnet    netip.Prefix `json:"subnet,omitzero"`
	LID       uint16       `json:"lid,omitempty"`
	SharesLID bool         `json:"shares_lid,omitempty"` // as virtual functions do
	Manager   uint16       `json:"manager,omitempty"`    // the subnet manager's LID
	// Keys lists its partitions, the preferred one first.
	Keys []Key `json:"keys,omitempty"`
}

// Name is the device, with the port's number unless that is 1.
func (p Port) Name() string {
	if p.Number > 1 {
		return fmt.Sprintf("%.64s:%d", p.Device, p.Number)
	}
	return fmt.Sprintf("%.64s", p.Device)
}

// Class tells ports of unlike fabrics apart for a reader, as in "InfiniBand, 400 Gbit/s".
func (p Port) Class() string {
	switch {
	case p.Bridge:
		return "management bridge"
	case p.Fault != "":
		return "not usable"
	case p.Rate == 0:
		return fmt.Sprintf("%.16s", p.Kind)
	}
	return fmt.Sprintf("%.16s, %s", p.Kind, units.BitRate(p.Rate))
}

func (p Port) String() string { return p.Name() + " (" + p.Class() + ")" }

// Usable reports whether the port can carry a flow.
func (p Port) Usable() bool { return p.Fault == "" && !p.Bridge }

// List names ports, those of one class together.
func List(ports []Port) string {
	var classes []string
	names := map[string][]string{}
	for _, p := range ports {
		if names[p.Class()] == nil {
			classes = append(classes, p.Class())
		}
		names[p.Class()] = append(names[p.Class()], p.Name())
	}
	for i, class := range classes {
		classes[i] = strings.Join(names[class], ", ") + " (" + class + ")"
	}
	return strings.Join(classes, "; ")
}

// Key is a partition key (P_Key). Its top bit marks a full member; two limited members cannot talk.
type Key uint16

const fullMember Key = 0x8000

// Partition returns the key without its membership. That of an empty entry in a port's table is 0.
func (k Key) Partition() Key { return k &^ fullMember }

// Full reports whether the key is a full member's.
func (k Key) Full() bool { return k&fullMember != 0 }

// Reaches reports whether packets with this key are accepted by a port with the other.
func (k Key) Reaches(other Key) bool {
	return k.Partition() == other.Partition() && (k.Full() || other.Full())
}

func (k Key) String() string { return fmt.Sprintf("0x%04x", uint16(k)) }

// End is what one host is asked to open a flow on. The zero End leaves the choice to it.
type End struct {
	Device string `json:"device"`
	Port   uint8  `json:"port"`
	Key    Key    `json:"key,omitempty"`
	Reason Reason `json:"reason,omitempty"`
}

// Reason says why a port was chosen.
type Reason string

// The reasons.
const (
	ByFlags Reason = "flags"
	ByRoute Reason = "the route to the peer"
	BySpeed Reason = "the fastest fabric that both hosts share"
	ByRails Reason = "--rails"
	ByOrder Reason = "first active port"
	// ByReply is for a port that was tried after a better one had got no reply.
	ByReply Reason = "the next fabric that replied"
)

// Wishes is what a prober's Layer asks of the choice.
type Wishes struct {
	All bool // every rail, and not only the best
	Key Key  // 0 for any
	// Optional is an operation that nobody asked for by name and that EFA lacks.
	Optional record.Operation
}

// Adapter is where the port of a flow is.
type Adapter struct {
	Dir  string // its folder in sysfs
	CPUs []int  // those of its NUMA node
}

// Assignment is a mesh's choice for one pair. The prober's end comes first.
type Assignment struct {
	Rail string   `json:"rail,omitempty"`
	Ends [2]End   `json:"ends"`
	CPUs [2][]int `json:"cpus,omitzero"` // where each end runs, if not where the mesh pinned it
}

// Setting returns what one end of a series chose, such as its "device", or "".
func Setting(series *record.Series, role record.Role, name string) string {
	for _, fact := range series.Settings[role] {
		if fact.Name == name {
			return fact.Value
		}
	}
	return ""
}
