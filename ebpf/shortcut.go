package ebpf

import (
	"sync/atomic"

	"github.com/rawlat/rawlat/rawlat/probe"
)

// shortcuts is the map of that name. The programs read it while it is written,
// so a leg's count, without which it matches nothing, is set last and cleared first.
type shortcuts []stampShortcut

// claim returns nil if another flow has the token's place.
func (all shortcuts) claim(token probe.Token) *stampShortcut {
	s := &all[uint64(token)%uint64(len(all))]
	if token == 0 || !atomic.CompareAndSwapUint64(&s.Token, 0, uint64(token)) {
		return nil
	}
	return s
}

func (s *stampShortcut) add(key stampLegKey, leg stampLeg) {
	span := &s.Legs[key.Kind-uint32(stampKindKIND_REQUEST)][key.Ingress]
	span.Base, span.First = leg.Base, leg.First
	atomic.StoreUint32(&span.Count, leg.Count)
}

func (s *stampShortcut) release() {
	for kind := range s.Legs {
		for ingress := range s.Legs[kind] {
			atomic.StoreUint32(&s.Legs[kind][ingress].Count, 0)
		}
	}
	atomic.StoreUint64(&s.Token, 0)
}
