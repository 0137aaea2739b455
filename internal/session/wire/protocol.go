// Package wire is the protocol between a prober and its servers: the messages, the limits that a server
// enforces, and the prober's Client.
//
// A prober sends one request at a time:
//
//	hello, { [ports], open, connect }..., { [attach], { start, collect }..., [detach] }...
//
// A steady batch goes on for many rounds, so its hooks are switched and its rows collected while it runs:
//
//	start, { [attach, watch], [detach], collect... }..., collect
//
// Closing the connection ends the session and frees all that it held.
package wire

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/internal/host/sampler"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Version is raised in every release that changes a message, here or in a mesh. Nothing is negotiated.
const Version = 2

// DefaultPort is the TCP port of the control channel.
const DefaultPort = 18700

// Release is the part of a first message that every version of the protocol can read.
type Release struct {
	Protocol int    `json:"protocol"`
	Version  string `json:"version"`
}

// OwnRelease describes this program.
func OwnRelease() Release { return Release{Version, version.String()} }

// Check is for a server, and refuses another protocol. caller is what the sender is, such as "prober".
func (r Release) Check(caller string) error {
	if r.Protocol == Version {
		return nil
	}
	return fmt.Errorf("it runs rawlat %s (protocol %d) and the %s %.60s (protocol %d): install the same release on both",
		version.String(), Version, caller, r.Version, r.Protocol)
}

// Request has exactly one field set, besides its Number and Lending.
type Request struct {
	// Number rises with each request, so that one which is sent again over a new connection is carried out once.
	Number uint64 `json:"number,omitempty"`

	// Lending means that the prober's first loop lends its CPU until the answer comes: see local.Job.Aside.
	Lending bool `json:"lending,omitempty"`

	// A connection begins with one of these three.
	Hello  *Hello          `json:"hello,omitempty"`
	Resume uint64          `json:"resume,omitempty"` // move the session with this id to the new connection
	Enlist json.RawMessage `json:"enlist,omitempty"` // begin the protocol of a mesh's agent

	Ping    bool         `json:"ping,omitempty"`
	Ports   record.Layer `json:"ports,omitempty"` // list the RDMA ports that this layer may use
	Open    *Open        `json:"open,omitempty"`
	Connect *Connect     `json:"connect,omitempty"`
	Release []FlowID     `json:"release,omitempty"`
	Sink    bool         `json:"sink,omitempty"`    // open a port for bulk TCP
	Explain bool         `json:"explain,omitempty"` // record the host's activity from now on
	Stages  bool         `json:"stages,omitempty"`  // get ready to sample the kernel
	Attach  *Attach      `json:"attach,omitempty"`
	Detach  bool         `json:"detach,omitempty"`
	Start   *Start       `json:"start,omitempty"`
	Watch   *Watch       `json:"watch,omitempty"`
	Collect *Collect     `json:"collect,omitempty"`
}

// Response answers a Request. That of a Collect may have both a result and an error.
type Response struct {
	Error string      `json:"error,omitempty"`
	Code  record.Code `json:"code,omitempty"` // of Error

	Welcome *Welcome      `json:"welcome,omitempty"`
	Ports   []rail.Port   `json:"ports,omitempty"`
	Address []byte        `json:"address,omitempty"` // of the endpoint that was opened
	Traits  *probe.Traits `json:"traits,omitempty"`  // of the endpoint that was connected
	Port    uint16        `json:"port,omitempty"`    // of the sink
	Limits  ExplainLimits `json:"explain_limits,omitzero"`
	Sampler Sampler       `json:"sampler,omitzero"`
	Host    *record.Host  `json:"host,omitempty"` // a box, as a survey has left it
	Result  *Result       `json:"result,omitempty"`
	Packed  []byte        `json:"packed,omitempty"` // Result, compressed
}

// WithError returns the response with an error, if that is not nil.
func (r Response) WithError(err error) Response {
	if err != nil {
		r.Error, r.Code = err.Error(), notice.Of(err)
	}
	return r
}

// Hello asks a server to take a role.
type Hello struct {
	Release
	Name    string        `json:"name"`
	Role    record.Role   `json:"role"`
	Stamps  record.Source `json:"stamps"`
	Threads int           `json:"threads"`
	// A server with the same BootID shares the prober's kernel, and leaves it the CPUs that it Needs.
	BootID string `json:"boot_id"`
	Needs  []int  `json:"needs,omitempty"`
	// Hold asks for the session to be kept through so long a silence. With 0 it ends with its connection.
	Hold time.Duration `json:"hold,omitempty"`
	// From is the prober's own address, by which a reflector notices NAT.
	From netip.Addr `json:"from,omitzero"`
	// Ends tells a box whose packets it is to stamp.
	Ends []End `json:"ends,omitempty"`
}

// End is one end of the path.
type End struct {
	Address netip.Addr       `json:"address"`
	MAC     net.HardwareAddr `json:"mac,omitempty"`
}

