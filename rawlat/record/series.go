package record

import "time"

// Layer names the level at which an exchange is made.
type Layer string

// The layers that rawlat ships.
const (
	Eth       Layer = "eth"
	UDP       Layer = "udp"
	TCP       Layer = "tcp"
	Handshake Layer = "handshake"
	Verbs     Layer = "verbs"
	RoCEEmu   Layer = "roce-emu"
	ICMP      Layer = "icmp"
	STAMP     Layer = "stamp"
	AFXDP     Layer = "afxdp"
)

// The names of the Settings of the layer AFXDP.
const (
	XDPMode = "AF_XDP mode" // copy or zero-copy
	XDPHook = "XDP hook"    // native or generic
)

// Operation tells apart the exchanges of a layer that has several, such as "rc-write".
type Operation string

// Answerer is what turns a request into its reply.
type Answerer string

// The answerers.
const (
	ByProgram Answerer = "program"
	ByKernel  Answerer = "kernel"  // a TCP handshake
	ByAdapter Answerer = "adapter" // a one-sided RDMA operation
	ByPeer    Answerer = "peer"    // a host that runs no rawlat, in whatever way it does
)

// SeriesID identifies a series within a file. Equal plans give equal ids.
type SeriesID string

// Series is one layer at one size under named conditions.
type Series struct {
	ID         SeriesID   `json:"id"`
	Layer      Layer      `json:"layer"`
	Size       Size       `json:"size_bytes"`
	Conditions Conditions `json:"conditions"`
	Count      int        `json:"count"` // exchanges planned, over all rounds

	// Title is what a sentence calls the layer, such as "raw Ethernet".
	Title     string    `json:"title,omitempty"`
	Transport Transport `json:"transport,omitempty"`
	// Headers is what a packet holds besides the message, above Ethernet.
	Headers  Size     `json:"header_bytes,omitempty"`
	Answerer Answerer `json:"answerer"`
	// OneWay means that only one direction carries Size bytes, as in an RDMA READ.
	OneWay bool `json:"one_way,omitempty"`
	// Bypass means that messages do not pass through the kernel.
	Bypass bool `json:"bypass,omitempty"`
	// Caveat must be shown wherever the series' figures are.
	Caveat string `json:"caveat,omitempty"`
	// Doubts is only in old files. Holds is what the analysis takes their hosts' settings to put into the network.
	Doubts []Doubt     `json:"doubts,omitempty"`
	Holds  []Unstamped `json:"-"`
	// Settings is what each end chose for itself, such as an RDMA device.
	Settings map[Role][]Fact `json:"settings,omitempty"`
	// RDMA has, of a series on RDMA ports, the two ends.
	RDMA map[Role]RDMAEnd `json:"rdma,omitempty"`

	// PathIDs names the paths that its stamps may lie on, the better one first.
	// A Reader puts those in Paths. Without any, rawlat's own points are meant.
	PathIDs []PathID     `json:"paths,omitempty"`
	Paths   []*StampPath `json:"-"`
}

// Transport is what carries a layer's messages. Other benchmarks' figures for
// that transport are set beside the layer's. An emulation or a handshake has none.
type Transport string

// The transports.
const (
	OverEthernet Transport = "ethernet"
	OverUDP      Transport = "udp"
	OverTCP      Transport = "tcp"
	OverRDMA     Transport = "rdma"
)

// Conditions is what, besides layer and size, tells one series from another.
type Conditions struct {
	Operation Operation     `json:"operation,omitempty"`
	Wait      Wait          `json:"wait,omitempty"`
	Rate      float64       `json:"rate_per_second,omitempty"` // of each pair; 0 is a closed loop
	Poisson   bool          `json:"poisson,omitempty"`
	Pause     time.Duration `json:"pause_ns,omitempty"`     // between exchanges of a closed loop
	Load      int           `json:"load_streams,omitempty"` // bulk TCP beside the probe
	Pairs     int           `json:"pairs,omitempty"`        // ping-pongs at once; 0 is one
	Flows     int           `json:"flows,omitempty"`        // source ports that take turns; 0 is one
	DSCP      uint8         `json:"dscp,omitempty"`
	Rail      string        `json:"rail,omitempty"` // the prober's RDMA port, where a run has every rail
}

// Differences names the conditions in which two series differ. A rate, its spacing and a pause are one, the schedule.
func (c Conditions) Differences(other Conditions) (names []string) {
	add := func(differs bool, name string) {
		if differs {
			names = append(names, name)
		}
	}
	add(c.Operation != other.Operation, "operation")
	add(c.Wait != other.Wait, "way of waiting")
	add(c.Rate != other.Rate || c.Poisson != other.Poisson || c.Pause != other.Pause, "schedule")
	add(c.Load != other.Load, "load")
	add(max(c.Pairs, 1) != max(other.Pairs, 1), "number of pairs")
	add(max(c.Flows, 1) != max(other.Flows, 1), "number of flows")
	add(c.DSCP != other.DSCP, "DSCP")
	add(c.Rail != other.Rail, "rail")
	return names
}
