package analysis

import (
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Series is what a run found for one series. Every time is a full round trip
// or a part of one. Stats that were not measured are nil.
type Series struct {
	record.Series
	// Name is a short label that tells the series from the others of its run.
	Name string `json:"name"`
	// Sweep is Name without the size.
	Sweep string `json:"-"`
	// Bounds is equal for series whose components begin and end at the same points.
	Bounds string `json:"-"`

	Sent       int `json:"sent"` // bare rounds included
	Lost       int `json:"lost"`
	Late       int `json:"late"`
	Duplicates int `json:"duplicates"`
	// Retransmitted counts the exchanges in which a message was sent again.
	Retransmitted int `json:"retransmitted"`
	// RetransmittedUnknown is set for a file of a release that did not count them.
	RetransmittedUnknown bool `json:"-"`
	// Unsent counts the probes that the prober's own host failed to send. They are neither in Sent nor in Lost.
	Unsent int `json:"unsent,omitempty"`
	// Unstamped and OutOfOrder count the answered exchanges of instrumented
	// rounds that are not in the breakdown.
	Unstamped  int `json:"unstamped"`
	OutOfOrder int `json:"out_of_order"`
	// Switching counts those of a steady open loop that were sent while hooks went on
	// or off. They are not meant to be split.
	Switching int `json:"switching,omitempty"`
	// Sampled counts those that were sent while the hosts sampled their kernels. Of the times, only AllRTT has them.
	Sampled int `json:"sampled,omitempty"`
	// Disturbed counts those that are left out of RTT because rawlat was at work on a loop's CPU. AllRTT has them.
	Disturbed int `json:"disturbed,omitempty"`

	// StampSource is a record.Source, or several joined by "+" where the hosts differ.
	StampSource string `json:"stamp_source"`
	// StampedShare is the share of InstrumentedRTT's exchanges, Switching apart, that are in the breakdown.
	StampedShare float64 `json:"stamped_share"`
	// JoinedShare is, in a trace, the share of the turns that both hosts saw whole.
	JoinedShare *float64 `json:"joined_share,omitempty"`

	// RTT is the round trips to quote: those of the path with nothing attached. A closed loop's are
	// BareRTT. An open loop's are of all rounds less Instrument, as are those of a short series.
	RTT             *Stats `json:"rtt_ns"`
	InstrumentedRTT *Stats `json:"instrumented_rtt_ns"` // of the rounds with hooks, as they ran
	BareRTT         *Stats `json:"bare_rtt_ns"`         // of the rounds with no hook attached
	AllRTT          *Stats `json:"all_rtt_ns"`          // of both kinds together, as they ran
	// Instrument is what the hooks add to a typical exchange, and has been taken out of every part below.
	// It is unknown for a file that does not say where they lie, whose parts then include them.
	Instrument Estimate `json:"instrument_ns"`
	// ProbeEffect is that cost as the bare rounds alone show it.
	ProbeEffect Estimate `json:"probe_effect_ns"`

	// StampedRTT covers the exchanges in the breakdown. The means of the
	// components add up to its mean, and so do those of the segments.
	StampedRTT *Stats     `json:"stamped_rtt_ns"`
	Components Components `json:"components_ns"`
	Switch     *Stats     `json:"switch_ns"`      // the part of Network in all observed boxes, both ways
	Hops       []Hop      `json:"hops,omitempty"` // those boxes, in the order of the path
	Segments   Segments   `json:"segments_ns"`
	// AtMost bounds each component, and Switch, of which some time may lie in a segment of another name.
	// Its own Stats, if it has any, are then a lower bound.
	AtMost map[Component]*Stats `json:"at_most_ns,omitempty"`
	// Spans are intervals that may overlap the segments, such as SYN to SYN-ACK.
	Spans Segments `json:"spans_ns"`

	Directions Directions `json:"directions"`
	// Flows and FlowGroups are set for a run with Plan.Flows.
	Flows      []Flow      `json:"flows,omitempty"`
	FlowGroups []FlowGroup `json:"flow_groups,omitempty"`
	// Stragglers is the pairs that the figures above do not do justice to.
	Stragglers []Straggler `json:"stragglers,omitempty"`

	Typical *Journey `json:"typical"` // the exchanges near p50
	Tail    *Journey `json:"tail"`    // the exchanges near p99

	// Bandwidth is what the size and the median of RTT imply; 0 without one.
	Bandwidth record.BitRate `json:"bits_per_second,omitempty"`
	// Rate is the exchanges answered in a second, by all pairs together.
	Rate float64        `json:"achieved_per_second,omitempty"`
	Load record.BitRate `json:"load_bits_per_second,omitempty"` // achieved by the bulk streams
	// Schedule is nil for a closed loop.
	Schedule *Schedule `json:"schedule,omitempty"`
	// CPU is the measuring thread's CPU time for one exchange, on each end. It is nil for a file that does not say.
	CPU map[record.Role]Nanos `json:"cpu_ns"`
	// CPUWithHooks means that the series has no bare round, so that CPU includes the hooks and is an upper bound.
	CPUWithHooks bool `json:"cpu_includes_hooks,omitempty"`
	// Polled is, for record.BusyPoll, the packets in each exchange that a host took from its driver by polling.
	Polled map[record.Role]float64 `json:"polled_packets,omitempty"`
	// RunQueue is the share of the time that each host's threads were runnable but kept off the CPU.
	RunQueue map[record.Role]float64 `json:"run_queue_share,omitempty"`

	// Carriage is set for the layer mpi.
	*Carriage

	// Placement is where each host really sent and received the series.
	Placement record.Placements `json:"placement,omitempty"`

	// Counters holds the error counters of each host's RDMA port that moved during the series.
	Counters []record.CounterChange `json:"counters"`

	// Drift is the later rounds' median less the earlier ones'; 0 unless that is large and beyond chance.
	Drift Nanos `json:"drift_ns,omitempty"`
	// Humps holds the median of each hump of a two-humped distribution.
	Humps []Nanos `json:"humps_ns,omitempty"`

	Explanation
	Profile
	// SlowestSplit is at most 100 of the exchanges in the breakdown, the slowest first.
	SlowestSplit []breakdown.SlowExchange `json:"-"`

	// Doubts is always empty. It keeps the key for the programs that read it.
	Doubts [0]struct{} `json:"doubts"`

	edges     record.Placements // Placement, of the batches that eBPF stamped
	boxLacks  []record.Unstamped
	peerClock breakdown.PeerClock // the worst of its batches
	sendError string              // of the first probe that was Unsent
	impostor  *record.Doubt       // in an old file, that something else answered

	// Distribution and Timeline describe RTT, in at most 200 points each.
	Distribution []Quantile `json:"-"`
	Timeline     []Moment   `json:"-"`
	// Course is all its exchanges by the clock, in at most 200 stretches.
	Course []Stretch `json:"-"`
}

// Undisturbed returns RTT.
func (s *Series) Undisturbed() *Stats { return s.RTT }
