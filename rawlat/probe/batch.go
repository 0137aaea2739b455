package probe

import (
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Schedule is the part of a batch that both ends know.
type Schedule struct {
	Size record.Size `json:"size"`
	// Wait is the way of this batch, for a layer that lists some in its LayerTraits.
	Wait record.Wait `json:"wait,omitempty"`
	// First is the sequence number of the first exchange. It grows from batch
	// to batch and wraps, so a straggler from an earlier batch can be told apart.
	First uint32 `json:"first"`
	// Count is the number of exchanges, of which the first Warmup are dropped later.
	Count  int `json:"count"`
	Warmup int `json:"warmup"`
	// Patience is how long a peer may stay silent before Run returns ErrSilent.
	Patience time.Duration `json:"patience"`
	// Delay is spun away between receiving a message and stamping it user_recv.
	// It is the known delay of "lab --inject userspace".
	Delay time.Duration `json:"delay,omitempty"`
}

// Batch is one flow's work in one round, and the stamps that come of it.
//
// A prober always fills the request's user_send and the reply's user_recv. A
// reflector fills the request's user_recv and the reply's user_send unless
// Stamps is SourceNone. It returns once it has answered every exchange or
// Stop is set.
type Batch struct {
	Schedule
	Role record.Role
	// Stamps is the source for this batch. The endpoint reads SourceSocket and
	// SourceHardware stamps itself if it can; SourceEBPF is a Stamper's work.
	Stamps record.Source

	// Due, if not nil, makes the prober an open loop after its warm-up: exchange
	// Warmup+i is sent Due[i] after the warm-up's end, answered or not, and that
	// time is stamped as the request's due point.
	Due []time.Duration
	// Pause is the idle time between the exchanges of a closed loop.
	Pause time.Duration
	// Timeout is how long a closed loop waits for a reply before it moves on.
	Timeout time.Duration

	// Ready must be called once, after all set-up and just before the loop.
	Ready func()
	// Stop is set when the batch must end. A loop looks at it at least every 50 ms.
	Stop atomic.Bool
	// Live is for rawlat's own layers. Another has no use for it.
	Live live.Loop

	Columns    record.Columns
	Late       int
	Duplicates int
	record.Notices
	Holds     []record.Unstamped // software of this host beyond its outermost stamps
	Placement record.Placement
	// Transfers is where the bytes went, of a layer that chooses its own links.
	Transfers []record.Transfer
	// Scheduled and Usage are set by an endpoint whose loop runs on another thread than Run, and are of that one.
	Scheduled *record.Scheduled
	Usage     *record.Usage
	// Cookies holds, for a flow matched by MatchHandshake, the cookie of each exchange's socket.
	Cookies []uint64
}

// ErrSilent is returned by Run when nothing came from the peer for Schedule.Patience.
var ErrSilent = notice.Errorf(notice.NoReply, "no reply")

// Column adds a column of Count missing stamps. Its pages are touched, so the
// timed loop takes no fault on them.
func (b *Batch) Column(direction record.Direction, point record.Point) []record.Stamp {
	stamps := make([]record.Stamp, b.Live.Rows(b.Count))
	clear(stamps)
	place := record.Place{Host: b.Role, Direction: direction, Point: point}
	b.Columns = append(b.Columns, record.Column{Place: place, Stamps: stamps})
	return stamps
}

// Now reads record.HostClock.
//
//go:nosplit
func Now() record.Stamp { return record.Stamp(hot.Now()) }
