package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/socket/bulk"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// session is a server's side of one run.
type session struct {
	config *Server
	host   *local.Host
	sink   *bulk.Sink
	job    *local.Job        // while a batch runs
	survey *record.Placement // where a box has seen the probes, during a survey
	lifetime
}

func newSession(config *Server, hold time.Duration) *session {
	return &session{config: config, lifetime: newLifetime(hold)}
}

// greet takes the role that the prober asks for.
func (s *session) greet(conn *control.Conn, hello *wire.Hello, resources Resources) (_ *wire.Welcome, err error) {
	var welcome wire.Welcome
	if s.hold > 0 {
		welcome.Session = s.id
	}
	switch {
	case hello.Role != record.Reflector && hello.Role != record.Observer:
		err = fmt.Errorf("it cannot take the role %.20q", hello.Role)
	case hello.Threads < 1 || hello.Threads > wire.MaxPairs:
		err = fmt.Errorf("the number of pairs must be from 1 to %d", wire.MaxPairs)
	case wire.CheckSource(hello.Stamps) != nil:
		err = wire.CheckSource(hello.Stamps)
	case hello.Role == record.Observer:
		err = s.observe(hello.Ends)
	default:
		err = s.reflect(conn, hello, resources, &welcome)
	}
	if err != nil {
		return nil, err
	}
	welcome.Stampers, err = s.host.LoadStampers(hello.Stamps, resources.Stamper, s.config.Stampers)
	welcome.Host = s.host.Host
	return &welcome, err
}

func (s *session) reflect(conn *control.Conn, hello *wire.Hello, resources Resources, welcome *wire.Welcome) error {
	path, err := route.To(conn.Local(), conn.Remote())
	if err != nil {
		return err
	}
	h := local.NewHost(record.Reflector, path, resources.Facts)
	h.Peer, h.Ports, h.Pinned = conn.Remote(), s.config.Ports, len(resources.CPUs) > 0
	h.Translated = wire.Translated(hello.From, h.Peer)
	var taken []int
	h.SameKernel = hello.BootID == h.BootID
	if h.SameKernel {
		taken = hello.Needs
	}
	h.CPUs, welcome.Crowded = cpu.Choose(hello.Threads, resources.CPUs, taken, path.Interface)
	welcome.NoSpareCPU = welcome.Crowded || !local.HasSpareCPU(h.CPUs, taken)
	welcome.Translated, welcome.End = h.Translated, wire.End{Address: path.Address, MAC: route.MAC(path.Interface)}
	s.host = h
	return nil
}

// answer carries out one request. An error leaves the session usable.
func (s *session) answer(ctx context.Context, r wire.Request) (answer wire.Response) {
	var err error
	switch {
	case r.Ping:
	case s.job != nil:
		if r.Collect != nil && r.Collect.Last { // which closes the job
			err = s.answerInBatch(r, &answer)
		} else {
			s.job.Aside(r.Lending, func(bool) { err = s.answerInBatch(r, &answer) })
		}
	default:
		err = s.answerBetweenBatches(ctx, r, &answer)
	}
	return answer.WithError(err)
}

func (s *session) answerBetweenBatches(ctx context.Context, r wire.Request, answer *wire.Response) (err error) {
	h, reflects := s.host, s.host.Role == record.Reflector
	var layer probe.Layer
	switch {
	case r.Ports != "" && reflects:
		if layer, err = s.layer(r.Ports); err == nil {
			answer.Ports, err = h.RDMAPorts(layer)
		}
	case r.Open != nil && reflects:
		if layer, err = s.layer(r.Open.Layer); err == nil {
			answer.Address, err = h.Open(layer, *r.Open)
		}
	case r.Connect != nil:
		answer.Traits, err = h.Connect(ctx, *r.Connect)
	case r.Release != nil:
		err = h.Release(r.Release)
	case r.Sink && reflects && s.sink == nil:
		if s.sink, err = bulk.Listen(h.Path.Address, h.Peer, h.Ports); err == nil {
			answer.Port = s.sink.Port
		}
	case r.Explain:
		answer.Limits, err = h.Explain(s.config.NoTaskNames)
	case r.Stages:
		answer.Sampler, err = h.PrepareSampling()
	case r.Attach != nil:
		err = h.Attach(*r.Attach)
		if err == nil && r.Attach.Survey && !reflects {
			s.survey = &record.Placement{}
		}
	case r.Detach:
		if err = h.Detach(); err == nil {
			answer.Host, err = s.endSurvey()
		}
	case r.Start != nil:
		err = s.start(*r.Start)
	default:
		err = errors.New("the request is unknown or out of order")
	}
	return err
}

func (s *session) answerInBatch(r wire.Request, answer *wire.Response) error {
	switch steady := s.job.Steady(); {
	case r.Collect != nil:
		return s.collect(*r.Collect, answer)
	case steady && r.Attach != nil:
		return s.host.Attach(*r.Attach)
	case steady && r.Watch != nil:
		return s.job.Watch(*r.Watch)
	case steady && r.Detach:
		return errors.Join(s.job.Unwatch(), s.host.Detach())
	}
	return errors.New("a batch is running")
}

func (s *session) layer(name record.Layer) (probe.Layer, error) {
	i := slices.IndexFunc(s.config.Layers, func(layer probe.Layer) bool { return layer.Name() == name })
	if i < 0 {
		return nil, fmt.Errorf("its rawlat has no layer %.20q", name)
	}
	return s.config.Layers[i], nil
}

func (s *session) start(request wire.Start) error {
	job, err := s.host.NewJob(request)
	if err != nil {
		return err
	}
	if err := job.Prepare(); err != nil {
		_ = job.Close()
		return err
	}
	s.job = job
	if !job.Steady() {
		s.awaitBatch(job.Done())
	}
	job.Begin()
	return nil
}

// collect returns the rows even of a batch whose loop has failed, with that error.
func (s *session) collect(request wire.Collect, answer *wire.Response) (err error) {
	answer.Result, err = s.job.Collect(request)
	err = cmp.Or(s.job.Err(), err)
	if request.Last {
		err, s.job, s.batchDone = errors.Join(err, s.job.Close()), nil, nil
	}
	if answer.Result == nil {
		return err
	}
	if s.survey != nil {
		for _, pair := range answer.Result.Pairs {
			s.survey.Add(pair.Watched.Placement)
		}
	}
	if request.Pace > 0 {
		err = errors.Join(err, answer.Pack())
	}
	return err
}

// gettingProbes reports whether a batch that is not steady may still be getting probes. Its prober sends no
// request meanwhile, so it is not silent.
func (s *session) gettingProbes() bool {
	if s.job == nil || s.job.Steady() || !s.job.Running() {
		return false
	}
	return slices.ContainsFunc(s.job.Batches(), func(b *probe.Batch) bool {
		heard := record.Stamp(b.Live.Heard.Load())
		return heard == record.Missing || time.Duration(probe.Now()-heard) < idleLimit
	})
}

func (s *session) close() {
	s.end()
	if s.job != nil {
		_ = s.job.Close()
	}
	if s.sink != nil {
		s.sink.Close()
	}
	if s.host != nil {
		if err := s.host.Close(); err != nil {
			s.config.Log.Warn("cleaning up", "error", err)
		}
	}
}
