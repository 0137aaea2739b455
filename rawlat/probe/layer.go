// Package probe defines rawlat's two plugin interfaces. A Layer makes
// exchanges; a Stamper watches them pass through the kernel.
package probe

import (
	"context"
	"net/netip"

	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Layer is one way of making an exchange. Both hosts need a Layer of the same name.
type Layer interface {
	Name() record.Layer
	// Open makes one end of one flow. Its error is shown to the user as the
	// reason why the layer was skipped, so it names the cause and the fix.
	Open(Spec) (Endpoint, error)
}

// LayerTraits is what is known of a Layer before it is opened. A Layer for which the zero value is not
// right has a method Traits() LayerTraits.
type LayerTraits struct {
	// Operations lists its kinds of exchange, if it has several. Each is measured over a flow of its own.
	Operations []record.Operation
	// NoMessage means that its exchanges carry none, and so have the size 0.
	NoMessage bool
	// Waits lists its ways of waiting, if one endpoint can take any of them from each Batch. Without
	// it the layer has record.Spin and record.Block, and is opened once for each with Spec.Wait.
	Waits []record.Wait
	// Alone means that an open endpoint changes the path of other layers. It is then closed while they are measured.
	Alone bool

	// ForeignAddress is set if it can measure against a server that runs no rawlat. It returns what the
	// prober's Connect gets for such a server's port. DefaultPort, unless 0, is their usual port.
	ForeignAddress func(port uint16) []byte
	DefaultPort    uint16

	// RDMAPorts and RDMAWishes are for rawlat's own RDMA layer. The first lists this host's ports,
	// given the address and interface of its route to the peer.
	RDMAPorts  func(local netip.Addr, iface string) ([]rail.Port, error)
	RDMAWishes rail.Wishes
}

// TraitsOf returns a layer's traits. A layer with one kind of exchange gets the one operation "".
func TraitsOf(layer Layer) (traits LayerTraits) {
	if described, ok := layer.(interface{ Traits() LayerTraits }); ok {
		traits = described.Traits()
	}
	if len(traits.Operations) == 0 {
		traits.Operations = []record.Operation{""}
	}
	return traits
}

// Spec is what a Layer is asked to open.
type Spec struct {
	Role      record.Role // Prober or Reflector
	Operation record.Operation
	// Local and Peer are the two ends of the control connection. A reflector
	// must answer nobody but Peer.
	Local, Peer netip.Addr
	// Translated means that NAT rewrites the prober's address, and so perhaps its ports. Both ends agree on it.
	Translated bool
	Path       record.Path
	Ports      Ports       // where a reflector may listen
	Token      Token       // of this flow, the same at both ends
	MaxSize    record.Size // the largest message that a batch may ask for
	Wait       record.Wait
	DSCP       uint8
	Stamps     record.Source // what this host uses in instrumented rounds
	// Session is the same for all flows of one run on this host, and Pair counts
	// from 0. Flows that agree in both never run at the same time.
	Session Token
	Pair    int
	// Port is for rawlat's own RDMA layer. Another has no use for it.
	Port rail.End
}

// Ports is an inclusive range of ports.
type Ports struct{ First, Last uint16 }

// Endpoint is one end of one flow. It serves every size up to Spec.MaxSize,
// one batch at a time.
type Endpoint interface {
	// Address is passed, unread, to the peer's Connect.
	Address() []byte
	// Connect is called on the prober and then on the reflector. The address
	// comes off the network, so it must be checked.
	Connect(ctx context.Context, peer []byte) error
	// Traits is called after Connect, and again between batches.
	Traits() Traits
	// Run makes or answers a whole batch, on a thread that is already pinned.
	Run(*Batch) error
	Close() error
}

// Traits describes a connected Endpoint.
type Traits struct {
	// MinSize and MaxSize bound what the endpoint can carry. A smaller size is
	// raised to MinSize and a larger one is left out. When they are equal, the
	// layer has that one size whatever the plan asks for.
	MinSize, MaxSize record.Size
	// PacketSize is the largest message that travels as one packet. Larger
	// ones get no stamps from the kernel.
	PacketSize record.Size

	// These become the fields of the same name in record.Series.
	Title     string
	Transport record.Transport
	Headers   record.Size
	Answerer  record.Answerer
	OneWay    bool
	Bypass    bool
	Caveat    string
	Settings  []record.Fact
	RDMA      *record.RDMAEnd

	// OwnPath means that the flow runs between two ports of its own choosing,
	// so it may leave the host although Spec.Path does not.
	OwnPath bool
	// Points lists those that the endpoint stamps and package record does not name.
	Points []Point
	// DSCP is what its packets carry, which for a layer that heeds Spec.DSCP is that.
	DSCP uint8
	// Reliable means that replies come in order, and that none is lost while the flow lasts. It is implied by OverTCP.
	Reliable bool

	// The rest is for rawlat's own layers.

	// Steady means that its loops can run a steady batch: see Batch.Live. Lends means that they heed Live.Lend.
	Steady, Lends bool
	// OwnStamps means that its packets pass no hook of the end hosts, so only the boxes attach any.
	OwnStamps bool
	Adapter   *rail.Adapter `json:"-"` // of a flow on an RDMA port
	// A flow that can rotate over several source ports has Join or Spread. Join takes over a further endpoint of its
	// layer, which was connected with the same token. Spread makes so many flows without the peer's knowing.
	Join   func(further Endpoint) error `json:"-"`
	Spread func(flows int) error        `json:"-"`
	// Ports and FarPorts list each flow's port on this host, and on the far one if it has any.
	Ports, FarPorts []uint16 `json:"-"`
}

// Point describes a plugin's own stamp point, which is on record.HostClock.
type Point struct {
	Name record.Point `json:"name"`
	// After is the point of the same host that a message passes just before.
	After record.Point `json:"after"`
	// Segment and Component are those of the stretch that follows the new point.
	Segment   string           `json:"segment"`
	Component record.Component `json:"component"`
}

// Watchable is an Endpoint whose packets a Stamper can recognise.
type Watchable interface {
	// Flow describes the packets of the batch that is about to be run.
	Flow(*Batch) Flow
}
