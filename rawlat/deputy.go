package rawlat

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// maxTaskBytes bounds the compressed stamps that a deputy holds for one task.
const maxTaskBytes = 256 << 20

// enlistment is a server's side of a mesh: it probes other servers when its
// requester, who has proved the key, says so.
type enlistment struct {
	*service
	conn    *control.Conn
	offered []int
	stamper *keptStamper // nil without Server.Stamper
	sending sync.Mutex

	tasks  sync.WaitGroup
	idle   chan struct{} // full between tasks
	begin  func()        // of the latest task, as is cancel
	cancel func()
}

// settings returns the Server as a mesh that it is part of has set it up.
func (s *service) settings() *Server {
	if meshed := s.meshed.Load(); meshed != nil {
		return meshed
	}
	return &s.Server
}

func (s *service) enlist(ctx context.Context, conn *control.Conn, request *agent.Enlist) error {
	switch {
	case s.Summarize == nil:
		return errors.New("this server does not probe for others")
	case request.Protocol != agent.Protocol:
		return fmt.Errorf("it runs rawlat %s and the coordinator %.40s: install the same release on both", version.String(), request.Version)
	}
	select {
	case s.enlisted <- struct{}{}:
		defer func() { <-s.enlisted }()
	case <-time.After(queueLimit):
		return errors.New("it is part of a mesh already: is it listed under two names, or is another mesh running?")
	case <-ctx.Done():
		return nil
	}
	s.Log.Info("mesh", "coordinator", conn.Remote(), "name", request.Name)
	e := &enlistment{service: s, conn: conn, idle: make(chan struct{}, 1), begin: func() {}, cancel: func() {}}
	e.idle <- struct{}{}
	if s.Stamper != nil {
		e.stamper = &keptStamper{Stamper: s.Stamper}
	}
	ctx, cancel := context.WithTimeout(ctx, maxDuration)
	defer e.close()
	defer cancel()
	_ = conn.SetReadDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	err := e.greet(request.Network)
	for err == nil {
		var order agent.Order
		if order, err = control.Receive[agent.Order](conn, maxRequest); err == nil {
			err = e.obey(ctx, order)
		}
	}
	return err
}

func (e *enlistment) greet(network string) error {
	own, err := agent.Locate(network, e.conn.Local())
	if err != nil {
		return err
	}
	w := agent.Welcome{Host: host.Describe(own.Interface), CPUs: e.CPUs}
	if w.Host.Path, err = host.Link(own.Interface); err != nil {
		return err
	}
	if w.Host.Path.Address = own.Addr; len(w.CPUs) == 0 {
		w.CPUs, _ = cpu.Choose(len(cpu.Allowed()), nil, nil, own.Interface)
	}
	e.offered = w.CPUs
	e.setUp(e.CPUs)
	return e.report(agent.Report{Welcome: &w})
}

func (e *enlistment) setUp(cpus []int) {
	meshed := e.Server
	if meshed.CPUs = cpus; e.stamper != nil {
		meshed.Stamper = e.stamper
	}
	e.meshed.Store(&meshed)
}

func (e *enlistment) report(r agent.Report) error {
	e.sending.Lock()
	defer e.sending.Unlock()
	return control.Send(e.conn, r)
}

func (e *enlistment) obey(ctx context.Context, order agent.Order) error {
	switch {
	case order.Pin != nil:
		if slices.ContainsFunc(order.Pin, func(cpu int) bool { return !slices.Contains(e.offered, cpu) }) {
			return fmt.Errorf("it may run only on CPUs %s", host.FormatCPUs(e.offered))
		}
		e.setUp(order.Pin)
	case order.Task != nil:
		return e.start(ctx, *order.Task)
	case order.Go:
		e.begin()
	case order.Cancel:
		e.cancel()
	case order.Drop:
		if session := e.session.Load(); session != nil {
			_ = session.Close()
		}
		fallthrough
	case order.Ping:
		return e.report(agent.Report{Pong: true})
	default:
		return errors.New("the order is unknown")
	}
	return nil
}

func (e *enlistment) start(ctx context.Context, task agent.Task) error {
	select {
	case <-e.idle:
	default:
		return errors.New("a task is running")
	}
	ctx, cancel := context.WithCancel(ctx)
	gate := make(chan struct{})
	e.begin, e.cancel = sync.OnceFunc(func() { close(gate) }), cancel
	e.tasks.Go(func() {
		defer cancel()
		outcome, err := e.probe(ctx, task, gate)
		if err != nil {
			outcome = agent.Outcome{Error: err.Error()}
		}
		e.idle <- struct{}{}
		_ = e.report(agent.Report{Outcome: &outcome}) // a lost requester shows in the reading
	})
	return nil
}

