package record

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Role is a participant's part in a session.
type Role string

// The roles, from the outside of an exchange inwards.
const (
	Prober    Role = "prober"    // sends the request and receives the reply
	Observer  Role = "observer"  // a bridge or router in between
	Reflector Role = "reflector" // answers
)

// Observes reports whether a role is that of a box in the middle. After
// Observer, those are "observer2" and so on, in the order of the path.
func (r Role) Observes() bool { return strings.HasPrefix(string(r), string(Observer)) }

// Host is one participant. Of a foreign reflector only Name is known.
type Host struct {
	Role    Role   `json:"role,omitempty"`
	Name    string `json:"name"`
	Via     string `json:"via,omitempty"` // of a box: its address, as the prober was given it
	Kernel  string `json:"kernel,omitempty"`
	Version string `json:"version,omitempty"` // of rawlat
	BootID  string `json:"boot_id,omitempty"` // equal for hosts that share a kernel
	CPUs    []int  `json:"cpus,omitempty"`    // where its measuring threads were pinned
	Stamps  Source `json:"stamps,omitempty"`
	Path    Path   `json:"path,omitzero"`
	Facts   []Fact `json:"facts,omitempty"`
	// CPUQuota is how many cores' worth of CPU time its cgroup may use; 0 is no limit.
	CPUQuota float64 `json:"cpu_quota_cores,omitempty"`
}

// Path is a host's end of the route to its peer.
type Path struct {
	Interface string     `json:"interface"`
	Driver    string     `json:"driver,omitempty"`
	Speed     BitRate    `json:"bits_per_second,omitempty"` // 0 when the driver does not say
	MTU       int        `json:"mtu"`
	Address   netip.Addr `json:"address,omitzero"`
	Gateway   netip.Addr `json:"gateway,omitzero"`
	NextHops  int        `json:"next_hops,omitempty"` // of a route that has several
	Loopback  bool       `json:"loopback,omitempty"`
	// Virtual means that no adapter is under the interface, so Speed limits nothing.
	Virtual bool `json:"virtual,omitempty"`
	// Queue names the qdiscs on the interface and under it, or is NoQueue. The first release left it empty.
	Queue string `json:"queue,omitempty"`
	// Ring means that a driver works on a packet before DevIn, as that of any adapter does.
	Ring bool `json:"ring,omitempty"`
	// Inspected means that each batch says in Holds what lay beyond this host's stamps. Older releases did not look.
	Inspected bool `json:"inspected,omitempty"`
}

// NoQueue is the Queue of a path on which a packet goes straight to the driver.
const NoQueue = "none"

// Fact is one setting of a host that bears on latency.
type Fact struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Concern string `json:"concern,omitempty"` // how it distorts figures, and the fix
	// Installed marks a fact of what works on packets in the host, such as its firewall rules.
	Installed bool `json:"installed,omitempty"`
}

// TCPrograms names the Fact of a host's tc filters and programs.
const TCPrograms = "tc programs"

// NotInstalled is the Value of an Installed fact where the host has no such thing.
const NotInstalled = "none"

// BitRate is a speed in bits per second.
type BitRate float64

// Size is a number of bytes.
type Size int

// Roles returns the keys of a map: the two ends, and then the boxes in the order of the path.
func Roles[T any](byRole map[Role]T) []Role {
	roles := slices.Sorted(maps.Keys(byRole))
	ends := slices.DeleteFunc(slices.Clone(roles), Role.Observes)
	return append(ends, slices.DeleteFunc(roles, func(role Role) bool { return !role.Observes() })...)
}
