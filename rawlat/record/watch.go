package record

import (
	"net/netip"
	"time"
)

// Watch is what "rawlat watch" saw of one command. A file of KindWatch has one
// from before the command began and, unless it was cut short, one from after it
// ended, which replaces the first.
type Watch struct {
	Rank   *Rank    `json:"rank,omitempty"`
	Expect []string `json:"expect,omitempty"`

	// Namespace is the inode of the network namespace. With the host's name and
	// boot ID, it tells which ranks read the same counters.
	Namespace uint64        `json:"network_namespace,omitempty"`
	EBPF      bool          `json:"ebpf,omitempty"`
	NoEBPF    string        `json:"no_ebpf,omitempty"` // why not
	Duration  time.Duration `json:"duration_ns,omitempty"`
	Status    int           `json:"status,omitempty"` // as a shell gives it: 128 more than a fatal signal

	// CPUQuota is the cores that the job's cgroup may use, if that is limited, and
	// Throttled how long the limit held that cgroup still, summed over the CPUs.
	CPUQuota  float64       `json:"cpu_quota_cores,omitempty"`
	Throttled time.Duration `json:"throttled_ns,omitempty"`

	Transfers    []Transfer `json:"transfers,omitempty"`
	Links        []Link     `json:"links,omitempty"`
	SharedMemory []Mapping  `json:"shared_memory,omitempty"`
	Processes    []Process  `json:"processes,omitempty"`
	// Settings holds the variables of the job's environment that choose an MPI transport or bind threads.
	Settings map[string]string `json:"settings,omitempty"`
	// WorldSize is the number of ranks that a watched launcher started on all hosts together.
	WorldSize int `json:"world_size,omitempty"`
	// PML is the point-to-point layer that Open MPI kept loaded, such as "ob1" or "ucx".
	PML string `json:"pml,omitempty"`
}

// Rank is a process's place in a job.
type Rank struct {
	Launcher string `json:"launcher"`
	Rank     int    `json:"rank"`
	Size     int    `json:"size"`
	Local    int    `json:"local,omitempty"` // ranks on this host, itself included
	Job      string `json:"job,omitempty"`
}

// Evidence says how well a finding is known.
type Evidence string

// The grades of evidence.
const (
	Measured Evidence = "measured"
	Inferred Evidence = "inferred"
	Unknown  Evidence = "unknown"
)

// Scope says whose traffic a finding covers.
type Scope string

// The scopes.
const (
	JobOnly  Scope = "job-only"
	HostWide Scope = "host-wide"
)

// Protocol is the kind of traffic in a Transfer.
type Protocol string

// The protocols.
const (
	ProtocolTCP   Protocol = "TCP"
	ProtocolUDP   Protocol = "UDP"
	ProtocolRDMA  Protocol = "RDMA"
	ProtocolOther Protocol = "other"
)

// Volume is a number of bytes or of packets in each direction.
type Volume struct {
	Sent     uint64 `json:"sent"`
	Received uint64 `json:"received"`
}

// Transfer is traffic that was, or may have been, the job's.
type Transfer struct {
	Via      string     `json:"via"` // an interface or RDMA device; empty if not known
	Protocol Protocol   `json:"protocol"`
	Peer     netip.Addr `json:"peer,omitzero"`
	Launcher bool       `json:"launcher,omitempty"` // the launcher's own traffic, which is not payload
	Bytes    Volume     `json:"bytes,omitzero"`
	Packets  Volume     `json:"packets,omitzero"`
	// Datagrams means that most RDMA packets were sent by unreliable datagram queue pairs.
	Datagrams bool `json:"datagrams,omitempty"`
	// AtMost bounds the bytes, both ways together, where Bytes does not give them.
	AtMost   uint64   `json:"at_most_bytes,omitempty"`
	Evidence Evidence `json:"evidence"`
	Scope    Scope    `json:"scope"`
	Basis    string   `json:"basis,omitempty"` // what the grade rests on
}

// Unbounded is the AtMost of a Transfer that nothing bounds. JSON readers hold it exactly.
const Unbounded = 1 << 53

// Link is an interface or RDMA device with its host-wide counters.
type Link struct {
	Name     string   `json:"name"`
	RDMA     bool     `json:"rdma,omitempty"`
	Speed    BitRate  `json:"bits_per_second,omitempty"`
	Loopback bool     `json:"loopback,omitempty"`
	Virtual  bool     `json:"virtual,omitempty"`
	Over     []string `json:"over,omitempty"` // the interfaces under a VLAN, bond, bridge or RoCE device
	// The counters are absolute, so that the ranks of one host can be joined. Both are nil if either was unreadable.
	Before *Counters `json:"before,omitempty"`
	After  *Counters `json:"after,omitempty"`
}

// Counters is one reading of a link's counters. Software RDMA devices count only packets.
type Counters struct {
	Bytes   Volume `json:"bytes,omitzero"`
	Packets Volume `json:"packets,omitzero"`
}

// Mapping is a file that the job mapped shared and writable.
type Mapping struct {
	ID        string `json:"id"` // device and inode
	Name      string `json:"name"`
	Processes int    `json:"processes"`
}

// Process is where one process of the job ran.
type Process struct {
	PID      int           `json:"pid"`
	Name     string        `json:"name"`
	Rank     *int          `json:"rank,omitempty"`
	Launcher bool          `json:"launcher,omitempty"`
	Remote   bool          `json:"other_namespace,omitempty"` // in another network namespace: its traffic is not counted
	Running  bool          `json:"still_running,omitempty"`   // when the command had ended
	CPUs     string        `json:"cpus"`                      // allowed to any of its threads, such as "0-3,8"; empty if unreadable
	Threads  int           `json:"threads"`                   // the most at one time
	Run      time.Duration `json:"run_ns"`
	Wait     time.Duration `json:"wait_ns"` // on a run queue; both are 0 if the kernel does not say
	Busy     []Thread      `json:"busy,omitempty"`
}

// Thread is a thread that wanted a CPU for much of its life.
type Thread struct {
	CPUs string        `json:"cpus"`
	From time.Time     `json:"from"`
	To   time.Time     `json:"to"`
	Run  time.Duration `json:"run_ns"`
	Wait time.Duration `json:"wait_ns"`
}

// Total returns both directions together.
func (v Volume) Total() uint64 { return v.Sent + v.Received }

// Plus adds direction by direction.
func (v Volume) Plus(other Volume) Volume {
	return Volume{v.Sent + other.Sent, v.Received + other.Received}
}

// Since returns how far a count has moved from an earlier reading. One that was reset gives 0.
func (v Volume) Since(before Volume) Volume {
	return Volume{v.Sent - min(v.Sent, before.Sent), v.Received - min(v.Received, before.Received)}
}

// Since is Volume.Since for both counters.
func (c Counters) Since(before Counters) Counters {
	return Counters{c.Bytes.Since(before.Bytes), c.Packets.Since(before.Packets)}
}
