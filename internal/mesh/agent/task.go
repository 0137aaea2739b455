package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/session/prober"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// start runs a task in the background, so that pings and a cancel are still answered.
func (s *session) start(ctx context.Context, task Task) error {
	if s.busy.Swap(true) {
		return errors.New("a task is running")
	}
	ctx, cancel := context.WithCancel(ctx)
	gate := make(chan struct{})
	s.begin, s.cancel = sync.OnceFunc(func() { close(gate) }), cancel
	s.tasks.Go(func() {
		defer cancel()
		outcome, err := s.measure(ctx, task, gate)
		if err != nil {
			outcome = Outcome{Error: err.Error()}
		}
		s.busy.Store(false)
		_ = control.Send(s.conn, Report{Outcome: &outcome}) // Serve's next read notices a lost coordinator
	})
	return nil
}

// measure holds the server's lock, so that it never reflects while it probes.
func (s *session) measure(ctx context.Context, task Task, gate <-chan struct{}) (Outcome, error) {
	layer, err := s.layerFor(task)
	if err != nil {
		return Outcome{}, err
	}
	release, err := s.service.Acquire(ctx, fmt.Sprintf("a mesh run from %s", s.conn.Remote()))
	if err != nil {
		return Outcome{}, err
	}
	defer release()
	// The first load is slow. It comes before dialling, because a reflector does not wait long for hello.
	stamper := s.service.Config.Stamper
	if stamper != nil && slices.Contains([]record.Source{"", record.SourceAuto, stamper.Source()}, task.Stamps) {
		_ = stamper.Load() // the run reports a failure
	}
	hooks := hookCost{known: task.HookStep}
	outcome, err := s.Summarize(func(handle func(record.Entry) error) error {
		return s.probe(ctx, task, layer, func(entry record.Entry) error {
			hooks.handle(entry)
			if err := handle(entry); err != nil || entry.Header == nil {
				return err
			}
			if err := checkInterfaces(entry.Header.Hosts, task.Interfaces); err != nil {
				return err
			}
			return s.awaitGo(ctx, gate)
		})
	})
	outcome.HookStep = hooks.step()
	return outcome, err
}

// layerFor checks a task, which comes off the network, and returns its layer as the task sets it up.
func (a *agent) layerFor(t Task) (_ probe.Layer, err error) {
	layers := a.service.Config.Layers
	if a.Adjust != nil && t.Settings != nil {
		if layers, err = a.Adjust(t.Settings); err != nil {
			return nil, err
		}
	}
	i := slices.IndexFunc(layers, func(layer probe.Layer) bool { return layer.Name() == t.Layer })
	switch address := t.Server.Addr(); {
	case i < 0:
		return nil, fmt.Errorf("its rawlat has no layer %.20q", t.Layer)
	case !address.IsValid() || address.IsUnspecified() || address.IsMulticast() || t.Server.Port() == 0:
		return nil, errors.New("a task must name one server")
	case t.HookStep != nil && (*t.HookStep < 0 || *t.HookStep > time.Millisecond):
		return nil, errors.New("the task gives its hooks a cost that none has")
	case t.Count > MaxCount || t.Duration > MaxDuration || t.Count == 0 && t.Duration == 0:
		return nil, errors.New("the task is past this host's limits on exchanges or time")
	}
	return layers[i], nil
}

// pairPatience gives up on a silent peer soon, as other pairs are waiting. A pair may get one round only, which on a
// busy node the task's duration would end within its warm-up.
var pairPatience = prober.Patience{
	Layer: 4 * time.Second, Server: 10 * time.Second, FirstBatch: time.Second, FinishRounds: true,
}

// probe measures one pair.
func (a *agent) probe(ctx context.Context, t Task, layer probe.Layer, handle func(record.Entry) error) error {
	resources := a.service.Resources()
	target := prober.Target{Address: t.Server.String(), Key: a.service.Config.Key}
	plan := prober.Plan{
		Layers: []probe.Layer{layer}, Required: true, Sizes: []record.Size{t.Size}, Count: t.Count, Duration: t.Duration,
		Rounds: 1, NoBareRounds: true, Stamps: t.Stamps, Stamper: resources.Stamper, Wait: t.Wait, CPUs: resources.CPUs,
		Timeout: t.Timeout, DSCP: t.DSCP,
	}
	if t.Calibrate {
		plan.Rounds, plan.NoBareRounds = 12, false
	}
	options := prober.Options{Patience: &pairPatience, Facts: resources.Facts, Operation: t.Operation, Ports: t.Ports}
	return prober.Run(ctx, target, plan, options, handle)
}

// checkInterfaces catches a route that takes another link than the one whose addresses were used.
func checkInterfaces(hosts []record.Host, wanted [2]string) error {
	for i, name := range wanted {
		if path := hosts[i].Path; name != "" && !path.Loopback && path.Interface != name {
			return fmt.Errorf("%s routes this pair through %s, not %.64s: check its routes",
				hosts[i].Name, path.Interface, name)
		}
	}
	return nil
}

// awaitGo holds a run that is set up until all pairs of its step are, so that their exchanges overlap.
func (s *session) awaitGo(ctx context.Context, gate <-chan struct{}) error {
	if err := control.Send(s.conn, Report{Ready: true}); err != nil {
		return err
	}
	select {
	case <-gate:
		return nil
	case <-time.After(GoLimit):
		return errors.New("the coordinator did not start the step")
	case <-ctx.Done():
		return ctx.Err()
	}
}
