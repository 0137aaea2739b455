// Package server is the far end of a measurement, or a box in the middle of one. It carries out the requests of
// package wire on a local.Host.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/rawlat/probe"
)

// Server is the far end of a measurement, or a Linux box in the middle of one.
// It works for one prober at a time, since two would disturb each other.
type Server struct {
	Key     control.Key
	Layers  []probe.Layer // nil means the socket layers
	Stamper probe.Stamper // nil leaves socket timestamps
	// Stampers are attached besides, whatever the source of the usual stamps is.
	Stampers []probe.Stamper
	CPUs     []int        // for its threads; chosen if empty
	Ports    probe.Ports  // for probes; by default 18701 to 18799
	Log      *slog.Logger // gets a line for each session
	// NoTaskNames keeps the names of this host's tasks from probers with Plan.Explain.
	NoTaskNames bool
}

// Serve answers probers until ctx ends, and closes the listener.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	return NewService(s).Serve(ctx, listener)
}

// Service is a Server that is running.
type Service struct {
	Config Server // with the defaults filled in
	// Enlist, if set, takes over a connection that begins with wire.Request.Enlist.
	Enlist func(ctx context.Context, conn *control.Conn, request json.RawMessage) error

	clients   atomic.Int32
	lock      control.Lock
	resources atomic.Pointer[Resources]
	conn      atomic.Pointer[control.Conn] // the latest prober's
	session   atomic.Pointer[session]
}

// Resources is what a Service measures with.
type Resources struct {
	CPUs    []int
	Stamper probe.Stamper
	Facts   *local.FactCache // nil reads the host's settings for each session
}

// maxClients bounds the key holders that are measuring or waiting to.
const maxClients = 64

// NewService returns a service that has yet to Serve.
func NewService(config Server) *Service {
	if config.Layers == nil {
		config.Layers = socket.Layers()
	}
	if config.Ports == (probe.Ports{}) {
		config.Ports = probe.Ports{First: wire.DefaultPort + 1, Last: wire.DefaultPort + 99}
	}
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	s := &Service{Config: config}
	s.Use(Resources{CPUs: config.CPUs, Stamper: config.Stamper})
	return s
}

// Resources returns those that the next session gets.
func (s *Service) Resources() Resources { return *s.resources.Load() }

// Use sets the Resources, which at first are those of the Config.
func (s *Service) Use(resources Resources) { s.resources.Store(&resources) }

// Serve answers probers until ctx ends, and closes the listener.
func (s *Service) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	if s.Config.Key == (control.Key{}) {
		return errors.New("a server needs a key")
	}
	identity, err := control.NewIdentity(s.Config.Key)
	if err != nil {
		return err
	}
	return identity.Accept(ctx, listener, func(conn *control.Conn) {
		err := s.handle(ctx, conn)
		if err != nil && !errors.Is(err, io.EOF) && ctx.Err() == nil {
			s.Config.Log.Warn("session ended", "prober", conn.Remote(), "error", err)
			_ = control.Send(conn, wire.Response{}.WithError(err))
		}
	})
}

func (s *Service) handle(ctx context.Context, conn *control.Conn) error {
	defer s.clients.Add(-1)
	if s.clients.Add(1) > maxClients {
		return fmt.Errorf("more than %d probers are waiting: try again later", maxClients)
	}
	// A prober loads its BPF programs before it says hello, which on a busy host takes seconds.
	_ = conn.SetReadDeadline(time.Now().Add(wire.SilenceLimit))
	first, err := control.Receive[wire.Request](conn, wire.MaxRequest)
	switch {
	case err != nil:
		return err
	case first.Hello != nil:
		return s.serveSession(ctx, conn, first.Hello)
	case first.Resume != 0:
		return s.session.Load().resume(conn, first.Resume)
	case first.Enlist == nil:
		return errors.New("a session must begin with hello")
	case s.Enlist == nil:
		return errors.New("this server does not probe for others")
	}
	return s.Enlist(ctx, conn, first.Enlist)
}

func (s *Service) serveSession(ctx context.Context, conn *control.Conn, hello *wire.Hello) error {
	if err := hello.Check("prober"); err != nil {
		return err
	}
	release, err := s.Acquire(ctx, fmt.Sprintf("%.64s (%s)", hello.Name, conn.Remote()))
	if err != nil {
		return err
	}
	defer release()
	s.conn.Store(conn)
	s.Config.Log.Info("session", "prober", conn.Remote(), "name", hello.Name, "role", hello.Role)

	ctx, cancel := context.WithTimeout(ctx, wire.MaxDuration+time.Hour)
	defer cancel()
	current := newSession(&s.Config, hello.Hold)
	s.session.Store(current)
	defer s.session.Store(nil)
	defer current.close()
	welcome, err := current.greet(conn, hello, s.Resources())
	if err != nil {
		return err
	}
	return current.serve(ctx, conn, welcome)
}

// Acquire waits a little for the service to be idle, which then refuses others until release is called.
// A session whose prober has long been silent gives way.
func (s *Service) Acquire(ctx context.Context, owner string) (release func(), err error) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for ; waiting.Err() == nil; time.Sleep(100 * time.Millisecond) {
			s.session.Load().want()
		}
	}()
	return s.lock.Acquire(ctx, owner)
}

// DropSession closes the connection of the current session, if there is one.
func (s *Service) DropSession() {
	if conn := s.conn.Load(); conn != nil {
		_ = conn.Close()
	}
}
