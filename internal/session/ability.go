package session

import (
	"slices"
	"strings"
)

// ability is something that one end of a session can do and an older release
// cannot. Each end lists its own in the greeting, and uses only what the other has.
type ability string

const (
	sendsCodes      ability = "codes"
	describesPoints ability = "plugin-points"
	runsSteadily    ability = "steady-rate"
	explains        ability = "explain"
	tellsSeen       ability = "seen-requests"
	takesTurns      ability = "flows"
	resumes         ability = "resume"
	choosesPorts    ability = "rdma-ports"
	readsCounters   ability = "rdma-counters"
	stampsDrivers   ability = "drivers"
	placesFlows     ability = "placement"
	crossesNAT      ability = "nat"
	seesTunnels     ability = "tunnels"
)

// abilities lists this release's, with what each is for.
var abilities = []struct {
	name    ability
	purpose string
}{
	{sendsCodes, "giving its errors and warnings codes"},
	{describesPoints, "adding plugins' stamp points to the path"},
	{runsSteadily, "keeping a rate without rests"},
	{explains, "recording the causes of slow exchanges for --explain"},
	{tellsSeen, "saying which direction lost a probe of a bare round"},
	{takesTurns, "spreading a series over several flows"},
	{resumes, "going on after an outage"},
	{choosesPorts, "agreeing on an RDMA port and partition"},
	{readsCounters, "reading an RDMA port's error counters"},
	{stampsDrivers, "stamping driver_in, and dev_out under a VLAN, bond or bridge"},
	{placesFlows, "saying where its packets went, and noticing a relay"},
	{crossesNAT, "answering through NAT that rewrites ports"},
	{seesTunnels, "finding the probes in a box by looking, in tunnels and across NAT too"},
}

func ownAbilities() (names []ability) {
	for _, a := range abilities {
		names = append(names, a.name)
	}
	return names
}

// lacking names the abilities that are not among a peer's, or is empty.
func lacking(has []ability) string {
	var missing []string
	for _, a := range abilities {
		if !slices.Contains(has, a.name) {
			missing = append(missing, string(a.name)+" ("+a.purpose+")")
		}
	}
	return strings.Join(missing, ", ")
}

func (r *remote) can(a ability) bool { return slices.Contains(r.welcome.Abilities, a) }
