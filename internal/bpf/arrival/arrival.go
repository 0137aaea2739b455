// Package arrival says which programs of bpf/receive.h an edge needs, for every object that includes that file.
package arrival

import "github.com/rawlat/rawlat/internal/host"

// FeedPrograms stamp a packet as it is put into the ring of a host.PolledVeth.
var FeedPrograms = []string{"rawlat_fed", "rawlat_feed"}

// HandoverPrograms returns those that stamp a packet as an edge's driver hands it to the stack.
func HandoverPrograms(edge host.Edge) []string {
	if edge.Kind == host.Handoff {
		return []string{"rawlat_backlog"}
	}
	return []string{"rawlat_backlog", "rawlat_gro", "rawlat_frags", "rawlat_direct", "rawlat_list"}
}

// PollPrograms returns those that follow an adapter's polls. Each that clears a CPU's state goes on before the one
// that sets it, and comes off after it, so that no time is left over for a later round.
func PollPrograms(edge host.Edge) []string {
	programs := []string{"rawlat_rx_end", "rawlat_rx", "rawlat_poll", "rawlat_irq", "rawlat_timer", "rawlat_raise"}
	if edge.Threaded() { // this fires at every wake-up of the machine
		return append(programs, "rawlat_waking")
	}
	return programs
}
