package record

import "time"

// Mesh is the part of a header that describes a run over many nodes. Raw stamps
// of every pair would be too many, so its steps hold summaries.
type Mesh struct {
	Nodes    []Node `json:"nodes"` // one a rank
	Launcher string `json:"launcher,omitempty"`
	Isolated bool   `json:"isolated,omitempty"` // one pair at a time
	Sample   int    `json:"sample,omitempty"`   // peers of each node; 0 is all
	Pairs    int    `json:"pairs"`              // planned, for each layer and size
	Wait     Wait   `json:"wait,omitempty"`
}

// Node is one participant of a mesh. Of one that never started only Name is known.
type Node struct {
	Host
	Address string `json:"address,omitempty"` // at which its peers called it
}

// Step is disjoint pairs that were measured at the same time, at one layer and size.
type Step struct {
	Offset  time.Duration `json:"offset_ns"` // of its start, from Header.Started
	Elapsed time.Duration `json:"elapsed_ns"`
	// Recheck marks a pair of an earlier step that was measured again, alone.
	Recheck bool   `json:"recheck,omitempty"`
	Pairs   []Pair `json:"pairs,omitempty"`
	Gaps    []Gap  `json:"gaps,omitempty"` // that opened during the step
	// Skipped is a layer and size that was given up, because no pair could run it.
	Skipped []Skip `json:"skipped,omitempty"`
	Notices
}

// Gap is a node that takes no further part, in one series or in any.
type Gap struct {
	Node      int       `json:"node"`
	Reason    string    `json:"reason"`
	Layer     Layer     `json:"layer,omitempty"` // with Operation and Size, unless it is out altogether
	Operation Operation `json:"operation,omitempty"`
	Size      Size      `json:"size_bytes,omitempty"`
	Rail      string    `json:"rail,omitempty"`
}

// Pair is the summary of one series between two nodes. It has RTT or Error.
type Pair struct {
	Client    int       `json:"client"` // an index into Mesh.Nodes, as is Server
	Server    int       `json:"server"`
	Layer     Layer     `json:"layer"`
	Operation Operation `json:"operation,omitempty"`
	Size      Size      `json:"size_bytes"`
	Rail      string    `json:"rail,omitempty"` // where the mesh has every rail; each node's facts name its port on it
	Error     string    `json:"error,omitempty"`

	Sent          int     `json:"sent,omitempty"`
	Lost          int     `json:"lost,omitempty"`
	RTT           *Spread `json:"rtt_ns,omitempty"`
	Retransmitted int     `json:"retransmitted,omitempty"`
	// Bound names the unattributed segment that holds the network, or a part of it, if there is one.
	Bound string `json:"network_within,omitempty"`
	// Typical is the mean of the exchanges near the median; zero without stamps.
	Typical   Split         `json:"typical_ns,omitzero"`
	Bandwidth BitRate       `json:"bits_per_second,omitempty"`
	Elapsed   time.Duration `json:"elapsed_ns,omitempty"` // in timed exchanges
	Stamps    Source        `json:"stamp_source,omitempty"`
	// RunQueue is the larger of the two ends' shares of time spent waiting for a CPU.
	RunQueue float32 `json:"run_queue_share,omitempty"`
	Loopback bool    `json:"loopback,omitempty"` // both nodes are on one host
	// Counters holds the error counters that moved, or is nil. It is a pointer so that pairs can be compared.
	Counters *[]CounterChange `json:"counters,omitempty"`
}

// Spread describes a pair's round trips. A percentile that is withheld is 0.
type Spread struct {
	Min  time.Duration `json:"min"`
	P50  time.Duration `json:"p50,omitempty"`
	P99  time.Duration `json:"p99,omitempty"`
	P999 time.Duration `json:"p999,omitempty"`
	Max  time.Duration `json:"max"`
	Mean time.Duration `json:"mean"`
}

// Split is a round trip by component. One that was not measured is 0.
type Split struct {
	Network      time.Duration `json:"network,omitempty"`
	Stack        time.Duration `json:"stack,omitempty"`
	Userspace    time.Duration `json:"userspace,omitempty"`
	Unattributed time.Duration `json:"unattributed,omitempty"`
}
