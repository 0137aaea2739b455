package rawlat

import (
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// isTranslated reports whether the other end sees a host at another address than its own. An older prober does not give its own.
func isTranslated(own, seen netip.Addr) bool {
	return own.IsValid() && own.WithZone("") != seen.WithZone("")
}

// shortestMapping is less than the 30 s for which Linux's NAT remembers a short UDP flow.
const shortestMapping = 20 * time.Second

// mayHaveLostMapping reports whether a NAT may have forgotten a UDP flow. It would then give
// the next probe another port, which the reflector does not answer, so the flow must be opened anew.
func (s *session) mayHaveLostMapping(r *series) bool {
	return s.local.translated && r.Transport == record.OverUDP &&
		(time.Since(r.set.used) > shortestMapping || !r.set.silentSince.IsZero())
}

// acrossNAT describes flows to the boxes. Where NAT rewrites the reflector's address, as for a
// container's published ports, a box may see either address, so it knows a handshake by the port alone.
func (s *session) acrossNAT(flows []probe.Flow) []probe.Flow {
	if s.reflector == nil || !isTranslated(s.reflector.welcome.End.Address, s.local.peer) {
		return flows
	}
	// An older box would then see no handshake at all.
	if slices.ContainsFunc(s.boxes, func(b *box) bool { return !b.can(seesTunnels) }) {
		return flows
	}
	flows = slices.Clone(flows)
	for i := range flows {
		if flows[i].Match == probe.MatchHandshake {
			flows[i].Server = netip.AddrPortFrom(netip.IPv4Unspecified(), flows[i].Server.Port())
		}
	}
	return flows
}
