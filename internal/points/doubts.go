package points

import (
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The facts of a host that, where they have a concern, make packets wait in its receive ring.
const (
	Coalescing  = "interrupt coalescing"
	Deferral    = "deferred interrupts"
	Threading   = "threaded NAPI"
	BusyPolling = "busy polling"
)

// unseen is the doubt about some of a host's time that the stamps count as the links'.
func unseen(host record.Role, c record.Code, what, why string) record.Doubt {
	if host.Observes() {
		return record.Doubt{Code: c, Under: record.Switch, Text: fmt.Sprintf("switch may lack its %s, %s", what, why)}
	}
	return record.Doubt{
		Code: c, Over: record.Network, Under: record.Stack,
		Text: fmt.Sprintf("network may hold, and stack lack, a host's %s, %s", what, why),
	}
}

// QueueDoubt is the doubt about a host that may have a queue and did not stamp dev_out.
func QueueDoubt(host record.Role) record.Doubt {
	return unseen(host, notice.UnseenQueue, "wait in its own queue", "as dev_out was not stamped")
}

// AddDoubts notes at each stop of a path what it means if that stop has no stamps.
func AddDoubts(path *record.StampPath, header *record.Header) {
	for i := range path.Stops {
		stop := &path.Stops[i]
		var link record.Path
		if host := header.Host(stop.Host); host != nil {
			link = host.Path
		}
		switch {
		case stop.Point == record.DevOut && link.Queue != record.NoQueue:
			stop.StandInDoubt = new(QueueDoubt(stop.Host))
		case stop.Point == record.DriverIn && hasRing(link):
			stop.StandInDoubt = new(unseen(stop.Host, notice.UnseenDriver, "work from the interrupt to dev_in",
				"which takes eBPF with kernel BTF to stamp"))
		}
	}
}

// isOld reports whether a link was described by the first release, which did not look for queues and rings.
func isOld(link record.Path) bool { return link.Queue == "" && link.Interface != "" }

func hasRing(link record.Path) bool {
	return link.Ring || isOld(link) && !link.Virtual && !link.Loopback
}

// stacked lists the drivers, as ethtool names them, whose devices lie on other devices.
var stacked = []string{"802.1Q VLAN Support", "bonding", "team", "bridge", "macvlan", "ipvlan", "vrf"}

// HostDoubts returns the doubts that a host's settings cast on a breakdown by the kernel's stamps.
func HostDoubts(host *record.Host) (doubts []record.Doubt) {
	if isOld(host.Path) && host.Stamps == record.SourceEBPF && slices.Contains(stacked, host.Path.Driver) {
		doubts = append(doubts, unseen(host.Role, notice.UnseenQueue, "wait in the queue under a VLAN, bond or bridge",
			"which an older rawlat does not stamp"))
	}
	for _, fact := range host.Facts {
		waits := slices.Contains([]string{Coalescing, Deferral, Threading, BusyPolling}, fact.Name) && fact.Concern != ""
		if !waits || !hasRing(host.Path) {
			continue
		}
		doubt := record.Doubt{Code: notice.RingWait, Over: record.Network, Text: "network may hold"}
		if host.Role.Observes() {
			doubt = record.Doubt{Code: notice.RingWait, Under: record.Switch, Text: "switch may lack"}
		}
		doubt.Text += fmt.Sprintf(" a wait in the %s's receive ring, from %s (%s)", label(host.Role), fact.Name, fact.Value)
		doubts = append(doubts, doubt)
	}
	return doubts
}