// planOf checks a task, which comes off the network.
func (e *enlistment) planOf(t agent.Task) (Plan, error) {
	own := e.settings()
	i := slices.IndexFunc(own.Layers, func(layer probe.Layer) bool { return layer.Name() == t.Layer })
	switch address := t.Server.Addr(); {
	case i < 0:
		return Plan{}, fmt.Errorf("its rawlat has no layer %.20q", t.Layer)
	case !address.IsValid() || address.IsUnspecified() || address.IsMulticast() || t.Server.Port() == 0:
		return Plan{}, errors.New("a task must name one server")
	case t.Count > agent.MaxCount || t.Duration > agent.MaxDuration || t.Count == 0 && t.Duration == 0:
		return Plan{}, errors.New("the task is past this host's limits on exchanges or time")
	}
	layer := own.Layers[i]
	if adjustable, ok := layer.(agent.Adjustable); ok && t.Settings != nil {
		var err error
		if layer, err = adjustable.Adjust(t.Settings); err != nil {
			return Plan{}, err
		}
	}
	if t.Operation != "" {
		layer = oneOperation{layer, t.Operation}
	}
	return Plan{
		Layers: []probe.Layer{layer}, Required: true, Sizes: []record.Size{t.Size}, Count: t.Count, Duration: t.Duration,
		Rounds: 1, NoBareRounds: true, Stamps: t.Stamps, Stamper: own.Stamper, Wait: t.Wait, CPUs: own.CPUs,
		Timeout: t.Timeout, DSCP: t.DSCP,
	}, nil
}

// oneOperation narrows a layer, whose Open refuses an operation that it lacks.
type oneOperation struct {
	probe.Layer
	operation record.Operation
}

func (o oneOperation) Operations() []record.Operation { return []record.Operation{o.operation} }

// probe takes the server's one turn, so that it never reflects meanwhile.
func (e *enlistment) probe(ctx context.Context, task agent.Task, gate <-chan struct{}) (outcome agent.Outcome, err error) {
	plan, err := e.planOf(task)
	if err != nil {
		return outcome, err
	}
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-time.After(queueLimit):
		return outcome, fmt.Errorf("it is busy with %s", *e.owner.Load())
	case <-ctx.Done():
		return outcome, ctx.Err()
	}
	e.owner.Store(new(fmt.Sprintf("a mesh run from %s", e.conn.Remote())))
	// The first load is slow, and a reflector that has been called does not wait long for hello.
	if asked := plan.withDefaults().Stamps; plan.Stamper != nil && (asked == record.SourceAuto || asked == plan.Stamper.Source()) {
		_ = plan.Stamper.Load() // Run reports a failure
	}
	var result bytes.Buffer
	var writer *record.Writer
	err = Run(ctx, Target{Address: task.Server.String(), Key: e.Key}, plan, func(entry record.Entry) (err error) {
		switch {
		case entry.Header != nil:
			if writer, err = record.NewWriter(&result, *entry.Header); err != nil {
				return err
			}
			if err := checkInterfaces(entry.Header.Hosts, task.Interfaces); err != nil {
				return err
			}
			return e.await(ctx, gate)
		case result.Len() > maxTaskBytes:
			return errors.New("the task made more stamps than this host keeps")
		}
		return writer.Write(entry)
	})
	if err != nil {
		return outcome, err
	}
	file, err := record.NewReader(&result)
	if err != nil {
		return outcome, err
	}
	outcome.Pair, outcome.Warnings, outcome.Notes, err = e.Summarize(file)
	return outcome, err
}

// checkInterfaces catches a route that takes another link than the one whose addresses were used.
func checkInterfaces(hosts []record.Host, wanted [2]string) error {
	for i, name := range wanted {
		if path := hosts[i].Path; name != "" && !path.Loopback && path.Interface != name {
			return fmt.Errorf("%s routes this pair through %s, not %.64s: check its routes", hosts[i].Name, path.Interface, name)
		}
	}
	return nil
}

// await holds a run that is set up until all pairs of its step are, so that their exchanges overlap.
func (e *enlistment) await(ctx context.Context, gate <-chan struct{}) error {
	if err := e.report(agent.Report{Ready: true}); err != nil {
		return err
	}
	select {
	case <-gate:
		return nil
	case <-time.After(agent.GoLimit):
		return errors.New("the coordinator did not start the step")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *enlistment) close() {
	e.tasks.Wait()
	e.meshed.Store(nil)
	if e.stamper == nil {
		return
	}
	if err := e.stamper.release(); err != nil {
		e.Log.Warn("cleaning up", "error", err)
	}
}
