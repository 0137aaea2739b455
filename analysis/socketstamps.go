package analysis

import (
	"strings"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// lateReceiveStamp is the doubt about a TCP segment that never left its kernel. It carries its time of
// departure in the field for the receive stamp, which is not filled in until skb_clear_delivery_time,
// after netfilter. A packet from an adapter, and any datagram, is stamped as it comes in.
var lateReceiveStamp = record.Doubt{
	Code: notice.LateReceiveStamp, Over: record.Network, Under: record.Component(Unattributed),
	Text: "network may hold the receiving hosts' IP input and firewall, because within one kernel " +
		"TCP's socket timestamp is taken after those: eBPF stamps come before them",
}

func (s *Summary) doubtSocketStamps() {
	prober, reflector := s.Header.Host(record.Prober), s.Header.Host(record.Reflector)
	if prober == nil || reflector == nil || prober.BootID == "" || prober.BootID != reflector.BootID {
		return
	}
	if onAdapter(prober.Path) && onAdapter(reflector.Path) {
		return
	}
	for _, series := range s.Series {
		bySocket := strings.Contains(series.StampSource, string(record.SourceSocket))
		if bySocket && series.Transport == record.OverTCP && series.Components.Network != nil {
			series.Doubts = breakdown.AddDoubts(series.Doubts, lateReceiveStamp)
		}
	}
}

// onAdapter reports whether an interface's packets must cross an adapter. A macvlan or
// ipvlan has one under it, but hands packets for its siblings straight to them.
func onAdapter(path record.Path) bool {
	return !path.Virtual && !path.Loopback && path.Driver != "macvlan" && path.Driver != "ipvlan"
}
