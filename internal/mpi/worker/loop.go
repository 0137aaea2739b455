package worker

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/mpi/library"
	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/native"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// endToken marks the message that ends a batch, since nothing else gets a reflector out of MPI_Recv.
const endToken probe.Token = 0x6572656820646e65 // "end here"

// loop is one batch of osu_latency's exchange: a blocking MPI_Send and MPI_Recv at each rank.
type loop struct {
	library            *library.Library
	stack              native.Stack
	send, receive, end native.Prepared
	out, in            []byte
	token              probe.Token

	batch          probe.Batch
	pacer          *pace.Pacer    // a prober's
	received, sent []record.Stamp // a reflector's, in an instrumented round
	answered       atomic.Int64
}

// outcome is why a loop has returned.
type outcome int

const (
	finished outcome = iota
	sendFailed
	receiveFailed
	garbled
)

func newLoop(l *library.Library, stack native.Stack, o order, out, in []byte) *loop {
	x := &loop{
		library: l, stack: stack, out: out, in: in, token: o.Token,
		send: l.Send(out), receive: l.Receive(in), end: l.Send(out[:probe.HeaderSize]),
		batch: probe.Batch{Schedule: o.Schedule, Role: record.Reflector, Stamps: o.Stamps, Pause: o.Pause},
	}
	// Untouched pages are all the same page of zeros, which would be sent from the cache.
	clear(out)
	clear(in)
	if l.Rank == 0 {
		x.batch.Role = record.Prober
		x.pacer = pace.New(&x.batch, true)
	} else if o.Stamps != record.SourceNone {
		x.received = x.batch.Column(record.Request, record.UserRecv)
		x.sent = x.batch.Column(record.Reply, record.UserSend)
	}
	return x
}

// run calls progressed after each second in which a message came.
func (x *loop) run(progressed func()) error {
	done := make(chan struct{})
	defer close(done)
	go x.report(progressed, done)
	cpu.Settle()
	thread := cpu.Thread()
	before, known := cpu.RunQueue(thread)
	began := time.Now()
	meter := cpu.NewMeter()
	var result outcome
	hot.Enter()
	if x.pacer != nil {
		result = x.probe()
	} else {
		result = x.reflect()
	}
	hot.Exit()
	meter.SkipTo(x.batch.Live.Warm)
	x.batch.Usage = new(meter.Take())
	if waited, _ := cpu.RunQueue(thread); known {
		x.batch.Scheduled = &record.Scheduled{Wall: time.Since(began), RunQueue: waited - before}
	}
	switch result {
	case sendFailed:
		return x.library.Check("MPI_Send", int32(x.send.Result))
	case receiveFailed:
		return x.library.Check("MPI_Recv", int32(x.receive.Result))
	case garbled:
		return errors.New("MPI_Recv returned a message that is not the one which the other rank owed")
	}
	if x.pacer == nil {
		return nil
	}
	probe.PutHeader(x.out, endToken, x.batch.First, probe.KindRequest)
	return x.library.Do("MPI_Send", x.end)
}

func (x *loop) report(progressed func(), done <-chan struct{}) {
	for before := int64(0); ; {
		select {
		case <-done:
			return
		case <-time.After(time.Second):
		}
		if now := x.answered.Load(); now != before {
			before = now
			progressed()
		}
	}
}

// probe is the prober's loop.
//
//go:nosplit
//go:noinline
func (x *loop) probe() outcome {
	b, p := &x.batch, x.pacer
	if b.Stop.Load() {
		return finished
	}
	// In place of osu_latency's barrier, one untimed exchange waits for the reflector to be in its loop.
	probe.PutHeader(x.out, x.token, b.First-1, probe.KindRequest)
	if result := x.exchange(); result != finished {
		return result
	}
	for !p.AllSent() && !b.Stop.Load() {
		now := probe.Now()
		if now < p.SendAt(now) {
			continue
		}
		i := p.Send(now)
		probe.PutHeader(x.out, x.token, b.First+uint32(i), probe.KindRequest)
		p.Sent[p.Row(i)] = probe.Now()
		if result := x.exchange(); result != finished {
			return result
		}
		hot.Spin(b.Delay)
		now = probe.Now()
		if sequence, ours := probe.Sequence(x.in, x.token, probe.KindReply); !ours || sequence != b.First+uint32(i) {
			return garbled
		}
		p.Reply(i, now)
		x.answered.Add(1)
	}
	return finished
}

//go:nosplit
func (x *loop) exchange() outcome {
	if x.stack.Run(&x.send) != 0 {
		return sendFailed
	}
	if x.stack.Run(&x.receive) != 0 {
		return receiveFailed
	}
	return finished
}

// reflect is the reflector's loop.
//
//go:nosplit
//go:noinline
func (x *loop) reflect() outcome {
	b := &x.batch
	for {
		if x.stack.Run(&x.receive) != 0 {
			return receiveFailed
		}
		hot.Spin(b.Delay)
		var arrived record.Stamp
		if x.received != nil {
			arrived = probe.Now()
		}
		sequence, ours := probe.Sequence(x.in, x.token, probe.KindRequest)
		if !ours {
			batch, ends := probe.Sequence(x.in, endToken, probe.KindRequest)
			if !ends {
				return garbled
			}
			if batch == b.First {
				return finished
			}
			continue // that of a batch which this rank was never asked to start
		}
		probe.PutHeader(x.out, x.token, sequence, probe.KindReply)
		if i := int(sequence - b.First); i < len(x.received) {
			x.received[i], x.sent[i] = arrived, probe.Now()
		}
		if x.stack.Run(&x.send) != 0 {
			return sendFailed
		}
		x.answered.Add(1)
	}
}
