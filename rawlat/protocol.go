package rawlat

import (
	"net"
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A prober drives each server through these requests, one at a time:
//
//	hello, { open, connect }..., { [attach], { start, collect }..., [detach] }...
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

	connectLimit = 4 * time.Second  // for a layer's Connect
	callLimit    = 10 * time.Second // for a server's answer
	setUpLimit   = 25 * time.Second // for one that may have to load drivers or BPF programs
	batchLimit   = 10 * time.Minute
	maxPatience  = 2 * time.Minute
)

// idleLimit is how long a server waits for a prober's next request. Tests shorten it.
var idleLimit = 30 * time.Second

// request has exactly one field set.
type request struct {
	Hello   *hello          `json:"hello,omitempty"`
	Open    *openRequest    `json:"open,omitempty"`
	Connect *connectRequest `json:"connect,omitempty"`
	Release []flowID        `json:"release,omitempty"`
	Sink    bool            `json:"sink,omitempty"` // open a port for bulk TCP
	Attach  *attachRequest  `json:"attach,omitempty"`
	Detach  bool            `json:"detach,omitempty"`
	Start   *order          `json:"start,omitempty"`
	Collect bool            `json:"collect,omitempty"`
	// Enlist, in place of hello, begins the protocol of package agent.
	Enlist *agent.Enlist `json:"enlist,omitempty"`
}

// refusal is the response that carries an error.
func refusal(err error) response { return response{Error: err.Error(), Code: code.Of(err)} }

type response struct {
	Error   string        `json:"error,omitempty"`
	Code    record.Code   `json:"code,omitempty"` // of Error
	Welcome *welcome      `json:"welcome,omitempty"`
	Address []byte        `json:"address,omitempty"`
	Traits  *probe.Traits `json:"traits,omitempty"`
	Port    uint16        `json:"port,omitempty"`
	Result  *batchResult  `json:"harvest,omitempty"`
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
	// Ends tells an observer whose packets it is to stamp.
	Ends []end `json:"ends,omitempty"`
}

type end struct {
	Address netip.Addr       `json:"address"`
	MAC     net.HardwareAddr `json:"mac,omitempty"`
}

type welcome struct {
	Host      record.Host   `json:"host"`
	End       end           `json:"end,omitzero"`
	Crowded   bool          `json:"crowded,omitempty"`  // its threads must share cores
	Fallback  string        `json:"fallback,omitempty"` // why it has no eBPF
	Abilities []ability     `json:"abilities,omitempty"`
	Points    []probe.Point `json:"points,omitempty"`   // of its stampers
	Unloaded  []string      `json:"unloaded,omitempty"` // why each further stamper that it cannot use failed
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
}

type connectRequest struct {
	Flow    flowID `json:"flow"`
	Address []byte `json:"address"`
}

type attachRequest struct {
	Matches []probe.Match `json:"matches"`
	Queued  bool          `json:"queued,omitempty"`
}

// order is one batch, with a task for each pair.
type order struct {
	Stamps depth  `json:"stamps"`
	Tasks  []task `json:"tasks"`
	// Flows is for an observer, which has no endpoint to describe them.
	Flows []probe.Flow `json:"flows,omitempty"`
}

type task struct {
	Flow flowID `json:"flow"`
	probe.Schedule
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
}

type pairResult struct {
	Own      record.Columns `json:"own"`
	Watched  probe.Stamps   `json:"watched"`
	Further  []probe.Stamps `json:"further,omitempty"` // from the further stampers
	Codes    record.Codes   `json:"codes,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
	Doubts   []record.Doubt `json:"doubts,omitempty"`
}
