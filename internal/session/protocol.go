package session

import (
	"net"
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A prober drives each server through these requests, one at a time:
//
//	hello, { [ports], open, connect }..., { [attach], { start, collect }..., [detach] }...
//
// For a steady open loop the batch goes on between start and collect, beside
//
//	{ [attach, watch], [detach], fetch... }...
//
// Closing the connection ends the session and frees all that it held.

// protocolVersion stays as it is, so that any two releases work together. What
// is added to the protocol is an ability, and JSON keys keep their spelling.
const protocolVersion = 1

const (
	maxRequest  = 64 << 10
	maxResponse = 32 << 20
	maxFlows    = 1024
	// maxBatch bounds the exchanges of a batch over all its pairs, maxWarmup those added for each pair.
	maxBatch  = 16_000
	maxWarmup = 300

	// A steady batch has at most maxTurn exchanges a pair. Over all pairs its rings
	// have at most maxWindow rows, of which a watch or a fetch covers at most maxPiece.
	maxTurn   = 2_000_000_000
	maxWindow = 1 << 19
	maxPiece  = 52_000

	connectLimit = 4 * time.Second  // for a layer's Connect
	maxHold      = 10 * time.Minute // of a session whose prober is silent
	batchLimit   = 10 * time.Minute
	maxPatience  = 2 * time.Minute
)

// Tests shorten these.
var (
	// silenceLimit is how long a prober without a duration waits for a reply, or for a server's answer.
	silenceLimit = 30 * time.Second
	// idleLimit is how long a server keeps other probers waiting for a silent one.
	idleLimit = 30 * time.Second
)

// request has exactly one field set, besides its Number.
type request struct {
	Number uint64 `json:"number,omitempty"`
	// Resume, in place of hello, moves the session with this id to a new connection.
	Resume  uint64          `json:"resume,omitempty"`
	Ping    bool            `json:"ping,omitempty"`
	Watch   *watchRequest   `json:"watch,omitempty"`
	Fetch   *fetchRequest   `json:"fetch,omitempty"`
	Hello   *hello          `json:"hello,omitempty"`
	Ports   record.Layer    `json:"ports,omitempty"` // list the RDMA ports that this layer may use
	Open    *openRequest    `json:"open,omitempty"`
	Connect *connectRequest `json:"connect,omitempty"`
	Release []flowID        `json:"release,omitempty"`
	Sink    bool            `json:"sink,omitempty"`    // open a port for bulk TCP
	Explain bool            `json:"explain,omitempty"` // record its activity from now on
	Attach  *attachRequest  `json:"attach,omitempty"`
	Detach  bool            `json:"detach,omitempty"`
	Start   *order          `json:"start,omitempty"`
	Collect bool            `json:"collect,omitempty"`
	// Enlist, in place of hello, begins the protocol of package agent.
	Enlist *agent.Enlist `json:"enlist,omitempty"`
}

// refusal is the response that carries an error.
func refusal(err error) response { return response{Error: err.Error(), Code: notice.Of(err)} }

type response struct {
	Error   string        `json:"error,omitempty"`
	Code    record.Code   `json:"code,omitempty"` // of Error
	Welcome *welcome      `json:"welcome,omitempty"`
	Address []byte        `json:"address,omitempty"`
	Traits  *probe.Traits `json:"traits,omitempty"`
	Host    *record.Host  `json:"host,omitempty"` // an observer, as a survey has left it
	Ports   []rail.Port   `json:"ports,omitempty"`
	Port    uint16        `json:"port,omitempty"`
	Result  *batchResult  `json:"harvest,omitempty"`
	Packed  []byte        `json:"packed,omitempty"` // the Result of a fetch
	Limits  explainLimits `json:"explain_limits,omitzero"`
}

type hello struct {
	Protocol  int           `json:"protocol"`
	Version   string        `json:"version"`
	Abilities []ability     `json:"abilities,omitempty"`
	Name      string        `json:"name"`
	Role      record.Role   `json:"role"` // that the server is to take
	Stamps    record.Source `json:"stamps"`
	Threads   int           `json:"threads"`
	// A server on the prober's own kernel leaves it the CPUs that it cannot do without.
	BootID string `json:"boot_id"`
	Needs  []int  `json:"needs,omitempty"`
	// Hold asks for the session to be kept through so long a silence.
	Hold time.Duration `json:"hold,omitempty"`
	// OneOfMany marks a pair of a mesh, for which a server may set up less. One that ignores it is only slower.
	OneOfMany bool `json:"one_of_many,omitempty"`
	// From is the prober's own address, by which a reflector notices NAT.
	From netip.Addr `json:"from,omitzero"`
	// Ends tells an observer whose packets it is to stamp.
	Ends []end `json:"ends,omitempty"`
}

type end struct {
	Address netip.Addr       `json:"address"`
	MAC     net.HardwareAddr `json:"mac,omitempty"`
}

type welcome struct {
	Session    uint64        `json:"session,omitempty"` // for Resume, if the prober asked for a Hold
	Host       record.Host   `json:"host"`
	End        end           `json:"end,omitzero"`
	Translated bool          `json:"translated,omitempty"` // it sees the prober at another address than hello.From
	Crowded    bool          `json:"crowded,omitempty"`    // its threads must share cores
	Fallback   string        `json:"fallback,omitempty"`   // why it has no eBPF
	Abilities  []ability     `json:"abilities,omitempty"`
	Points     []probe.Point `json:"points,omitempty"`   // of its stampers
	Unloaded   []string      `json:"unloaded,omitempty"` // why each further stamper that it cannot use failed
}

type flowID int

type openRequest struct {
	Flow      flowID           `json:"flow"`
	Layer     record.Layer     `json:"layer"`
	Operation record.Operation `json:"operation,omitempty"`
	Pair      int              `json:"pair,omitempty"`
	Token     probe.Token      `json:"token"`
	MaxSize   record.Size      `json:"max_size"`
	Wait      record.Wait      `json:"wait"`
	DSCP      uint8            `json:"dscp,omitempty"`
	Place     placement        `json:"place,omitzero"`
}

type connectRequest struct {
	Flow    flowID `json:"flow"`
	Address []byte `json:"address"`
	// Joins, if set, is the flow that this one becomes part of, and takes turns with.
	Joins flowID `json:"joins,omitempty"`
}

type attachRequest struct {
	Matches []probe.Match `json:"matches"`
	Queued  bool          `json:"queued,omitempty"` // always; the first release stamps dev_out only if asked
	// Survey has an observer look at all its interfaces, and after the next detach hook those that the probes took.
	Survey bool `json:"survey,omitempty"`
}

// order is one batch, with a task for each pair.
type order struct {
	Stamps depth  `json:"stamps"`
	Tasks  []task `json:"tasks"`
	// Window, if set, makes it a steady batch with rings of so many rows.
	Window int `json:"window,omitempty"`
	// Flows is for an observer, which has no endpoint to describe them.
	Flows []probe.Flow `json:"flows,omitempty"`
}

// stretch is the exchanges of one pair from one up to another.
type stretch struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// watchRequest begins an instrumented period of a steady batch.
type watchRequest struct {
	Period int          `json:"period"`
	Rows   []stretch    `json:"rows"`
	Flows  []probe.Flow `json:"flows,omitempty"` // for an observer
}

// fetchRequest asks for rows of a steady batch, all of one period.
type fetchRequest struct {
	Period  int       `json:"period"`
	Rows    []stretch `json:"rows"`
	Stamped bool      `json:"stamped,omitempty"` // else only the warnings and the CPU time are wanted
	Pace    int       `json:"pace,omitempty"`    // bytes a second
}

type task struct {
	Flow flowID `json:"flow"`
	probe.Schedule
	Turns live.Turns `json:"turns,omitzero"`
}

// depth is how much of an exchange is stamped.
type depth int

const (
	roundTripOnly depth = iota
	userPoints
	everyPoint
)

// batchResult is what one host got from an order.
type batchResult struct {
	Source record.Source     `json:"source"`
	CPU    *record.Scheduled `json:"cpu,omitempty"`
	Pairs  []pairResult      `json:"yields"` // one a task

	Activity *activity              `json:"activity,omitempty"`
	Counters []record.CounterChange `json:"counters,omitempty"`
}

type pairResult struct {
	Own     record.Columns `json:"own"`
	Watched probe.Stamps   `json:"watched"`
	Further []probe.Stamps `json:"further,omitempty"` // from the further stampers
	record.Notices
	Doubts    []record.Doubt   `json:"doubts,omitempty"`
	Placement record.Placement `json:"placement,omitzero"`
	// Saw has a bit for each request that a reflector answered.
	Saw []byte `json:"saw,omitempty"`
}
