// Package mesh measures every pair of a cluster. Each node runs a rawlat.Server;
// one coordinator has them probe each other step by step, and gathers the summaries.
package mesh

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

// maxFacts, of all nodes together, keeps the header within the limits of a result file.
const maxFacts = 200_000

// Config says what a mesh measures.
type Config struct {
	// Plan's count and duration are those of one pair at one layer and size.
	Plan     rawlat.Plan
	Settings json.RawMessage // for layers that have some
	Network  string          // an interface's name or a prefix
	Isolated bool
	Sample   int // peers of each node; 0 is all
	// Deadline is how long a node may be silent before it becomes a gap.
	Deadline time.Duration
	Launcher string
}

// Check says what is wrong with a mesh of so many nodes.
func (c Config) Check(nodes int) error {
	switch {
	case nodes < 2:
		return errors.New("a mesh needs at least two nodes")
	case nodes > fabric.MaxNodes:
		return fmt.Errorf("a mesh may have at most %s nodes, not %s", units.Count(fabric.MaxNodes), units.Count(nodes))
	case c.Plan.Count > agent.MaxCount || c.Plan.Duration > agent.MaxDuration:
		return fmt.Errorf("--count and --duration are for each pair, and may be at most %s and %v",
			units.Count(agent.MaxCount), agent.MaxDuration)
	case c.Deadline < 100*time.Millisecond || c.Deadline > time.Hour:
		return errors.New("--deadline must be from 100ms to 1h")
	}
	return c.checkSize(nodes, len(c.passes()))
}

func (c Config) checkSize(nodes, series int) error {
	results := series * newSchedule(nodes, c.Sample, 0).pairs()
	if results > fabric.MaxResults || series > fabric.MaxSeries {
		return fmt.Errorf("that is %s results in %d series, and a mesh holds at most %s in %d: use --sample, "+
			"or fewer layers and sizes",
			units.Count(results), series, units.Count(fabric.MaxResults), fabric.MaxSeries)
	}
	return nil
}

type coordinator struct {
	Config
	nodes   []*node
	passes  []*pass
	header  record.Header
	results *fabric.Mesh
	cores   map[core]*node // which node runs on each
	handle  func(record.Entry) error
}

// Run measures the members against each other, and hands handle the header,
// every finished step and the trailer. Lost nodes are no error while two are left.
func Run(ctx context.Context, config Config, key control.Key, members []Member, handle func(record.Entry) error) error {
	if err := config.Check(len(members)); err != nil {
		return err
	}
	c := &coordinator{Config: config, passes: config.passes(), handle: handle, nodes: make([]*node, len(members))}
	var calls sync.WaitGroup
	for i, member := range members {
		calls.Go(func() { c.nodes[i] = c.enlist(ctx, key, member) })
	}
	calls.Wait()
	defer func() {
		for _, n := range c.nodes {
			n.lose(nil)
		}
	}()
	seed := rand.Uint64()
	plan := newSchedule(len(members), c.Sample, seed)
	if err := c.open(ctx, plan, seed); err != nil {
		return err
	}
	err := c.measureAll(ctx, plan)
	if err == nil {
		err = c.recheck(ctx)
	}
	trailer := record.Trailer{Ended: time.Now()}
	if err != nil {
		trailer.Stopped = err.Error()
	}
	if unwritten := handle(record.Entry{Trailer: &trailer}); err == nil {
		err = unwritten
	}
	return err
}

// open settles addresses and cores, and hands over the header.
func (c *coordinator) open(ctx context.Context, plan schedule, seed uint64) error {
	if err := c.canGoOn(ctx); err != nil {
		return err
	}
	c.replaceLoopback()
	wait, why, err := c.assignCPUs()
	if err != nil {
		return err
	}
	if err := c.planRails(); err != nil {
		return err
	}
	mesh := &record.Mesh{Launcher: c.Launcher, Isolated: c.Isolated, Pairs: plan.pairs(), Wait: wait}
	if n := len(c.nodes); plan.pairs() < n*(n-1)/2 {
		mesh.Sample = c.Sample
	}
	for _, n := range c.nodes {
		described := record.Node{Host: n.welcome.Host}
		described.Name = n.name
		if n.address.IsValid() {
			described.Address = n.address.String()
		}
		described.Facts = described.Facts[:min(len(described.Facts), maxFacts/len(c.nodes))]
		for i := range described.Facts {
			described.Facts[i].Concern = "" // thousands of nodes would repeat it
		}
		mesh.Nodes = append(mesh.Nodes, described)
	}
	for _, p := range c.passes {
		p.task.Wait = wait
	}
	steps := len(plan.rounds)
	if c.Isolated {
		steps = plan.pairs()
	}
	c.header = record.Header{
		Format: record.FormatVersion, Kind: record.KindMesh, Version: version.String(), Started: time.Now(), Mesh: mesh,
		Plan: record.Plan{Rounds: steps * len(c.passes), Stamps: cmp.Or(c.Plan.Stamps, record.SourceAuto), Seed: seed},
	}
	if why.text != "" {
		c.header.Note(why.code, why.text)
	}
	c.noteOtherPorts()
	if c.results, err = fabric.New(c.header); err != nil {
		return err
	}
	return c.handle(record.Entry{Header: &c.header})
}

// replaceLoopback gives the nodes on the coordinator's own host an address that
// the others can call. Debian resolves a host's own name to 127.0.1.1.
func (c *coordinator) replaceLoopback() {
	remote := slices.IndexFunc(c.nodes, func(n *node) bool { return !n.lost() && !n.conn.Remote().IsLoopback() })
	for _, n := range c.nodes {
		if remote >= 0 && c.Network == "" && n.address.Addr().IsLoopback() {
			n.address = netip.AddrPortFrom(c.nodes[remote].conn.Local(), n.address.Port())
		}
	}
}

// canGoOn returns an error if ctx has ended, or if fewer than two nodes are left. That one says why each was lost.
func (c *coordinator) canGoOn(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	const most = 5
	var causes []string
	for _, n := range c.nodes {
		if n.lost() {
			causes = append(causes, fmt.Sprintf("%s: %v", n.name, context.Cause(n.alive)))
		}
	}
	if len(c.nodes)-len(causes) >= 2 {
		return nil
	}
	if len(causes) > most {
		causes = append(causes[:most], fmt.Sprintf("and %d more", len(causes)-most))
	}
	return errors.New("fewer than two nodes are left:\n  " + strings.Join(causes, "\n  "))
}
