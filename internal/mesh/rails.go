package mesh

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The coordinator chooses every pair's RDMA ports. Each node lists its own once, which spares
// the pairs from opening a dozen adapters each, and a rail is then the same rail for all.

// rdmaLayer returns the plan's layer that runs on RDMA ports, or "".
func (c Config) rdmaLayer() (record.Layer, rail.Wishes) {
	for _, layer := range c.Plan.Layers {
		if traits := probe.TraitsOf(layer); traits.RDMAPorts != nil {
			return layer.Name(), traits.RDMAWishes
		}
	}
	return "", rail.Wishes{}
}

func (n *node) host() rail.Host { return rail.Host{Name: n.name, Ports: n.welcome.Ports} }

// model returns the node with the most bandwidth that works, whose ports give the rails their names. It may be nil.
func (c *coordinator) model() (best *node) {
	most := 0.0
	for _, n := range c.nodes {
		total := 0.0
		for _, port := range n.welcome.Ports {
			if port.Usable() {
				total += float64(port.Rate) + 1 // a software device has no rate
			}
		}
		if total > most && !n.lost() {
			best, most = n, total
		}
	}
	return best
}

// noteOtherPorts tells of the ports that a mesh leaves unmeasured without --rails.
func (c *coordinator) noteOtherPorts() {
	_, wishes := c.rdmaLayer()
	model := c.model()
	if wishes.All || model == nil || len(model.welcome.Ports) < 2 {
		return
	}
	note := fmt.Sprintf("Each pair ran on one RDMA port a node, and %s has %s. --device picks a port, "+
		"and --rails measures every rail.",
		model.name, clip(rail.List(model.welcome.Ports)))
	c.header.Note(notice.RDMAPort, note)
}

// findRails gives each node its port on each rail, and returns the rails' names.
func (c *coordinator) findRails(model *node) (names []string) {
	model.rails = map[string]rail.Port{}
	for _, n := range c.nodes {
		if n == model {
			continue
		}
		n.rails = map[string]rail.Port{}
		links, _ := rail.All(model.host(), n.host(), 0) // a node that shares nothing is a gap on every rail
		for _, l := range links {
			if l.Near.Device != "" {
				model.rails[l.Near.Name()] = l.Near
			}
			if l.Near.Device != "" && l.Far.Device != "" {
				n.rails[l.Near.Name()] = l.Far
			}
		}
	}
	// A node whose fast ports are all down shares only the management network, and that is no rail.
	var fastest rail.Port
	for _, port := range model.welcome.Ports {
		_, found := model.rails[port.Name()]
		if found && port.Usable() && (fastest.Device == "" || port.Rate > fastest.Rate) {
			fastest = port
		}
	}
	for _, port := range model.welcome.Ports {
		name := port.Name()
		fast := func(n *node) bool {
			return n.rails[name].Device != "" && (n.rails[name].Rate >= fastest.Rate || port.Named)
		}
		if port.Kind == fastest.Kind && slices.ContainsFunc(c.nodes, fast) {
			names = append(names, name)
		}
	}
	return names
}

// planRails drops the passes that the fabric cannot run, and with Wishes.All makes one of each for every rail.
func (c *coordinator) planRails() error {
	layer, wishes := c.rdmaLayer()
	model := c.model()
	connects := func(p rail.Port) bool { return p.Usable() && p.Kind != rail.EFA }
	if model != nil && !slices.ContainsFunc(model.welcome.Ports, connects) {
		c.passes = slices.DeleteFunc(c.passes, func(p *pass) bool {
			return p.task.Layer == layer && p.task.Operation == wishes.Optional
		})
	}
	if !wishes.All {
		return nil
	}
	var names []string
	if model != nil {
		names = c.findRails(model)
	}
	if len(names) == 0 {
		n := c.nodes[max(slices.IndexFunc(c.nodes, func(n *node) bool { return !n.lost() && n != model }), 0)]
		return fmt.Errorf("--rails finds no rail that two nodes share: %s: %s", n.name, n.whyNotOn(""))
	}
	var passes []*pass
	for _, p := range c.passes {
		if p.task.Layer != layer {
			passes = append(passes, p)
			continue
		}
		for _, name := range names {
			passes = append(passes, c.passOn(p, name))
		}
	}
	c.passes = passes
	for _, n := range c.nodes {
		var facts []record.Fact
		for _, name := range names {
			if port, found := n.rails[name]; found {
				facts = append(facts, record.Fact{Name: "rail " + name, Value: port.String()})
			}
		}
		n.welcome.Host.Facts = append(facts, n.welcome.Host.Facts...)
	}
	return c.checkSize(len(c.nodes), len(passes))
}

