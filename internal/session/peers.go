package session

import (
	"net"
	"strconv"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
)

// PeerLayers returns the layers that measure only against a Target that is Foreign: icmp and stamp.
// Give a plan one of them, and a Pause or a rate that the far end's owner would not mind.
func PeerLayers() []probe.Layer { return []probe.Layer{socket.ICMP{}, socket.STAMP{}} }

// defaultPort returns the usual port of a foreign server for the plan's first layer, or 0.
func (p Plan) defaultPort() uint16 {
	if len(p.Layers) > 0 {
		if layer, ok := p.Layers[0].(interface{ DefaultPort() uint16 }); ok {
			return layer.DefaultPort()
		}
	}
	return 0
}

// withDefaultPort completes a foreign server's address, if it has no port.
func (p Plan) withDefaultPort(address string) string {
	if p.defaultPort() == 0 {
		return address
	}
	return net.JoinHostPort(control.SplitAddress(address, strconv.Itoa(int(p.defaultPort()))))
}

// notePacing says what the gaps between a peer's probes do to its figures.
func (s *session) notePacing() {
	if s.reflector == nil && s.plan.Pause > time.Millisecond {
		s.header.Notef(notice.Paced, "To spare the far end, each exchange follows a pause of %s. Caches and cores go cold in that time, "+
			"which may add tens of microseconds; --pause 1ms shows how much. Compare only figures of one pace.", units.Time(s.plan.Pause))
	}
}
