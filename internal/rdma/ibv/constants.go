package ibv

import "fmt"

// Transport is the kind of a queue pair.
type Transport int32

// The transports.
const (
	RC Transport = 2
	UD Transport = 4
)

// Opcode is what a posted request does.
type Opcode int32

// The opcodes.
const (
	Write    Opcode = 0
	Send     Opcode = 2
	Read     Opcode = 4
	FetchAdd Opcode = 6
)

// Access is a set of permissions on memory.
type Access uint32

// The permissions.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
	// RelaxedOrdering lets the device's writes pass each other on the bus, so only a completion says that all have landed.
	RelaxedOrdering Access = 1 << 20
)

// PortState is the logical state of a port.
type PortState int32

// The port states that rawlat tells apart.
const (
	PortInit   PortState = 2 // cabled, but not yet set up by a subnet manager
	PortArmed  PortState = 3
	PortActive PortState = 4
)

// GIDType says how packets from a GID are framed.
type GIDType uint32

// The GID types.
const (
	InfiniBand GIDType = iota
	RoCEv1
	RoCEv2
)

func (t GIDType) String() string {
	switch t {
	case InfiniBand:
		return "InfiniBand"
	case RoCEv1:
		return "RoCE v1"
	case RoCEv2:
		return "RoCE v2"
	}
	return fmt.Sprintf("GID type %d", uint32(t))
}

// Status is the outcome of a work request.
type Status int32

// The outcomes that rawlat tells apart.
const (
	Success       Status = 0
	Flushed       Status = 5 // the queue pair had already failed
	RetryExceeded Status = 12
)

// Stamping is how a completion queue stamps its completions.
type Stamping uint64

// The ways of stamping.
const (
	Unstamped  Stamping = 0
	InTicks    Stamping = withTimestamp // of the device's Clock
	InRealTime Stamping = withWallClock
)

// GRHSize is the room that a datagram's receive buffer needs before the message.
const GRHSize = 40

const (
	transportIB     = 0
	transportIWARP  = 1
	transportEFA    = 4 // "unspecified", which no other driver of Linux says
	linkEthernet    = 2
	portNeedsGRH    = 1
	sendInline      = 1 << 3
	withLength      = 1 << 0
	withTimestamp   = 1 << 7
	withWallClock   = 1 << 11
	stateInit       = 1
	stateReceiving  = 2
	stateSending    = 3
	setState        = 1 << 0
	setAccess       = 1 << 3
	setPartition    = 1 << 4
	setPort         = 1 << 5
	setQKey         = 1 << 6
	setRoute        = 1 << 7
	setMTU          = 1 << 8
	setTimeout      = 1 << 9
	setRetries      = 1 << 10
	setRNRRetries   = 1 << 11
	setReceivePSN   = 1 << 12
	setReadsPosted  = 1 << 13
	setRNRTimer     = 1 << 15
	setSendPSN      = 1 << 16
	setReadsAnswers = 1 << 17
	setPeerQPN      = 1 << 20
)
