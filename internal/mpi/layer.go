package mpi

import (
	"context"
	"math"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Layer returns the layer mpi, which makes osu_latency's exchange with the other rank.
func (r *Rank) Layer() probe.Layer { return layer{r} }

type layer struct{ rank *Rank }

func (layer) Name() record.Layer { return record.MPI }

func (l layer) Open(spec probe.Spec) (probe.Endpoint, error) {
	return endpoint{l.rank, spec.Token}, l.rank.Broken()
}

// endpoint has nothing to open or close, since the ranks are connected for as long as the job lasts.
type endpoint struct {
	rank  *Rank
	token probe.Token
}

func (endpoint) Address() []byte                       { return nil }
func (endpoint) Connect(context.Context, []byte) error { return nil }
func (endpoint) Close() error                          { return nil }

func (e endpoint) Traits() probe.Traits {
	return probe.Traits{
		MinSize: probe.HeaderSize, MaxSize: math.MaxInt32, Title: "MPI", Answerer: record.ByProgram, Reliable: true,
		OwnPath: e.rank.Device != "",
	}
}

// Run lets the library run for this batch alone, so that its threads take nothing from the other layers.
func (e endpoint) Run(b *probe.Batch) (err error) {
	r := e.rank
	if err := r.Broken(); err != nil {
		return err
	}
	b.Transfers = r.meter.During(func() {
		r.worker.Resume()
		err = r.worker.Run(r.broken, e.token, b)
		r.worker.Pause()
	}).Transfers
	if err != nil {
		r.fail(err) // a message may still be under way, so there can be no further batch
		return r.Broken()
	}
	return nil
}
