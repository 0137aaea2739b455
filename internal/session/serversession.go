package session

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/socket/bulk"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// serverSession is a server's side of one session.
type serverSession struct {
	server *Server
	local  *localHost
	sink   *bulk.Sink
	job    *job
	survey *boxSurvey       // while there is one
	facts  *agent.FactCache // for a pair of a mesh
	lifetime
}

func newServerSession(server *Server, greeting *hello) *serverSession {
	h := &serverSession{server: server, lifetime: lifetime{
		id: rand.Uint64() | 1, arrived: make(chan arrival), wanted: make(chan struct{}, 1), ended: make(chan struct{}),
	}}
	if greeting.Hold > 0 {
		h.hold = min(max(greeting.Hold, idleLimit*3/2), maxHold)
	}
	return h
}

func (h *serverSession) greet(conn *control.Conn, greeting *hello) (*welcome, error) {
	if err := (Plan{Stamps: greeting.Stamps, Pairs: []int{greeting.Threads}}).Check(); err != nil {
		return nil, err
	}
	w := welcome{Abilities: ownAbilities()}
	if h.hold > 0 {
		w.Session = h.id
	}
	var err error
	if greeting.Role == record.Observer {
		err = h.observe(greeting)
	} else {
		err = h.reflect(conn, greeting, &w)
	}
	if err == nil {
		w.Fallback, err = h.local.chooseSource(greeting.Stamps)
		w.Unloaded = h.local.addStampers(h.server.Stampers)
		w.Host, w.Points = h.local.host, h.local.points()
	}
	return &w, err
}

func (h *serverSession) reflect(conn *control.Conn, greeting *hello, w *welcome) error {
	path, err := route.To(conn.Local(), conn.Remote())
	if err != nil {
		return err
	}
	s := newLocalHost(record.Reflector, path, h.server.Stamper, h.facts)
	h.local, s.peer, s.ports = s, conn.Remote(), h.server.Ports
	s.translated = isTranslated(greeting.From, s.peer)
	w.Translated = s.translated
	var taken []int
	if greeting.BootID == s.host.BootID {
		taken = greeting.Needs
	}
	s.host.CPUs, w.Crowded = cpu.Choose(greeting.Threads, h.server.CPUs, taken, path.Interface)
	s.pinned = len(h.server.CPUs) > 0
	w.End = end{path.Address, route.MAC(path.Interface)}
	return nil
}

func (h *serverSession) answer(ctx context.Context, r request) (answer response, err error) {
	s := h.local
	reflects := s.host.Role == record.Reflector
	steady := h.job != nil && h.job.steady
	switch {
	case r.Ping:
	case r.Collect && h.job != nil:
		answer.Result, err = h.job.finish()
		h.job = nil
		h.survey.add(answer.Result)
	case r.Watch != nil && steady:
		err = h.job.watch(*r.Watch)
	case r.Fetch != nil && steady:
		var result *batchResult
		if result, err = h.job.fetch(*r.Fetch); err == nil {
			answer.Packed, err = pack(result)
		}
	case r.Detach && steady:
		err = errors.Join(h.job.unwatch(), s.detach())
	case h.job != nil && (!steady || r.Attach == nil):
		err = errors.New("a batch is running")
	case r.Ports != "" && reflects:
		answer.Ports, err = h.ports(r.Ports)
	case r.Open != nil && reflects:
		answer.Address, err = h.open(*r.Open)
	case r.Connect != nil:
		answer.Traits, err = s.connect(ctx, *r.Connect)
	case r.Release != nil:
		err = s.release(r.Release)
	case r.Sink && reflects && h.sink == nil:
		if h.sink, err = bulk.Listen(s.address, s.peer, s.ports); err == nil {
			answer.Port = h.sink.Port
		}
	case r.Explain && s.explainer == nil:
		answer.Limits = s.explain(h.server.NoTaskNames)
	case r.Attach != nil:
		if err = s.attach(*r.Attach); err == nil && r.Attach.Survey && !reflects {
			h.survey = &boxSurvey{}
		}
	case r.Detach:
		if err = s.detach(); err == nil {
			answer.Host, err = h.endSurvey()
		}
	case r.Start != nil:
		err = h.start(*r.Start)
	default:
		err = errors.New("the request is unknown or out of turn")
	}
	return answer, err
}

func (h *serverSession) open(r openRequest) ([]byte, error) {
	i := slices.IndexFunc(h.server.Layers, func(layer probe.Layer) bool { return layer.Name() == r.Layer })
	if i < 0 {
		return nil, fmt.Errorf("its rawlat has no layer %.20q", r.Layer)
	}
	return h.local.open(h.server.Layers[i], r)
}

func (h *serverSession) start(o order) error {
	j, err := h.local.newJob(o)
	if err != nil {
		return err
	}
	// A reflector's loop returns soon after the last probe, and the prober then owes a request.
	// Where the adapter answers, the loop sees no probe and waits to be stopped, so batchLimit applies.
	if len(o.Tasks) > 0 && h.local.flows[o.Tasks[0].Flow].Traits().Answerer != record.ByAdapter {
		j.onEnd = func() { h.overdue.Reset(h.patience()) }
	}
	if err := j.prepare(o); err != nil {
		_, _ = j.finish()
		return err
	}
	h.job = j
	if !j.steady {
		h.overdue.Reset(batchLimit)
	}
	j.begin()
	return nil
}

func (h *serverSession) close() {
	close(h.ended)
	if h.job != nil {
		_, _ = h.job.finish()
	}
	if h.overdue != nil {
		h.overdue.Stop()
	}
	if h.sink != nil {
		h.sink.Close()
	}
	if h.local != nil {
		if err := h.local.close(); err != nil {
			h.server.Log.Warn("cleaning up", "error", err)
		}
	}
}