// passOn copies a pass for one rail, without the nodes that have no working port on it.
func (c *coordinator) passOn(p *pass, name string) *pass {
	own := &pass{
		task: p.task, series: p.series, failures: map[int]int{}, strikes: map[int]int{}, out: map[int]string{},
		pace: newPace(),
	}
	own.series.rail = name
	for i, n := range c.nodes {
		if port, found := n.rails[name]; !n.lost() && (!found || !port.Usable()) {
			own.out[i] = clip(n.whyNotOn(name))
			own.unfit = append(own.unfit, record.Gap{Node: i, Reason: own.out[i]})
		}
	}
	return own
}

func (n *node) whyNotOn(name string) string {
	if len(n.welcome.Ports) == 0 {
		return cmp.Or(n.welcome.NoPorts, "its rawlat has no RDMA layer")
	}
	return cmp.Or(n.rails[name].Fault, "it has no working port on that rail, among "+rail.List(n.welcome.Ports))
}

// addUnfit puts the nodes that a pass could not try into its first step.
func (p *pass) addUnfit(step *record.Step) {
	for _, gap := range p.unfit {
		gap.Layer, gap.Operation, gap.Size, gap.Rail = p.series.layer, p.series.operation, p.series.size, p.series.rail
		step.Codes.Add(notice.DeadRail, gap.Reason)
		step.Gaps = append(step.Gaps, gap)
	}
	p.unfit = nil
}

// assign chooses the ports and CPUs of a pair. It returns nil if the layer has none, or if an end has
// none, which the pair's run then says.
func (c *coordinator) assign(p *pass, client, server *node) (*rail.Assignment, error) {
	layer, wishes := c.rdmaLayer()
	if p.task.Layer != layer || client.lost() || server.lost() {
		return nil, nil
	}
	if len(client.welcome.Ports) == 0 || len(server.welcome.Ports) == 0 {
		return nil, nil
	}
	var link rail.Link
	if name := p.series.rail; name != "" {
		link = rail.Join(client.name, client.rails[name], server.name, server.rails[name], wishes.Key)
		link.Reason = rail.ByRails
	} else if links, err := rail.Choose(client.host(), server.host(), wishes.Key); err != nil {
		return nil, err
	} else {
		link = links[0]
	}
	return &rail.Assignment{
		Rail: p.series.rail, Ends: link.Ends(), CPUs: [2][]int{c.coreNear(client, link.Near), c.coreNear(server, link.Far)},
	}, link.Fault
}

// coreNear finds a core by a node's port that no other node of its machine uses. It returns nil to leave
// the node where it is.
func (c *coordinator) coreNear(n *node, port rail.Port) []int {
	if c.cores == nil {
		c.cores = map[core]*node{}
		for _, other := range c.nodes {
			for _, cpu := range other.welcome.Host.CPUs {
				c.cores[core{other.welcome.Host.BootID, cpu}] = other
			}
		}
	}
	home := n.welcome.Host.CPUs
	if len(home) == 0 || slices.Contains(port.CPUs, home[0]) {
		return nil
	}
	for _, cpu := range n.welcome.CPUs {
		at, allowed := core{n.welcome.Host.BootID, cpu}, len(c.Plan.CPUs) == 0 || slices.Contains(c.Plan.CPUs, cpu)
		if allowed && slices.Contains(port.CPUs, cpu) && cmp.Or(c.cores[at], n) == n {
			c.cores[at] = n
			return []int{cpu}
		}
	}
	return nil
}
