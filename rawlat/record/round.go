package record

import (
	"cmp"
	"slices"
	"time"
)

// Round is one visit, in shuffled order, to every closed loop under one load. A
// steady open loop has rounds of its own, which follow one another without a pause.
type Round struct {
	Index int `json:"index"`
	// Instrumented is false in a bare round, which has no hook attached and
	// only the prober's own stamps.
	Instrumented bool    `json:"instrumented"`
	Batches      []Batch `json:"batches"`
}

// Batch is one series' exchanges within one round. Several pairs' exchanges
// follow one another. Warm-up is not recorded.
type Batch struct {
	Series  SeriesID      `json:"series"`
	Offset  time.Duration `json:"offset_ns"`  // of its start, from Header.Started
	Elapsed time.Duration `json:"elapsed_ns"` // from the first send to the last reply

	// Sent is the length of every column. An exchange without the prober's
	// user_recv stamp was lost.
	Sent int `json:"sent"`
	// Late counts replies that came after their timeout. They keep their stamps.
	Late       int `json:"late,omitempty"`
	Duplicates int `json:"duplicates,omitempty"`
	// Switching counts the answered exchanges of a steady open loop that have only a
	// round trip, because hooks were going on or off.
	Switching int `json:"switching,omitempty"`
	// LostRequests lists the rows of lost exchanges that the reflector says it never saw, and
	// LostReplies those that it answered. Both rise. Of a reflector that does not say, both are empty.
	LostRequests []int  `json:"lost_requests,omitempty"`
	LostReplies  []int  `json:"lost_replies,omitempty"`
	Flows        *Flows `json:"flows,omitempty"`
	// Retransmitted lists, rising, the rows in which a message was sent again.
	Retransmitted []int `json:"retransmitted,omitempty"`
	// Failures says why exchanges got no reply, where that is known. Its rows rise.
	Failures []Failure `json:"failures,omitempty"`
	// Blocked lists the ends whose program was kept from later messages, because its socket had no room for one.
	Blocked []Role `json:"blocked,omitempty"`
	// Holds is the hosts' software that lies beyond their outermost stamps, on the side of the network.
	Holds []Unstamped `json:"holds,omitempty"`

	Sources   map[Role]Source    `json:"sources,omitempty"`
	CPU       map[Role]Scheduled `json:"cpu,omitempty"`
	Usage     map[Role]Usage     `json:"usage,omitempty"`
	Placement Placements         `json:"placement,omitempty"`
	Load      BitRate            `json:"load_bits_per_second,omitempty"` // achieved by the bulk streams
	Notices
	Doubts []Doubt `json:"doubts,omitempty"` // only in old files
	// Transfers is what each end's MPI library sent and received during a batch of that layer, its warm-up included.
	Transfers map[Role][]Transfer `json:"transfers,omitempty"`
	// Counters holds the error counters that moved during the batch, its warm-up included.
	Counters []CounterChange `json:"counters,omitempty"`

	// Activity is what else each host did, in an instrumented round of a run with Plan.Explain.
	Activity map[Role]*Activity `json:"activity,omitempty"`
	// PairRows counts the exchanges of each pair, if there are several. An old file has it only with Activity.
	PairRows []int `json:"pair_rows,omitempty"`
	// Delays is, by row, what the turns of a trace show of their own causes. No file holds it.
	Delays [][]Delay `json:"-"`

	// Sampled marks a batch of an instrumented round during which hosts sampled their kernels, for Plan.Stages.
	// That disturbs its exchanges, so their times serve only to place the Samples.
	Sampled bool              `json:"sampled,omitempty"`
	Samples map[Role]*Samples `json:"samples,omitempty"`

	// Disturbed marks the exchanges of an open loop that were sent while rawlat switched hooks or collected stamps
	// on a CPU that a loop needed. None of them took over Stall, which that work does not cause.
	Disturbed bool `json:"disturbed,omitempty"`

	// Hooks is what the stamps cost. It is empty in a bare round, and in a file of a release that did not measure that.
	Hooks   []Hook  `json:"hooks,omitempty"`
	Columns Columns `json:"columns"`
}

// Stall is a round trip too long to be put down to the work that a Disturbed batch met.
const Stall = 10 * time.Millisecond

// SetAside reports whether rawlat's own doing slowed the batch's exchanges, so that only their losses count.
func (b *Batch) SetAside() bool { return b.Sampled || b.Disturbed }

// Rows is the exchanges from one up to, but not including, another. The first is 0.
type Rows struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// Len returns the number of exchanges.
func (r Rows) Len() int { return r.To - r.From }

// Pairs returns the rows of each pair. Those that PairRows does not account for make up a last one.
func (b *Batch) Pairs() (pairs []Rows) {
	const most = 255
	from := 0
	for _, count := range b.PairRows[:min(len(b.PairRows), most)] {
		to := from + min(max(count, 0), b.Sent-from)
		pairs, from = append(pairs, Rows{from, to}), to
	}
	if from < b.Sent || pairs == nil {
		pairs = append(pairs, Rows{from, b.Sent})
	}
	return pairs
}

// Failure is exchanges in a row that got no reply, for one known reason.
type Failure struct {
	From  int          `json:"from"` // the first row
	To    int          `json:"to"`   // the row after the last
	Cause FailureCause `json:"cause"`
	Error string       `json:"error,omitempty"` // the system's own words
}

// FailureCause is why an exchange failed.
type FailureCause string

// The causes of a Failure.
const (
	Refused FailureCause = "refused" // the far end said no, as by a reset or "port unreachable"
	Unsent  FailureCause = "unsent"  // the prober's own host could not send it, so the path lost nothing
)

// Scheduled is how a host's measuring threads fared during a batch, summed over the threads.
type Scheduled struct {
	Wall     time.Duration `json:"wall_ns"`
	RunQueue time.Duration `json:"run_queue_ns"` // runnable, but kept off the CPU
}

// Source is where a host's stamps come from.
type Source string

// The stamp sources.
const (
	SourceAuto     Source = "auto"     // only in a plan: the best that each host has
	SourceNone     Source = "none"     // the round trip alone
	SourceUser     Source = "user"     // only stamps that the programs take themselves
	SourceSocket   Source = "socket"   // SO_TIMESTAMPING in software
	SourceHardware Source = "hardware" // the adapter's clock, besides software stamps
	SourceEBPF     Source = "ebpf"
)

// Failed reports whether a row is among the Failures with a cause.
func (b *Batch) Failed(row int, cause FailureCause) bool {
	i, _ := slices.BinarySearchFunc(b.Failures, row, func(f Failure, row int) int { return cmp.Compare(f.To-1, row) })
	return i < len(b.Failures) && b.Failures[i].From <= row && b.Failures[i].Cause == cause
}
