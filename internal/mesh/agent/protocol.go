// Package agent lets a mesh's coordinator use a server as a prober.
// A connection on the control channel begins with Enlist, and then carries
// orders one way and reports the other:
//
//	enlist, [pin], { task, ready, go, outcome }...
//
// Ping, cancel and drop may come at any time. Closing the connection stops the
// task and ends the session.
package agent

import (
	"encoding/json"
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The limits of a task, which an agent enforces.
const (
	MaxCount    = 1_000_000
	MaxDuration = 10 * time.Second
	// GoLimit is how long a task that is ready waits for its go.
	GoLimit = 20 * time.Second
)

const (
	maxOrder   = 64 << 10 // bytes
	maxSession = 7 * 24 * time.Hour
)

// Enlist is the first message.
type Enlist struct {
	wire.Release
	Name    string `json:"name"`
	Network string `json:"network,omitempty"` // to be measured: an interface's name or a prefix
	// Ports asks for the RDMA ports that this layer may use.
	Ports record.Layer `json:"ports,omitempty"`
}

// Order has exactly one field set.
type Order struct {
	Pin    []int `json:"pin,omitempty"` // where to probe and reflect, of the CPUs offered
	Task   *Task `json:"task,omitempty"`
	Go     bool  `json:"go,omitempty"`
	Cancel bool  `json:"cancel,omitempty"`
	Ping   bool  `json:"ping,omitempty"`
	// Drop ends the session in which the agent reflects, whose prober is lost. It is answered like a ping.
	Drop bool `json:"drop,omitempty"`
	// CacheHooks says whether hooks stay attached after a round, as they do at first. It is answered like a ping.
	CacheHooks *bool `json:"cache_hooks,omitempty"`
}

// Task is one operation of one layer, at one size, against another server with the same key.
type Task struct {
	Server    netip.AddrPort   `json:"server"`
	Layer     record.Layer     `json:"layer"`
	Operation record.Operation `json:"operation,omitempty"`
	Size      record.Size      `json:"size_bytes"`
	Count     int              `json:"count,omitempty"`
	Duration  time.Duration    `json:"duration_ns,omitempty"`
	Stamps    record.Source    `json:"stamps,omitempty"`
	Wait      record.Wait      `json:"wait,omitempty"`
	Timeout   time.Duration    `json:"timeout_ns,omitempty"`
	DSCP      uint8            `json:"dscp,omitempty"`
	// Settings is the coordinator's choice of the layers' settings, such as the MTU of verbs.
	Settings json.RawMessage `json:"settings,omitempty"`
	// Interfaces, unless empty, are those by which the prober and the reflector must send.
	Interfaces [2]string `json:"interfaces,omitzero"`
	// Ports, if set, is where both ends run an RDMA layer.
	Ports *rail.Assignment `json:"ports,omitempty"`
	// Calibrate asks for bare rounds too, and for the Outcome's HookStep, which later tasks are then given.
	Calibrate bool           `json:"calibrate,omitempty"`
	HookStep  *time.Duration `json:"hook_step_ns,omitempty"`
}

// Report has exactly one field set.
type Report struct {
	Error   string   `json:"error,omitempty"` // ends the session
	Welcome *Welcome `json:"enlisted,omitempty"`
	Ready   bool     `json:"ready,omitempty"` // the task is set up, and waits for Go
	Outcome *Outcome `json:"outcome,omitempty"`
	Pong    bool     `json:"pong,omitempty"`
}

// Welcome answers Enlist.
type Welcome struct {
	Host record.Host `json:"host"` // its Path is its end of the network to be measured
	CPUs []int       `json:"cpus"` // that Pin may choose from, the best first
	// Ports or NoPorts answers Enlist.Ports.
	Ports   []rail.Port `json:"ports,omitempty"`
	NoPorts string      `json:"no_ports,omitempty"` // why it has none
}

// Outcome ends a task. It has a pair or an error.
type Outcome struct {
	Pair  *record.Pair `json:"pair,omitempty"`
	Error string       `json:"error,omitempty"`
	// HookStep is the cost of one untimed step of the hooks; see record.Cost.
	HookStep *time.Duration `json:"hook_step_ns,omitempty"`
	record.Notices
}
