package mesh

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// assignCPUs gives each node a CPU of its own, if they all can have one. Left to
// themselves, the ranks of one host would all pick its best core and spin on
// it by turns. It returns how the whole mesh waits, since pairs that waited in
// different ways could not be compared.
func (c *coordinator) assignCPUs() (wait record.Wait, why note, err error) {
	live := slices.DeleteFunc(slices.Clone(c.nodes), (*node).lost)
	offers := make([]offer, len(live))
	for i, n := range live {
		offers[i] = offer{n.welcome.Host.BootID, n.welcome.CPUs}
		if wanted := c.Plan.CPUs; len(wanted) > 0 {
			offers[i].cpus = slices.DeleteFunc(slices.Clone(wanted), func(cpu int) bool {
				return !slices.Contains(n.welcome.CPUs, cpu)
			})
			if len(offers[i].cpus) == 0 {
				return "", note{}, fmt.Errorf("%s may run only on CPUs %s: choose of those with --cpu", n.name,
					host.FormatCPUs(n.welcome.CPUs))
			}
		}
	}
	chosen, crowded := matchCPUs(offers)
	for i, n := range live {
		if crowded < 0 {
			n.welcome.Host.CPUs = []int{chosen[i]}
		} else if len(c.Plan.CPUs) > 0 {
			n.welcome.Host.CPUs = offers[i].cpus[:1]
		}
		if cpus := n.welcome.Host.CPUs; cpus != nil {
			n.order(agent.Order{Pin: cpus})
		}
	}
	limited := slices.IndexFunc(live, func(n *node) bool { return host.StopsSpinning(n.welcome.Host.CPUQuota, 1) })
	switch {
	case limited >= 0 && c.Plan.Wait == "":
		return record.Block, note{notice.CPUQuota, fmt.Sprintf("%s has a CPU quota of %s, so all block instead of spinning.",
			live[limited].name, units.Cores(live[limited].welcome.Host.CPUQuota))}, nil
	case crowded < 0:
		return cmp.Or(c.Plan.Wait, record.Spin), note{}, nil
	case c.Plan.Wait == "":
		const sentence = "Some hosts have more nodes than cores, so all block instead of spinning."
		return record.Block, note{notice.CrowdedHosts, sentence}, nil
	case c.Plan.Wait == record.Spin && !c.Isolated && len(live) > 3:
		return "", note{}, errors.New(live[crowded].name + " has no core to itself, " +
			"so spinning would pass CPU contention off as " +
			"network time: use --wait block, --isolated, or fewer ranks a host")
	}
	return c.Plan.Wait, note{}, nil
}

// note is a sentence for the header, or none.
type note struct {
	code record.Code
	text string
}

// offer is the CPUs that a node may use, the best first.
type offer struct {
	kernel string // the boot ID, which the nodes of one machine share
	cpus   []int
}

type core struct {
	kernel string
	cpu    int
}

// matchCPUs picks a different core for each offer, starting with those that have the least
// choice. crowded is the index of an offer for which none was left, or -1.
func matchCPUs(offers []offer) (chosen []int, crowded int) {
	order := upTo(len(offers))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(len(offers[a].cpus), len(offers[b].cpus)) })
	chosen, taken := make([]int, len(offers)), map[core]bool{}
	for _, i := range order {
		o := offers[i]
		free := slices.IndexFunc(o.cpus, func(cpu int) bool { return !taken[core{o.kernel, cpu}] })
		if free < 0 {
			return nil, i
		}
		chosen[i], taken[core{o.kernel, o.cpus[free]}] = o.cpus[free], true
	}
	return chosen, -1
}
