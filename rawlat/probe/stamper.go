package probe

import (
	"io"
	"net/netip"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Stamper stamps other code's packets as they pass through the kernel.
type Stamper interface {
	Source() record.Source
	// Load prepares the Stamper, or says why this host cannot use it. Calls
	// after the first return the same answer at once.
	Load() error
	// Attach puts hooks on for one round.
	Attach(Site) (Hooks, error)
}

// PointStamper is a Stamper with points that package record does not name.
type PointStamper interface {
	Stamper
	Points() []Point
}

// Site is where a Stamper attaches.
type Site struct {
	Role       record.Role
	Interfaces []string
	// Matches lists the kinds of flow that will be watched, so that no hook is attached in vain.
	Matches []Match
	// Peer is the far end, which tells the way through a bridge or a tunnel. It is the zero address on a box.
	Peer netip.Addr
	// Survey asks a box's Stamper to look at every interface if it can, and to give in Stamps.Placement
	// those by which the packets first come in and last go out. Interfaces is then a guess, and may be empty.
	Survey bool
	// Keep, unless it is nil, holds something from round to round. It calls open unless it has a thing of that name,
	// and closes what that returns, if anything, when the session ends.
	Keep func(name string, open func() (io.Closer, error)) error
}

// Hooks is a Stamper that is attached.
type Hooks interface {
	// Watch starts stamping one batch of a flow. Several may be watched at once.
	Watch(Flow) (Watch, error)
	Close() error
}

// Watch is one batch being stamped.
type Watch interface {
	// Collect ends the watch. It must be called exactly once.
	Collect() (Stamps, error)
}

// Match is how the packets of a flow are recognised and numbered.
type Match string

// The ways of matching.
const (
	MatchFrame     Match = "frame"     // by the header, in a frame of EtherType 0x88B5
	MatchDatagram  Match = "datagram"  // by the header, in a UDP datagram
	MatchStream    Match = "stream"    // by the header, at the start of a TCP segment
	MatchHandshake Match = "handshake" // by the server's address, and then by the client's port and initial sequence number
	// MatchRoCE is by queue pair and packet sequence number, in RoCEv2. Datagrams
	// go by the header, because a lost one shifts the numbers of later replies.
	MatchRoCE  Match = "roce"
	MatchEcho  Match = "echo"  // by the header, in the data of an ICMP echo
	MatchSTAMP Match = "stamp" // by the ports, and the sender's sequence number
)

// Flow describes the packets of one batch.
type Flow struct {
	Match Match  `json:"match"`
	Token Token  `json:"token,omitempty"`
	First uint32 `json:"first,omitempty"`
	Count int    `json:"count"`
	// Size is that of a message, for MatchStream.
	Size record.Size `json:"size,omitempty"`
	// Server is where the requests go, for MatchHandshake and MatchSTAMP. An unspecified address means any, as across NAT.
	Server netip.AddrPort `json:"server,omitzero"`
	// Ports is those of the two ends of a UDP or TCP flow. It is set only in a run that looks for drops.
	Ports [2]uint16 `json:"ports,omitzero"`
	// Request and Reply number the packets of the first exchange, for MatchRoCE.
	Request Packets `json:"request,omitzero"`
	Reply   Packets `json:"reply,omitzero"`
	// Completion is, on a kernel RDMA device, the work request id whose
	// completion delivers the first exchange to this host, for socket_in. Its
	// upper half marks the flow and its lower half counts. 0 means none.
	Completion uint64 `json:"-"`
	// Socket is this host's receiving socket, for socket_in. 0 means none.
	Socket int `json:"-"`
	// Received is, for MatchStream, the bytes that the socket gets before the
	// first exchange. 0 means those that it has got when the watch begins.
	Received uint64 `json:"-"`
	// Interface is where the packets cross this host, if that may be off Spec.Path.
	Interface string `json:"-"`
	// Sockets is set for MatchSTAMP, and where several sockets take turns. It then stands for Socket and Received.
	Sockets *Sockets `json:"sockets,omitempty"`
}

// Sockets is the sockets that carry a batch on this host.
type Sockets struct {
	List []Socket `json:"list"`
	// Turn returns the index of the socket that carries an exchange.
	Turn func(exchange int) int `json:"-"`
}

// Socket has the fields of Flow that differ from socket to socket.
type Socket struct {
	Port      uint16 `json:"port"`
	FD        int    `json:"-"`
	Received  uint64 `json:"-"`
	Interface string `json:"-"`
}

// Packets is one direction of an RDMA connection.
type Packets struct {
	To  netip.Addr `json:"to"`
	QPN uint32     `json:"qpn"` // at that address
	PSN uint32     `json:"psn"`
}

// Stamps is what a Watch saw. Row i of the columns is exchange i of the batch,
// unless Keys is set.
type Stamps struct {
	Columns record.Columns `json:"columns"`
	// Hooks says what each column's stamps cost, so that the analysis can take that out. A column
	// that has none is taken to cost as much as one call of a BPF program and its return.
	Hooks []record.Hook `json:"hooks,omitempty"`
	// Keys names each row of a MatchHandshake flow, alike on every host.
	Keys []uint64 `json:"keys,omitempty"`
	// Cookies is, on the prober, the socket of each such row. For such a flow it is never nil.
	Cookies []uint64 `json:"-"`
	record.Notices
	// Holds is this host's software that lies between the outermost of these stamps and the wire.
	Holds     []record.Unstamped `json:"holds,omitempty"`
	Placement record.Placement   `json:"placement,omitzero"`
}
