package mpi

import (
	"context"
	"math"
	"time"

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
		if err = r.worker.Run(r.broken, e.token, b); err == nil {
			r.finishBatch(b)
		}
		r.worker.Pause()
	}).Transfers
	if err != nil {
		r.fail(err) // a message may still be under way, so there can be no further batch
		return r.Broken()
	}
	return nil
}

// finishBatch keeps rank 0's library running until the message that ends a batch has reached rank 1. A library
// that has only queued it, or that resends lost packets itself, would otherwise leave rank 1 waiting for good.
func (r *Rank) finishBatch(b *probe.Batch) {
	if !r.Probes() {
		r.peer.say(word{Finished: &b.First})
		return
	}
	// Rank 1 may never have been asked to start, as when the batch was stopped.
	const limit = 3 * time.Second
	for late := time.After(limit); !b.Stop.Load(); {
		select {
		case first := <-r.peer.finished:
			if first == b.First {
				return
			}
		case <-late:
			return
		case <-r.broken.Done():
			return
		}
	}
}
