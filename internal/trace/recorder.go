package trace

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// The ring holds 800,000 events, so this leaves room for a reader that is kept waiting.
	drainEvery = 20 * time.Millisecond
	// A stretch is written when it is this old or this full, which is what a crash can cost.
	flushEvery            = 500 * time.Millisecond
	maxEvents, maxOpened  = 16384, 2048
	longestWaitForClosing = 200 * time.Millisecond
)

// Recorder writes one host's events until it is stopped.
type Recorder struct {
	hooks     *hooks
	ring      *ringbuf.Reader
	write     func(record.Entry) error
	explainer *explainer

	stretch record.Events
	packer  event.Packer
	lost    uint32       // the kernel's count, as far as it is in the stretches
	open    atomic.Int64 // connections

	stop chan struct{}
	// Done is closed when the recorder has stopped, as it does by itself if it cannot write.
	Done chan struct{}
	err  error
	// Stop ends the recording, and returns what went wrong with it. It may be called again.
	Stop func() error
}

// Attach puts the hooks on. They report nothing before Start.
func Attach(filter Filter) (*Recorder, error) {
	h, err := attach(filter)
	if err != nil {
		return nil, err
	}
	ring, err := ringbuf.NewReader(h.Maps["events"])
	if err != nil {
		h.close()
		return nil, err
	}
	ring.SetDeadline(time.Unix(1, 0)) // so that a read never waits
	r := &Recorder{hooks: h, ring: ring, stop: make(chan struct{}), Done: make(chan struct{})}
	if filter.Explain {
		if r.explainer, err = newExplainer(); err != nil {
			_ = ring.Close()
			h.close()
			return nil, err
		}
	}
	r.Stop = sync.OnceValue(func() error {
		if close(r.stop); r.write != nil {
			<-r.Done
		}
		_ = r.ring.Close()
		r.hooks.close()
		r.explainer.close()
		return r.err
	})
	return r, nil
}

// Start begins to record. Until Stop returns, write is called from another goroutine.
func (r *Recorder) Start(write func(record.Entry) error) (err error) {
	if r.stretch.Clock, err = r.hooks.setRunning(1); err != nil {
		return err
	}
	r.write = write
	go func() {
		defer close(r.Done)
		if r.err = r.run(); r.err != nil {
			_, _ = r.hooks.setRunning(0)
		}
	}()
	return nil
}

// AwaitClosing gives the connections of a command that has ended a moment to close, which completes their last turns.
func (r *Recorder) AwaitClosing() {
	for waited := time.Duration(0); waited < 2*drainEvery || waited < longestWaitForClosing && r.open.Load() > 0; {
		time.Sleep(drainEvery)
		waited += drainEvery
	}
}

func (r *Recorder) run() error {
	drains := time.NewTicker(drainEvery)
	defer drains.Stop()
	for flushed := (time.Time{}); ; {
		select {
		case <-r.stop:
			return r.finish()
		case now := <-drains.C:
			err := r.drain()
			if err == nil && now.Sub(flushed) >= flushEvery {
				flushed, err = now, r.flush()
			}
			if err != nil {
				return err
			}
		}
	}
}

func (r *Recorder) finish() error {
	now, err := r.hooks.setRunning(0)
	for err == nil && r.ring.AvailableBytes() > 0 {
		err = r.drain()
	}
	var lost uint32
	if err = cmp.Or(err, r.flush(), r.hooks.Variables["lost"].Get(&lost)); err != nil {
		return err
	}
	r.stretch.Clock, r.stretch.Lost = now, lost-r.lost
	return cmp.Or(r.hooks.Variables["unfollowed"].Get(&r.stretch.Unfollowed), r.flush())
}

// drain reads what the ring holds, and not what comes meanwhile, which might never end.
func (r *Recorder) drain() error {
	const recordHeader = 8
	var sample ringbuf.Record
	left := r.ring.AvailableBytes()
	// What held a turn up must be in the file no later than the turn.
	if err := r.explainer.drain(); err != nil {
		return err
	}
	for left > 0 {
		err := r.ring.ReadInto(&sample)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		} else if err == nil {
			err = r.add(sample.RawSample)
		}
		if err != nil {
			return err
		}
		left -= recordHeader + len(sample.RawSample)
	}
	return nil
}

func (r *Recorder) add(sample []byte) error {
	var opening traceOpening // which begins with an event
	const size = int(unsafe.Sizeof(opening))
	opens := copy(unsafe.Slice((*byte)(unsafe.Pointer(&opening)), size), sample) == size
	e := &opening.Event
	// Two CPUs may store their readings of the count in either order.
	lost := max(0, int32(e.Lost-r.lost))
	if lost > 0 || r.packer.Count == maxEvents || len(r.stretch.Opened) == maxOpened {
		if err := r.flush(); err != nil {
			return err
		}
		r.stretch.Lost, r.lost = uint32(lost), r.lost+uint32(lost)
	}
	if opens {
		r.stretch.Opened = append(r.stretch.Opened, connectionOf(&opening))
		r.open.Add(1)
		return nil
	}
	if event.Point(e.Point) == event.Closed {
		r.open.Add(-1)
	}
	next := event.Event{
		At: record.Stamp(e.At), Connection: e.Connection, Sent: e.Sent, Received: e.Received,
		Length: e.Length, Device: e.Device, Thread: e.Length, Point: event.Point(e.Point),
	}
	if r.packer.Add(next); next.IsCall() {
		r.explainer.called(next.Thread)
	}
	return nil
}

func (r *Recorder) flush() error {
	s := r.stretch
	s.Packed, s.Activity = r.packer.Packed, r.explainer.take()
	if len(s.Packed) == 0 && s.Activity == nil && len(s.Opened) == 0 && s.Lost == 0 && s.Clock == 0 {
		return nil
	}
	err := r.write(record.Entry{Events: &s})
	r.stretch = record.Events{}
	r.packer.Reset()
	return err
}

// connectionOf keeps only a digest of the sequence numbers. With the numbers
// themselves, a reader of the file could forge segments of a live connection.
func connectionOf(o *traceOpening) record.Connection {
	endpoint := func(words [4]uint32, port uint16) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom16(*(*[16]byte)(unsafe.Pointer(&words))).Unmap(), port)
	}
	c := &o.Connection
	origins := uint64(c.SendOrigin)<<32 | uint64(c.ReceiveOrigin)
	if c.Connected == 0 {
		origins = origins<<32 | origins>>32
	}
	digest := sha256.Sum256(binary.BigEndian.AppendUint64(nil, origins))
	return record.Connection{
		ID: c.Id, Key: binary.BigEndian.Uint64(digest[:]), Connected: c.Connected != 0,
		Local: endpoint(o.Flow.Local.Words, o.Flow.LocalPort), Peer: endpoint(o.Flow.Peer.Words, o.Flow.PeerPort),
		Sent: int64(o.Sent), Received: int64(o.Received),
	}
}
