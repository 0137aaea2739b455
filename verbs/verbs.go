// Package verbs holds rawlat's RDMA layers. That of New measures an InfiniBand,
// RoCE or EFA device through libibverbs, which it loads at run time; that of
// NewEmulator makes RoCEv2 packets on a UDP socket. Neither needs cgo. The build
// tag "static" leaves out the loader, and the first then only says so.
package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The operations. Each is timed as a full round trip.
const (
	RCSend     record.Operation = "rc-send"      // a SEND, answered by a SEND
	UDSend     record.Operation = "ud-send"      // the same in datagrams
	RCWrite    record.Operation = "rc-write"     // a WRITE that is polled in memory, answered by a WRITE
	RCRead     record.Operation = "rc-read"      // a READ, answered by the far device
	RCFetchAdd record.Operation = "rc-fetch-add" // an 8-byte atomic, answered by the far device
)

// AllOperations lists every operation.
func AllOperations() []record.Operation {
	return []record.Operation{RCSend, UDSend, RCWrite, RCRead, RCFetchAdd}
}

// Config overrides what a layer would choose. The zero Config works.
type Config struct {
	// Device, Port and GIDIndex narrow the choice of this host's end, which is
	// otherwise on the fastest fabric that both hosts share. Device may be a list, with commas.
	Device   string
	Port     uint8
	GIDIndex *uint8
	// PKey is the partition, with or without its membership bit. If it is 0 on both
	// hosts they take that of the route's IPoIB interface, or else one with a full member.
	PKey uint16

	// The rest is read on the prober and holds for both ends.

	Rails        bool               // measure every rail, and not only the best
	Operations   []record.Operation // RCSend and UDSend if empty
	MTU          record.Size        // the largest that both ports have if 0
	ServiceLevel uint8
	TrafficClass *uint8       // follows the plan's DSCP if nil
	Inline       *record.Size // the largest message sent inline; as perftest's if nil

	library string // a stand-in for libibverbs
}

// Validate reports a setting that no device could have.
func (c Config) Validate() error {
	for i, operation := range c.Operations {
		if !slices.Contains(AllOperations(), operation) {
			return fmt.Errorf("%q is not an RDMA operation: choose from %s", operation, list(AllOperations()))
		}
		if slices.Contains(c.Operations[:i], operation) {
			return fmt.Errorf("the RDMA operation %s is named twice", operation)
		}
	}
	if c.MTU != 0 && !slices.Contains(mtus, c.MTU) {
		return fmt.Errorf("%d is not an RDMA MTU: choose from %s", c.MTU, list(mtus))
	}
	if c.PKey != 0 && rail.Key(c.PKey).Partition() == 0 {
		return fmt.Errorf("%s is no partition key: choose from 0x0001 to 0x7fff, with or without 0x8000", rail.Key(c.PKey))
	}
	if c.ServiceLevel > maxServiceLevel {
		return fmt.Errorf("there is no service level %d: choose from 0 to %d", c.ServiceLevel, maxServiceLevel)
	}
	if c.Inline != nil && (*c.Inline < 0 || *c.Inline > inlineOffers[0]) {
		return fmt.Errorf("%d bytes cannot be sent inline: choose from 0 to %d", *c.Inline, inlineOffers[0])
	}
	return nil
}

func (c Config) flagged() bool { return c.Device != "" || c.Port != 0 || c.GIDIndex != nil }

func list[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, ", ")
}

func (c Config) load() (*ibv.Library, error) {
	return ibv.Load(cmp.Or(c.library, ibv.SystemLibrary))
}

// New returns the layer "verbs". A fault in config, or the lack of a device, shows when it is opened.
func New(config Config) probe.Layer { return &layer{config: config} }

type layer struct {
	config  Config
	windows windows
}

func (*layer) Name() record.Layer { return record.Verbs }

func (l *layer) Traits() probe.LayerTraits {
	traits := probe.LayerTraits{
		Operations: l.config.Operations, RDMAPorts: l.ports,
		RDMAWishes: rail.Wishes{All: l.config.Rails, Key: rail.Key(l.config.PKey)},
	}
	if len(traits.Operations) == 0 {
		traits.Operations, traits.RDMAWishes.Optional = []record.Operation{RCSend, UDSend}, RCSend
	}
	return traits
}

// Open makes a queue pair on the device that leads to the peer.
func (l *layer) Open(spec probe.Spec) (probe.Endpoint, error) {
	if err := l.config.Validate(); err != nil {
		return nil, err
	}
	if !slices.Contains(AllOperations(), spec.Operation) {
		return nil, fmt.Errorf("this rawlat has no RDMA operation %q: use one release on both hosts", spec.Operation)
	}
	e := &endpoint{spec: spec, config: l.config}
	if err := e.open(&l.windows); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if e.inKernel() {
		return kernelEndpoint{e}, nil
	}
	return e, nil
}
