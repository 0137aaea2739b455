package verbs

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/rawlat/record"
)

const maxServiceLevel = 15

var mtus = []record.Size{256, 512, 1024, 2048, 4096}

// address is what one end tells the other. Both layers use it, so an emulator can talk to a device.
type address struct {
	Type ibv.GIDType `json:"type"`
	GID  netip.Addr  `json:"gid"`
	LID  uint16      `json:"lid,omitempty"`
	MTU  record.Size `json:"mtu"` // the most that this end can take
	// NeedsGRH marks a port that only a GID finds: the virtual functions of an InfiniBand port share its LID.
	NeedsGRH bool `json:"needs_grh,omitempty"`

	// Key is its partition's. An emulator has none.
	Key rail.Key `json:"pkey,omitempty"`
	EFA bool     `json:"efa,omitempty"`

	QPN    uint32     `json:"qpn"`
	PSN    roce.PSN   `json:"psn"` // of the first packet that it will send
	QKey   uint32     `json:"qkey,omitempty"`
	Reads  int        `json:"reads,omitempty"`
	Window ibv.Remote `json:"window,omitzero"`

	Software bool `json:"software,omitempty"`
	Bypass   bool `json:"bypass,omitempty"`
	// SourcePort is that of an emulator's packets. A device picks its own.
	SourcePort uint16 `json:"source_port,omitempty"`

	Wishes wishes `json:"wishes,omitzero"` // only the prober's count
}

// wishes are the settings that hold for both ends.
type wishes struct {
	MTU          record.Size  `json:"mtu,omitempty"`
	ServiceLevel uint8        `json:"service_level,omitempty"`
	TrafficClass uint8        `json:"traffic_class,omitempty"`
	Inline       *record.Size `json:"inline,omitempty"`
}

func (c Config) wishes(dscp uint8) wishes {
	w := wishes{MTU: c.MTU, ServiceLevel: c.ServiceLevel, TrafficClass: dscp << 2, Inline: c.Inline}
	if c.TrafficClass != nil {
		w.TrafficClass = *c.TrafficClass
	}
	return w
}

func randomPSN() roce.PSN { return roce.PSN(rand.Uint32N(roce.Max24 + 1)) }

func (a *address) encode() []byte {
	data, _ := json.Marshal(a) // none of its fields can fail
	return data
}

// link is what two ends have agreed on.
type link struct {
	peer address
	wishes
}

var errAddress = errors.New("the peer sent an RDMA address that makes no sense: " +
	"use one release of rawlat on both hosts")

// agree reads the peer's address and settles what both ends will use.
func (a *address) agree(role record.Role, data []byte) (link, error) {
	l := link{wishes: a.Wishes}
	peer := &l.peer
	if json.Unmarshal(data, peer) != nil || !peer.valid() {
		return link{}, errAddress
	}
	if role == record.Reflector {
		l.wishes = peer.Wishes
	}
	most := min(a.MTU, peer.MTU)
	switch {
	case (a.Type == ibv.InfiniBand) != (peer.Type == ibv.InfiniBand):
		return link{}, fmt.Errorf("this host's port is %s and the peer's is %s, which cannot talk to each other: "+
			"choose ports of one kind with --device on each host", a.Type, peer.Type)
	case a.EFA != peer.EFA:
		return link{}, errors.New("only one of the two ports is an EFA: choose ports of one kind with --device on each host")
	case a.Key != 0 && peer.Key != 0 && !a.Key.Reaches(peer.Key):
		return link{}, fmt.Errorf("this host's partition key %s does not reach the peer's %s: "+
			"choose a partition with a full member by --pkey", a.Key, peer.Key)
	case a.Type != peer.Type || a.GID.Is4() != peer.GID.Is4():
		return link{}, fmt.Errorf("this host's GID (%s, %s) does not match the peer's (%s, %s): "+
			"choose GIDs of one kind with --gid-index on each host", a.GID, a.Type, peer.GID, peer.Type)
	case l.MTU > most:
		return link{}, fmt.Errorf("an RDMA MTU of %d is more than the %d that both ends can take: lower --rdma-mtu, "+
			"or raise the MTU of the interfaces", l.MTU, most)
	case l.MTU == 0:
		l.MTU = most
	}
	return l, nil
}

func (a *address) valid() bool {
	const firstFreeQPN = 2 // 0 and 1 are for management
	wished := Config{MTU: a.Wishes.MTU, ServiceLevel: a.Wishes.ServiceLevel, Inline: a.Wishes.Inline}
	return a.Type <= ibv.RoCEv2 && a.GID.IsValid() && a.GID == plain(a.GID) && !a.GID.IsMulticast() &&
		slices.Contains(mtus, a.MTU) && a.QPN >= firstFreeQPN && a.QPN < roce.Max24 &&
		a.PSN <= roce.Max24 && a.Reads >= 0 && wished.Validate() == nil
}
