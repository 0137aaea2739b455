package session

import (
	"os"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// warnOfSlowStart names the setting by which a pause makes a large TCP message take several round trips.
// Linux shrinks the window to ten segments after an idle time of one retransmission timeout (tcp_slow_start_after_idle_check).
func (s *session) warnOfSlowStart(r *series) {
	const initialWindow, shortestTimeout = 10, 200 * time.Millisecond
	if r.Transport != record.OverTCP || r.Size <= initialWindow*r.set.traits.PacketSize {
		return
	}
	setting, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_slow_start_after_idle")
	idle := r.Conditions.Pause
	if r.Conditions.Rate > 0 {
		idle = r.interval() - r.roundTrip
	}
	if idle > shortestTimeout && strings.TrimSpace(string(setting)) == "1" {
		s.header.Warnf(notice.SlowStart, "%s idles for so long that each message of over %s begins in slow start, and takes more round trips "+
			"than on a busy connection: set net.ipv4.tcp_slow_start_after_idle=0 on both hosts to measure without that",
			r.set.variant, units.Size(initialWindow*r.set.traits.PacketSize))
	}
}
