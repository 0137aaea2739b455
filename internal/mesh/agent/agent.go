package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Server is what an agent needs of the running rawlat.Server that it is part of.
// It is an interface because package rawlat imports this one.
type Server interface {
	// TakeTurn waits a little for the server to be idle. The server then refuses others until release is called.
	TakeTurn(ctx context.Context, owner string) (release func(), err error)
	// DropSession ends the session in which the server is reflecting, if there is one.
	DropSession()
	// Probe carries out a task by rawlat.Run.
	Probe(ctx context.Context, task Task, layer probe.Layer, handle func(record.Entry) error) error
}

// Agent is a server's side of a mesh. It probes other servers on the orders of
// a coordinator that has proved the key, and serves one coordinator at a time.
type Agent struct {
	Options
	Server Server
	Layers []probe.Layer
	Own    Resources // the server's, outside a mesh
	Log    *slog.Logger

	enlisted control.Turn
	inMesh   atomic.Pointer[Resources]
}

// Resources is what a server probes and reflects with.
type Resources struct {
	CPUs    []int
	Stamper probe.Stamper
	Facts   *FactCache // nil outside a mesh
}

// Resources returns Own, except during a mesh, which pins the server and keeps its hooks attached.
func (a *Agent) Resources() Resources {
	if current := a.inMesh.Load(); current != nil {
		return *current
	}
	return a.Own
}

// session is the state of an agent's connection to one coordinator.
type session struct {
	*Agent
	conn    *control.Conn
	offered []int // the CPUs that the coordinator may choose from

	tasks  sync.WaitGroup
	busy   atomic.Bool // with a task
	begin  func()      // lets the latest task start its exchanges
	cancel func()      // stops it
}

// Serve obeys a coordinator until it hangs up or ctx ends.
func (a *Agent) Serve(ctx context.Context, conn *control.Conn, request *Enlist) error {
	switch {
	case a.Summarize == nil:
		return errors.New("this server does not probe for others")
	case request.Protocol != Protocol:
		return fmt.Errorf("it runs rawlat %s and the coordinator %.40s: install the same release on both",
			version.String(), request.Version)
	}
	release, err := a.enlisted.Take(ctx, conn.Remote().String())
	if err != nil {
		return errors.New("it is part of a mesh already: is it listed under two names, or is another mesh running?")
	}
	defer release()
	a.Log.Info("mesh", "coordinator", conn.Remote(), "name", request.Name)

	resources := a.Own
	resources.Facts = new(FactCache)
	if resources.Stamper != nil {
		cached := &cachedStamper{Stamper: resources.Stamper}
		resources.Stamper = cached
		defer func() {
			if err := cached.release(); err != nil {
				a.Log.Warn("cleaning up", "error", err)
			}
		}()
	}
	a.inMesh.Store(&resources)
	defer a.inMesh.Store(nil)

	s := &session{Agent: a, conn: conn, begin: func() {}, cancel: func() {}}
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
func (s *session) welcome(request *Enlist) error {
	own, err := Locate(request.Network, s.conn.Local())
	if err != nil {
		return err
	}
	described := s.Resources().Facts.Describe(own.Interface)
	if described.Path, err = host.Link(own.Interface); err != nil {
		return err
	}
	described.Path.Address = own.Addr
	s.offered = s.Own.CPUs
	if len(s.offered) == 0 {
		s.offered, _ = cpu.Choose(len(cpu.Allowed()), nil, nil, own.Interface)
	}
	welcome := Welcome{Host: described, CPUs: s.offered}
	for _, layer := range s.Layers {
		if onPorts, ok := layer.(rail.Layer); ok && layer.Name() == request.Ports {
			if welcome.Ports, err = onPorts.Ports(own.Addr, own.Interface); err != nil {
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
		pinned := s.Resources()
		pinned.CPUs = order.Pin
		s.inMesh.Store(&pinned)
	case order.Task != nil:
		return s.start(ctx, *order.Task)
	case order.Go:
		s.begin()
	case order.Cancel:
		s.cancel()
	case order.Drop:
		s.Server.DropSession()
		fallthrough
	case order.Ping:
		return control.Send(s.conn, Report{Pong: true})
	default:
		return errors.New("the order is unknown")
	}
	return nil
}