// Translated reports whether NAT lies between a host's own address and the one that it is seen at.
func Translated(own, seen netip.Addr) bool {
	return own.IsValid() && own.WithZone("") != seen.WithZone("")
}

// Welcome answers Hello.
type Welcome struct {
	Session    uint64      `json:"session,omitempty"` // for Resume, if the prober asked for a Hold
	Host       record.Host `json:"host"`
	End        End         `json:"end,omitzero"`
	Translated bool        `json:"translated,omitempty"`   // it sees the prober at another address than Hello.From
	Crowded    bool        `json:"crowded,omitempty"`      // its threads must share cores
	NoSpareCPU bool        `json:"no_spare_cpu,omitempty"` // they leave it none for other work
	Stampers
}

// Stampers is what came of loading a host's stampers.
type Stampers struct {
	Fallback string        `json:"fallback,omitempty"` // why it has no eBPF
	Unloaded []string      `json:"unloaded,omitempty"` // why each plugin's stamper that it cannot use failed
	Points   []probe.Point `json:"points,omitempty"`   // of those that it uses
}

// ExplainLimits is what a host cannot show of its activity.
type ExplainLimits struct {
	Untraced string   `json:"untraced,omitempty"` // why it has only counters
	Missing  []string `json:"missing,omitempty"`  // hooks
	NoNames  bool     `json:"no_names,omitempty"`
}

// FlowID names a flow on both of its hosts.
type FlowID int

// Open makes one end of a flow.
type Open struct {
	Flow      FlowID           `json:"flow"`
	Layer     record.Layer     `json:"layer"`
	Operation record.Operation `json:"operation,omitempty"`
	Pair      int              `json:"pair,omitempty"`
	Token     probe.Token      `json:"token"`
	MaxSize   record.Size      `json:"max_size"`
	Wait      record.Wait      `json:"wait"`
	DSCP      uint8            `json:"dscp,omitempty"`
	Port      rail.End         `json:"port,omitzero"`
}

// Connect gives an open flow the address of its other end, and places its thread.
type Connect struct {
	Flow    FlowID `json:"flow"`
	Address []byte `json:"address"`
	// Joins, if set, is the flow whose rotation this one becomes part of.
	Joins FlowID `json:"joins,omitempty"`
	// CPUs, if set, is where a flow on an RDMA adapter runs. Otherwise it goes near the adapter, but not on
	// the CPUs that its other end has Taken on the same kernel.
	CPUs  []int `json:"cpus,omitempty"`
	Taken []int `json:"taken,omitempty"`
}

// Attach puts a host's hooks on.
type Attach struct {
	Matches []probe.Match `json:"matches"`
	// BoxesOnly means that the packets pass no hook of the two ends, which then attach none.
	BoxesOnly bool `json:"boxes_only,omitempty"`
	// Survey has a box look at all its interfaces, and from the next Detach on hook those that the probes took.
	Survey bool `json:"survey,omitempty"`
}

// Depth is how much of an exchange is stamped.
type Depth int

// The depths.
const (
	RoundTripOnly Depth = iota
	UserPoints
	EveryPoint
)

// Start begins a batch.
type Start struct {
	Depth Depth  `json:"depth"`
	Pairs []Pair `json:"pairs"` // none for a box
	// Window, if set, makes it a steady batch, whose columns are rings of so many rows.
	Window int `json:"window,omitempty"`
	// Gap is the mean time between a pair's exchanges in a steady batch.
	Gap time.Duration `json:"gap,omitempty"`
	// Taken is the CPUs on which the loops of other hosts on this kernel run, the prober's first.
	Taken []int `json:"taken,omitempty"`
	// Watch, if set, is carried out before the loops begin.
	Watch *Watch `json:"watch,omitempty"`
}

// Pair is one timed loop's part in a batch.
type Pair struct {
	Flow FlowID `json:"flow"`
	probe.Schedule
	Rotation live.Rotation `json:"rotation,omitzero"`
}

// Watch has the hooks that are attached stamp some exchanges, until the next Watch or Detach or the batch's end.
type Watch struct {
	Period int           `json:"period"`          // of a steady batch; any other has only period 0
	Rows   []record.Rows `json:"rows"`            // by pair
	Flows  []probe.Flow  `json:"flows,omitempty"` // for a box, which has no endpoint to describe them
	// Sample has some hosts sample their kernels meanwhile.
	Sample map[SamplerID]sampler.Order `json:"sample,omitempty"`
}

// Collect asks for some rows of the running batch, all of one period.
type Collect struct {
	Period int           `json:"period"`
	Rows   []record.Rows `json:"rows"` // by pair; none if the request is only to end the batch
	// Stamped asks for every stamp. Without it a result has only those that time the round trip.
	Stamped bool `json:"stamped,omitempty"`
	// Last ends the batch first.
	Last bool `json:"last,omitempty"`
	// Pace, in bytes a second, is set while the answer shares the path with probes. It then comes compressed too.
	Pace int `json:"pace,omitempty"`
}
