package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// localHost is this host's part in a session, whichever role it has.
type localHost struct {
	host          record.Host
	address, peer netip.Addr
	interfaces    []string // where its hooks go
	translated    bool     // NAT rewrites the prober's address
	ports         probe.Ports
	pinned        bool          // its CPUs were named, so no flow leaves them
	stamper       probe.Stamper // the source of the usual stamps, if it loads
	further       []probe.Stamper
	session       probe.Token
	oneOfMany     bool // the session is a pair of a mesh

	explainer *explainer

	flows map[flowID]*flow
	hooks []probe.Hooks // by stamper, while they are attached
}

type flow struct {
	probe.Endpoint
	spec      probe.Spec
	connected bool
	cpus      []int // of its threads
}

// newLocalHost takes the facts of a mesh that the session is a pair of, or nil.
func newLocalHost(role record.Role, path record.Path, stamper probe.Stamper, facts *agent.FactCache) *localHost {
	s := &localHost{
		host: facts.Describe(path.Interface), interfaces: []string{path.Interface}, stamper: stamper,
		flows: map[flowID]*flow{}, oneOfMany: facts != nil,
	}
	s.host.Role, s.host.Path, s.address = role, path, path.Address
	s.session = probe.Token(rand.Uint64())
	return s
}

// chooseSource settles where this host's stamps come from. Asked for the best,
// it says why it had to fall back.
func (s *localHost) chooseSource(asked record.Source) (fallback string, err error) {
	s.host.Stamps = asked
	s.describeRestart()
	if asked != record.SourceAuto && asked != record.SourceEBPF {
		return "", nil
	}
	if err = errors.New("this program was built without the eBPF plugin"); s.stamper != nil {
		if err = s.stamper.Load(); err == nil {
			s.host.Stamps = s.stamper.Source()
			return "", nil
		}
	}
	if asked == record.SourceEBPF {
		return "", err
	}
	s.host.Stamps = record.SourceSocket
	return err.Error(), nil
}

// usesStamper reports whether hooks are put on for instrumented rounds.
func (s *localHost) usesStamper() bool {
	return s.stamper != nil && s.host.Stamps == s.stamper.Source()
}

// addStampers takes on those that load, and says why the others do not.
func (s *localHost) addStampers(stampers []probe.Stamper) (unloaded []string) {
	for _, stamper := range stampers {
		if err := stamper.Load(); err != nil {
			unloaded = append(unloaded, fmt.Sprintf("%s: %v", stamper.Source(), err))
		} else {
			s.further = append(s.further, stamper)
		}
	}
	return unloaded
}

// stampers lists those that are attached in instrumented rounds, the usual one first.
func (s *localHost) stampers() []probe.Stamper {
	if s.usesStamper() {
		return append([]probe.Stamper{s.stamper}, s.further...)
	}
	return s.further
}

func (s *localHost) points() (points []probe.Point) {
	for _, stamper := range s.stampers() {
		if own, ok := stamper.(probe.PointStamper); ok {
			points = append(points, own.Points()...)
		}
	}
	return points
}

func (s *localHost) open(layer probe.Layer, r openRequest) ([]byte, error) {
	total := r.MaxSize
	for _, other := range s.flows {
		total += other.spec.MaxSize
	}
	switch {
	case s.flows[r.Flow] != nil:
		return nil, fmt.Errorf("flow %d is open already", r.Flow)
	case len(s.flows) >= maxFlows:
		return nil, fmt.Errorf("a session may have at most %d flows", maxFlows)
	case r.MaxSize < probe.HeaderSize || r.MaxSize > maxSize || total > 8*maxInFlight || r.DSCP > 63:
		return nil, errors.New("the size or DSCP asked for is past this host's limits")
	}
	spec := probe.Spec{
		Role: s.host.Role, Operation: r.Operation, Local: s.address, Peer: s.peer, Path: s.host.Path, Ports: s.ports,
		Token: r.Token, MaxSize: r.MaxSize, Wait: r.Wait, DSCP: r.DSCP, Stamps: s.host.Stamps, Session: s.session, Pair: r.Pair,
		Translated: s.translated,
		Port:       r.Place.Port,
	}
	endpoint, err := layer.Open(spec)
	if err != nil {
		return nil, err
	}
	f := &flow{Endpoint: endpoint, spec: spec}
	if err := s.place(f, r.Place); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	s.flows[r.Flow] = f
	return endpoint.Address(), nil
}

func (s *localHost) connect(ctx context.Context, r connectRequest) (*probe.Traits, error) {
	f := s.flows[r.Flow]
	if f == nil || f.connected {
		return nil, fmt.Errorf("flow %d is not waiting to be connected", r.Flow)
	}
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	if err := f.Connect(ctx, r.Address); err != nil {
		return nil, err
	}
	f.connected = true
	traits := f.Traits()
	traits.Settings = append(slices.Clip(traits.Settings), f.cpuFacts()...)
	if r.Joins != 0 {
		return &traits, s.joinFlow(r.Flow, r.Joins)
	}
	return &traits, nil
}

func (s *localHost) release(ids []flowID) error {
	var errs []error
	for _, id := range ids {
		if f := s.flows[id]; f != nil {
			errs = append(errs, f.Close())
			delete(s.flows, id)
		}
	}
	return errors.Join(errs...)
}

func (s *localHost) attach(r attachRequest) error {
	if err := s.explainer.attach(); err != nil || s.hooks != nil || len(r.Matches) == 0 {
		return err
	}
	site := probe.Site{Role: s.host.Role, Interfaces: slices.Clone(s.interfaces), Matches: r.Matches, Queued: r.Queued}
	site.Survey = r.Survey && s.host.Role.Observes()
	if !s.host.Role.Observes() {
		for _, name := range route.NextHops(s.address, s.peer) {
			if !slices.Contains(site.Interfaces, name) {
				site.Interfaces = append(site.Interfaces, name)
			}
		}
	}
	for _, f := range s.flows {
		if watchable, ok := f.Endpoint.(probe.Watchable); ok && f.connected {
			for _, name := range interfacesOf(watchable.Flow(&probe.Batch{Role: s.host.Role})) {
				if name != "" && !slices.Contains(site.Interfaces, name) {
					site.Interfaces = append(site.Interfaces, name)
				}
			}
		}
	}
	for _, stamper := range s.stampers() {
		hooks, err := stamper.Attach(site)
		if err != nil && s.host.Role.Observes() {
			return errors.Join(err, s.detach())
		} else if err != nil {
			return errors.Join(fmt.Errorf("%w; --stamps socket needs no hook", err), s.detach())
		}
		s.hooks = append(s.hooks, hooks)
	}
	return nil
}

func (s *localHost) detach() (err error) {
	for _, hooks := range s.hooks {
		err = errors.Join(err, hooks.Close())
	}
	s.hooks = nil
	return errors.Join(err, s.explainer.detach())
}

func (s *localHost) close() error {
	defer s.explainer.close()
	return errors.Join(s.detach(), s.release(slices.Collect(maps.Keys(s.flows))))
}
