// Package benchlog reads the output of other benchmarks as people post it, and
// says what each figure means. One cleaning step is shared; each tool then has
// an entry in a table of formats, or a short reader of its own.
package benchlog

import (
	"fmt"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Log is what a text held.
type Log struct {
	Runs    []Run
	Omitted []Omission
}

// Omission is something that looked like a result and was not read.
type Omission struct {
	Line  int
	Cause string
}

func (o Omission) String() string { return fmt.Sprintf("line %d: %s", o.Line, o.Cause) }

// Tool names a family of programs that print alike.
type Tool string

// The tools.
const (
	OSULatency   Tool = "osu_latency"
	OSUBw        Tool = "osu_bw"
	OSUBibw      Tool = "osu_bibw"
	OSUMbwMr     Tool = "osu_mbw_mr"
	Perftest     Tool = "perftest"
	IbvPingpong  Tool = "ibv_pingpong"
	IMB          Tool = "imb"
	Sockperf     Tool = "sockperf"
	Netperf      Tool = "netperf"
	Qperf        Tool = "qperf"
	NetPIPE      Tool = "netpipe"
	UCXPerftest  Tool = "ucx_perftest"
	FiPingpong   Tool = "fi_pingpong"
	Fabtests     Tool = "fabtests"
	SfntPingpong Tool = "sfnt-pingpong"
	Eflatency    Tool = "eflatency"
	Iperf        Tool = "iperf"
	Iperf3       Tool = "iperf3"
	Fping        Tool = "fping"
	IRTT         Tool = "irtt"
	Ping         Tool = "ping"
	Table        Tool = "table"
	Claim        Tool = "claim" // a bare figure, typed on the command line
)

// Convention says what a run's figures measure.
type Convention string

// The conventions.
const (
	HalfRTT Convention = "half-rtt"
	FullRTT Convention = "rtt"
	Unsaid  Convention = "unsaid" // a time that may be either of the two
	Stream  Convention = "stream" // a bandwidth, with no round trip in it
)

// Transport is what carried a run's messages. The zero value is unknown.
type Transport string

// The transports.
const (
	TCP    Transport = "tcp"
	UDP    Transport = "udp"
	ICMP   Transport = "icmp"
	RDMA   Transport = "rdma"
	Bypass Transport = "bypass" // Onload, VMA, DPDK and the like
)

// transports has the tools' own names for them.
var transports = map[string]Transport{"tcp": TCP, "udp": UDP, "rc": RDMA, "uc": RDMA, "ud": RDMA, "xrc": RDMA}

// Statistic is how a tool reduces its exchanges to one figure.
type Statistic string

// The statistics.
const (
	Mean   Statistic = "mean"
	Median Statistic = "median"
)

// Run is one printed block of results.
type Run struct {
	Tool       Tool
	Test       string // the program or test, as the tool names it
	Line       int
	Convention Convention
	Basis      string // why that convention applies
	Statistic  Statistic
	Transport  Transport
	Points     []Point

	Void     string // why its figure measures nothing, and is left out of its point
	Caveat   string // why the figures may honestly exceed the link's rate
	SameEnds string // the address or name that both ends had, if they had the same
	Unlike   string // how its exchanges differ from one message and an answer of the same size

	Summed     int  // how many directions and ports a stream's rate adds up; 0 is one
	MayBeSent  bool // a stream's rate may be the sender's, of which only a part arrived
	Fetch      bool // a full round trip carries the payload once, as an RDMA READ does
	Paced      bool // it rests between exchanges
	BestTrial  bool // each figure is the lowest of several means
	OnGPU      bool // the messages lay in a GPU's memory
	Duplicates bool // some requests were answered twice

	Lost      float64 // the share of messages
	LossBasis string  // how Lost was worked out, if the log does not state it
	Slowest   float64 // the longest round trip in nanoseconds, or 0
	SetApart  *SetApart
}

// SetApart is a first reply that was left out of a run's mean, and the mean with it, in nanoseconds.
type SetApart struct{ First, Mean float64 }

// Point is one row of a run. It has a Time, or in a Stream a Rate; a pipelined test has both.
type Point struct {
	Line int
	Size *record.Size // nil where the tool does not print it
	Time Figure       // nanoseconds, as printed: not yet doubled
	Rate Figure       // bits per second

	// Carried is the least payload that must cross the link in turn during one
	// round trip, where that is not simply Size each way.
	Carried record.Size
}

// Figure is a printed number and how far rounding may have moved it.
type Figure struct{ Value, Slack float64 }

func (f Figure) times(factor float64) Figure { return Figure{f.Value * factor, f.Slack * factor} }

func (f Figure) plus(g Figure) Figure { return Figure{f.Value + g.Value, f.Slack + g.Slack} }

// Most is the largest value that would have been printed so.
func (f Figure) Most() float64 { return f.Value + f.Slack }

// Least is the smallest value that would have been printed so.
func (f Figure) Least() float64 { return max(f.Value-f.Slack, 0) }

// RTT is the point's full round trip, in nanoseconds, when its time is read by a convention.
func (p Point) RTT(convention Convention) Figure {
	if convention == HalfRTT {
		return p.Time.times(2)
	}
	return p.Time
}

// Readings lists the conventions that the run may follow.
func (r Run) Readings() []Convention {
	if r.Convention == Unsaid {
		return []Convention{HalfRTT, FullRTT}
	}
	return []Convention{r.Convention}
}

// Options supplies what a text leaves unsaid. It never overrides the text.
type Options struct {
	Convention Convention    // HalfRTT or FullRTT
	Unit       time.Duration // of a plain table's times
	Size       *record.Size
}
