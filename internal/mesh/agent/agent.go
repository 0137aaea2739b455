package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/server"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Run measures, and hands each entry of the result to handle as rawlat.Run does.
type Run = func(handle func(record.Entry) error) error

// Options is what only the program around a server can give its agent.
type Options struct {
	// Summarize carries out a run, and reduces it to what is sent to the coordinator.
	Summarize func(Run) (Outcome, error)
	// Adjust, if set, returns the server's layers with a task's Settings, which come off the network.
	Adjust func(settings json.RawMessage) ([]probe.Layer, error)
}

// agent is a server's side of a mesh. It probes other servers on the orders of
// a coordinator that has proved the key, and serves one coordinator at a time.
type agent struct {
	Options
	service  *server.Service
	enlisted control.Lock
}

// Serve is server.Server.Serve for a server that also takes part in meshes.
func Serve(ctx context.Context, config server.Server, listener net.Listener, options Options) error {
	a := &agent{Options: options, service: server.NewService(config)}
	a.service.Enlist = a.enlist
	return a.service.Serve(ctx, listener)
}

// session is the state of an agent's connection to one coordinator.
type session struct {
	*agent
	conn    *control.Conn
	offered []int // the CPUs that the coordinator may choose from

	tasks  sync.WaitGroup
	busy   atomic.Bool // with a task
	begin  func()      // lets the latest task start its exchanges
	cancel func()      // stops it
}

// enlist obeys a coordinator until it hangs up or ctx ends.
func (a *agent) enlist(ctx context.Context, conn *control.Conn, message json.RawMessage) error {
	var request Enlist
	if err := json.Unmarshal(message, &request); err != nil {
		return fmt.Errorf("%w: %w", control.ErrMalformed, err)
	}
	if err := request.Check("coordinator"); err != nil {
		return err
	}
	release, err := a.enlisted.Acquire(ctx, conn.Remote().String())
	if err != nil {
		return errors.New("it is part of a mesh already: is it listed under two names, or is another mesh running?")
	}
	defer release()
	log := a.service.Config.Log
	log.Info("mesh", "coordinator", conn.Remote(), "name", request.Name)

	// From pair to pair the server keeps its hooks attached, and what it has read of the host's settings.
	resources := a.service.Resources()
	own := resources
	resources.Facts = new(local.FactCache)
	if resources.Stamper != nil {
		cached := &cachedStamper{Stamper: resources.Stamper}
		resources.Stamper = cached
		defer func() {
			if err := cached.release(); err != nil {
				log.Warn("cleaning up", "error", err)
			}
		}()
	}
	a.service.Use(resources)
	defer a.service.Use(own)

	s := &session{agent: a, conn: conn, begin: func() {}, cancel: func() {}}
	defer s.tasks.Wait()
	ctx, cancel := context.WithTimeout(ctx, maxSession)
	defer cancel()
	_ = conn.SetReadDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	err = s.welcome(request)
	for err == nil {
		var order Order
		if order, err = control.Receive[Order](conn, maxOrder); err == nil {
			err = s.obey(ctx, order)
		}
	}
	return err
}

// welcome describes this host, and its end of the network that is to be measured.
func (s *session) welcome(request Enlist) error {
	own, err := Locate(request.Network, s.conn.Local())
	if err != nil {
		return err
	}
	described := s.service.Resources().Facts.Describe(own.Interface)
	if described.Path, err = host.Link(own.Interface); err != nil {
		return err
	}
	described.Path.Address = own.Addr
	s.offered = s.service.Config.CPUs
	if len(s.offered) == 0 {
		s.offered, _ = cpu.Choose(len(cpu.Allowed()), nil, nil, own.Interface)
	}
	welcome := Welcome{Host: described, CPUs: s.offered}
	for _, layer := range s.service.Config.Layers {
		if list := probe.TraitsOf(layer).RDMAPorts; list != nil && layer.Name() == request.Ports {
			if welcome.Ports, err = list(own.Addr, own.Interface); err != nil {
				welcome.NoPorts = err.Error()
			}
		}
	}
	return control.Send(s.conn, Report{Welcome: &welcome})
}

func (s *session) obey(ctx context.Context, order Order) error {
	switch {
	case order.Pin != nil:
		if slices.ContainsFunc(order.Pin, func(cpu int) bool { return !slices.Contains(s.offered, cpu) }) {
			return fmt.Errorf("it may run only on CPUs %s", host.FormatCPUs(s.offered))
		}
		pinned := s.service.Resources()
		pinned.CPUs = order.Pin
		s.service.Use(pinned)
	case order.Task != nil:
		return s.start(ctx, *order.Task)
	case order.Go:
		s.begin()
	case order.Cancel:
		s.cancel()
	case order.CacheHooks != nil:
		if cached, ok := s.service.Resources().Stamper.(*cachedStamper); ok {
			cached.setCaching(*order.CacheHooks)
		}
		return control.Send(s.conn, Report{Pong: true})
	case order.Drop:
		s.service.DropSession()
		fallthrough
	case order.Ping:
		return control.Send(s.conn, Report{Pong: true})
	default:
		return errors.New("the order is unknown")
	}
	return nil
}
