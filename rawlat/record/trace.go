package record

import (
	"net/netip"
	"time"
)

// KindTrace is the kind of a file that "rawlat trace" wrote.
const KindTrace Kind = "trace"

// TraceFormat is the version of those files, whose lines a reader of FormatVersion does not know.
const TraceFormat = 3

func formatOf(kind Kind) int {
	if kind == KindTrace {
		return TraceFormat
	}
	return FormatVersion
}

// Trace says what a trace followed.
type Trace struct {
	Port uint16 `json:"port,omitempty"`
	// Program is the name of the command. Its arguments are not kept, since they may hold what it sends.
	Program string `json:"program,omitempty"`
	Rank    *Rank  `json:"rank,omitempty"`
	// Launcher means that the command starts the ranks of a job, as mpirun does.
	Launcher bool `json:"launcher,omitempty"`
	// Tracer is the name that rawlat's own threads have among the host's tasks.
	Tracer string `json:"tracer,omitempty"`
}

// Events is a stretch of what one host's kernel reported to a trace.
type Events struct {
	Host int `json:"host,omitempty"` // an index into Header.Hosts
	// Clock is the host's clock as the trace began or ended. Only a host's first and last stretch have it.
	Clock Stamp `json:"clock_ns,omitempty"`
	// Lost counts the events that are missing between the previous stretch and this one.
	Lost uint32 `json:"lost,omitempty"`
	// Unfollowed counts the times that there was no room for another connection.
	Unfollowed uint32 `json:"unfollowed,omitempty"`

	Opened []Connection `json:"opened,omitempty"`
	// Packed holds the events, as docs/reference/result-file.md specifies.
	Packed []byte `json:"packed,omitempty"`
	// Activity is what else the host did, with Plan.Explain. The Pair of each of its events is a thread's id.
	Activity *Activity `json:"activity,omitempty"`

	// Devices describes each interface that a followed connection has used, once.
	Devices []Device `json:"devices,omitempty"`
	// Cost is of the whole trace so far, so a later one replaces an earlier.
	Cost *TraceCost `json:"cost,omitempty"`
	// Command is when the traced command ran. It is written once that has ended.
	Command *Period `json:"command,omitempty"`
}

// Period is a stretch of one host's clock.
type Period struct {
	From Stamp `json:"from_ns"`
	To   Stamp `json:"to_ns"`
}

// Device is an interface, with the software that can hold a packet between a trace's stamps there and the wire.
type Device struct {
	Namespace uint32 `json:"namespace"` // the inode of its network namespace
	Index     uint16 `json:"index"`     // the low bits of its index there
	Name      string `json:"name,omitempty"`
	// Holders names that software.
	Holders []string `json:"holders,omitempty"`
}

// TraceCost is what a host measured of its own hooks.
type TraceCost struct {
	// Bare and Hooked are the median round trips of a ping-pong over a private loopback, in rounds that took
	// turns. In the hooked ones each program returned at once, so the difference is the kernel's cost of calling them.
	Bare   []time.Duration `json:"bare_ns"`
	Hooked []time.Duration `json:"hooked_ns"`
	Points []PointCost     `json:"points"`
	// Failure says why there are no such rounds.
	Failure string `json:"failure,omitempty"`
}

// PointCost is the programs at one point of a trace's events.
type PointCost struct {
	Point uint8 `json:"point"`
	// Programs is how many the kernel calls there for one message.
	Programs int `json:"programs"`
	// Total is the time within the programs, in those of their Runs that were timed.
	Runs  int64         `json:"runs,omitempty"`
	Total time.Duration `json:"total_ns,omitempty"`
}

// Connection is one end of a TCP connection.
type Connection struct {
	ID    uint32         `json:"id"` // what the events of its host call it
	Local netip.AddrPort `json:"local"`
	Peer  netip.AddrPort `json:"peer"`
	// Namespace is the inode of the socket's network namespace.
	Namespace uint32 `json:"namespace,omitempty"`
	// Key is a digest of the two initial sequence numbers, and so is equal at both ends.
	Key uint64 `json:"key,string"`
	// Connected means that this end made the connection, and the other accepted it.
	Connected bool `json:"connected,omitempty"`
	// Sent and Received are the bytes from before the trace took it up.
	Sent     int64 `json:"sent,omitempty"`
	Received int64 `json:"received,omitempty"`
}

// Delay is some of the time of a turn that the trace's own events account for.
type Delay struct {
	Cause string
	Host  Role
	After Place // the start of the stretch that it lies in
	Time  time.Duration
}

// RetransmissionDelay is the Cause of a wait for lost bytes to be sent again.
const RetransmissionDelay = "retransmission"
