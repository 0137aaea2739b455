// Package event is what a trace records: how far a connection's two streams had
// come at some point of a host. It packs events for the result file.
package event

import "github.com/rawlat/rawlat/rawlat/record"

// Point is where an event happened. The numbers are in result files and in bpf/trace/state.h.
type Point uint8

// The points. Unless it says otherwise, Sent is the bytes written so far and Received the bytes read.
const (
	UserSend Point = iota // a call that sends; Sent is from before it
	DevOut                // a segment leaves; Sent is its first byte, and Received what it acknowledges
	// DevIn is a segment coming in, with Sent and Received the other way round. Only format 2 has it
	// as an event. Later ones have the time in the SocketIn that follows.
	DevIn
	SocketIn    // Received is the bytes that can be read
	UserRecv    // a call has read
	Closed      // the socket is gone
	Connecting  // the SYN is about to leave
	Established // the handshake is over, or the trace has taken up an older connection
	Shut        // this end will send no more, but may still read
	// Copy is where bytes are taken from the socket. It makes no event of its own, but its hook has a cost.
	Copy
	Points // how many there are
)

// Signs is what a socket's state showed at an event. The bits are in result files and in bpf/trace/state.h.
type Signs uint16

// The signs, and the points that have them.
const (
	// Unacknowledged, at UserSend: bytes that left earlier are not yet acknowledged.
	Unacknowledged Signs = 1 << iota
	// Nagle, at DevOut: Nagle's algorithm is on, the segment is short, and all before it are acknowledged.
	Nagle
	// NoBacklog, at DevOut: no earlier segment is waiting in a queue on the path.
	NoBacklog
	// WindowFull, at DevOut and SocketIn: the receiver's window has too little room for more.
	WindowFull
	// BufferFull, at DevOut: the socket's send buffer has no room for more.
	BufferFull
	// AfterDelayedACK, at SocketIn: less than a segment came in answer to an ACK that this end had delayed.
	AfterDelayedACK
	// ReportedLate, at UserRecv: the event comes after later ones, as a read by splice does.
	ReportedLate
	// OtherNamespace, at SocketIn: the segment passed no device of the socket's own network namespace.
	OtherNamespace
	// FromThisKernel, at SocketIn: its sender runs on this kernel too, and so passes these hooks.
	FromThisKernel
	// AtEdge, at SocketIn: FirstIn is from where the driver handed the segment on, or earlier.
	AtEdge
)

// Has reports whether any of some signs is set.
func (s Signs) Has(some Signs) bool { return s&some != 0 }

// Event is one observation of one end of a connection.
type Event struct {
	At         record.Stamp
	Connection uint32
	// Sent and Received are the low bits of offsets in the outgoing and the incoming stream.
	Sent, Received uint32
	Point          Point
	Signs          Signs

	// Device is the low bits of an interface's index, at DevOut and SocketIn.
	Device uint16
	// Length is a segment's bytes of payload.
	Length uint32

	// Thread made the call, at UserSend and UserRecv. Sleeps is the low bits of how often it has gone to sleep.
	Thread uint32
	Sleeps uint16

	// The rest is of the segments that a SocketIn has queued. Acknowledged is the low bits of what the first one
	// acknowledges, and Hops the number of this kernel's other namespaces that it came through.
	Hops         uint8
	Acknowledged uint32
	// FirstIn is when the one with the first byte came in, and LastIn when the latest did. They may be Missing.
	FirstIn, LastIn record.Stamp
}

// IsCall reports whether a program made the event itself.
func (e *Event) IsCall() bool { return e.Point == UserSend || e.Point == UserRecv }

// Widen returns the offset with these low bits that is nearest to a known one.
func Widen(low uint32, near int64) int64 { return near + int64(int32(low-uint32(near))) }
