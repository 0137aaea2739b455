package session

import (
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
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

// renewMapping ends a turn whose UDP flow has long been silent behind NAT, so that the next opens it anew.
// A flow that is opened during an outage is dead too, so this is repeated.
func (t *turn) renewMapping(began time.Time) {
	if !t.local.translated || t.r.Transport != record.OverUDP || t.quiet(began) < shortestMapping || time.Since(began) < shortestMapping/2 {
		return
	}
	t.next.Warn(notice.Reopened, t.r.set.String()+" was silent behind NAT, which may have forgotten its flow, so it was opened anew: "+
		"the outage may have been shorter than its losses show")
	t.r.set.stale = true
	t.own.sendNoMore()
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
