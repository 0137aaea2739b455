package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Server is the far end of a measurement, or a Linux box in the middle of one.
// It works for one prober at a time, since two would disturb each other.
type Server struct {
	Key     Key
	Layers  []probe.Layer // nil means SocketLayers
	Stamper probe.Stamper // nil leaves socket timestamps
	// Stampers are attached besides, whatever the source of the usual stamps is.
	Stampers []probe.Stamper
	CPUs     []int        // for its threads; chosen if empty
	Ports    probe.Ports  // for probes; by default the 99 after DefaultPort
	Log      *slog.Logger // gets a line for each session
	// NoTaskNames keeps the names of this host's tasks from probers with Plan.Explain.
	NoTaskNames bool
	// Summarize, if set, lets a holder of the key have this server probe other
	// servers with that key, as "rawlat mesh" does. It reduces each such run to what is sent back.
	Summarize func(*record.Reader) (pair *record.Pair, warnings, notes []string, err error)
}

// maxClients bounds the key holders that are measuring or waiting to.
const maxClients = 64

// service is a Server that is running. It implements agent.Server.
type service struct {
	Server
	agent   agent.Agent
	clients atomic.Int32
	turn    control.Turn
	conn    atomic.Pointer[control.Conn] // the latest prober's
	session atomic.Pointer[serverSession]
}

// Serve answers probers until ctx ends, and closes the listener.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	if s.Key == (Key{}) {
		return errors.New("a server needs a key")
	}
	identity, err := control.NewIdentity(s.Key)
	if err != nil {
		return err
	}
	if s.Layers == nil {
		s.Layers = SocketLayers()
	}
	if s.Ports == (probe.Ports{}) {
		s.Ports = defaultPorts
	}
	if s.Log == nil {
		s.Log = slog.New(slog.DiscardHandler)
	}
	running := &service{Server: s}
	running.agent = agent.Agent{
		Server: running, Layers: s.Layers, Own: agent.Resources{CPUs: s.CPUs, Stamper: s.Stamper},
		Options: agent.OptionsOf(ctx, s.Summarize), Log: s.Log,
	}
	return identity.Accept(ctx, listener, func(conn *control.Conn) {
		err := running.handle(ctx, conn)
		if err != nil && !errors.Is(err, io.EOF) && ctx.Err() == nil {
			s.Log.Warn("session ended", "prober", conn.Remote(), "error", err)
			_ = control.Send(conn, refusal(err))
		}
	})
}

func (s *service) handle(ctx context.Context, conn *control.Conn) error {
	defer s.clients.Add(-1)
	if s.clients.Add(1) > maxClients {
		return fmt.Errorf("more than %d probers are waiting: try again later", maxClients)
	}
	_ = conn.SetReadDeadline(time.Now().Add(control.HandshakeLimit))
	first, err := control.Receive[request](conn, maxRequest)
	if err != nil {
		return err
	}
	if first.Enlist != nil {
		return s.agent.Serve(ctx, conn, first.Enlist)
	}
	if first.Resume != 0 {
		return s.session.Load().resume(conn, first.Resume)
	}
	h := first.Hello
	if h == nil {
		return errors.New("a session must begin with hello")
	}
	if h.Protocol != protocolVersion {
		return fmt.Errorf("it runs rawlat %s (protocol %d) and the prober %.40s (protocol %d): install the same release on both",
			version.String(), protocolVersion, h.Version, h.Protocol)
	}
	release, err := s.TakeTurn(ctx, fmt.Sprintf("%.64s (%s)", h.Name, conn.Remote()))
	if err != nil {
		return err
	}
	defer release()
	s.conn.Store(conn)
	s.Log.Info("session", "prober", conn.Remote(), "name", h.Name, "role", h.Role)
	if missing := lacking(h.Abilities); missing != "" {
		s.Log.Info("the prober runs an older rawlat", "version", h.Version, "lacks", missing)
	}

	ctx, cancel := context.WithTimeout(ctx, maxDuration+time.Hour)
	defer cancel()
	server, current := s.Server, s.agent.Resources()
	server.CPUs, server.Stamper = current.CPUs, current.Stamper
	session := newServerSession(&server, h)
	if h.OneOfMany {
		session.facts = current.Facts
	}
	s.session.Store(session)
	defer s.session.Store(nil)
	defer session.close()
	if h.Role != record.Reflector && h.Role != record.Observer {
		return fmt.Errorf("it cannot take the role %.20q", h.Role)
	}
	return session.serve(ctx, conn, h)
}

func (s *service) TakeTurn(ctx context.Context, owner string) (release func(), err error) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for ; waiting.Err() == nil; time.Sleep(100 * time.Millisecond) {
			s.session.Load().want()
		}
	}()
	return s.turn.Take(ctx, owner)
}

func (s *service) DropSession() {
	if conn := s.conn.Load(); conn != nil {
		_ = conn.Close()
	}
}

func (s *service) Probe(ctx context.Context, t agent.Task, layer probe.Layer, handle func(record.Entry) error) error {
	current := s.agent.Resources()
	return Run(ctx, Target{Address: t.Server.String(), Key: s.Key}, Plan{
		Layers: []probe.Layer{layer}, Required: true, Sizes: []record.Size{t.Size}, Count: t.Count, Duration: t.Duration,
		Rounds: 1, NoBareRounds: true, Stamps: t.Stamps, Stamper: current.Stamper, Wait: t.Wait, CPUs: current.CPUs,
		Timeout: t.Timeout, DSCP: t.DSCP, oneOfMany: true, ports: t.Ports, facts: current.Facts,
	}, handle)
}
