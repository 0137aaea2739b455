package socket

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Layers returns those that measure against a rawlat server: eth, udp, tcp and handshake.
func Layers() []probe.Layer { return []probe.Layer{Eth{}, UDP{}, TCP{}, Handshake{}} }

// PeerLayers returns those that measure only against a far end that runs no rawlat: icmp and stamp.
func PeerLayers() []probe.Layer { return []probe.Layer{ICMP{}, STAMP{}} }

// endpoint is what the eth, udp and tcp layers share.
type endpoint struct {
	spec    probe.Spec
	fd      int
	match   probe.Match
	address []byte

	title      string
	transport  record.Transport
	headers    record.Size
	maxSize    record.Size
	filterHint string // what to do when nothing comes back

	further []*endpoint // the flows that rotate with this one
	// layOut, if set, gives a wire the format of a far end that runs no rawlat.
	layOut  func(*wire, *probe.Batch)
	refusal unix.Errno // the latest batch's last error

	ring    *ring
	xdp     *xdpPort
	peerMAC [macSize]byte
	stampNeeds
	start atomic.Pointer[streamStart] // while a steady batch runs on a stream
}

// opened finishes Open for the Endpoint that embeds e.
func (e *endpoint) opened(whole probe.Endpoint) (probe.Endpoint, error) {
	e.queueOut = !e.spec.Path.Virtual || !DriverStamps(e.spec.Path.Interface)
	if e.spec.Stamps == record.SourceHardware {
		var err error
		if e.adapter, err = holdAdapter(e.spec.Path.Interface); err != nil {
			_ = whole.Close()
			return nil, err
		}
	}
	return whole, nil
}

func (e *endpoint) Address() []byte { return e.address }

func (e *endpoint) Traits() probe.Traits {
	traits := probe.Traits{
		MinSize: probe.HeaderSize, MaxSize: e.maxSize, PacketSize: e.packetSize(),
		Title: e.title, Transport: e.transport, Headers: e.headers, Answerer: record.ByProgram,
		Steady: true, Lends: true,
	}
	if e.match != probe.MatchFrame { // a raw frame has neither ports nor an IP header
		traits.Ports, traits.FarPorts = e.ports()
		traits.Join, traits.DSCP = e.join, e.spec.DSCP
	}
	return traits
}

// packetSize asks each time, because the kernel learns a path's MTU from the first packets that exceed it.
func (e *endpoint) packetSize() record.Size {
	switch e.match {
	case probe.MatchStream:
		segment, _ := unix.GetsockoptInt(e.fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG)
		return record.Size(segment)
	case probe.MatchDatagram, probe.MatchEcho, probe.MatchSTAMP:
		family := familyOf(e.spec.Peer)
		mtu, _ := unix.GetsockoptInt(e.fd, family.level, family.mtu)
		return record.Size(mtu) - e.headers
	}
	return e.maxSize
}

func (e *endpoint) Flow(b *probe.Batch) probe.Flow {
	flow := probe.Flow{Match: e.match, Token: e.spec.Token, First: b.First, Count: b.Count, Size: b.Size, Socket: e.fd}
	if start := e.start.Load(); start != nil {
		flow.Received = start.received + uint64(b.First-start.sequence)*uint64(b.Size)
	}
	flow.Interface = e.outgoing()
	if e.further != nil {
		flow.Sockets = e.sockets(b)
	}
	return flow
}

func (e *endpoint) Close() error {
	var errs []error
	for _, flow := range e.further {
		errs = append(errs, flow.Close())
	}
	if e.ring != nil {
		errs = append(errs, unix.Munmap(e.ring.memory))
	}
	if e.adapter != nil {
		errs = append(errs, e.adapter.release())
	}
	return errors.Join(append(errs, unix.Close(e.fd))...)
}

func (e *endpoint) Run(b *probe.Batch) error {
	w, err := e.newWire(b)
	if err != nil {
		return err
	}
	out, in := record.Request, record.Reply
	var pacer *pace.Pacer
	if b.Role == record.Prober {
		pacer = pace.New(b, w.stream)
	} else {
		out, in = in, out
		if b.Stamps != record.SourceNone {
			w.sent, w.received = b.Column(out, record.UserSend), b.Column(in, record.UserRecv)
		}
	}
	if e.xdp != nil {
		w.xdp = newXDPWire(*e.xdp, b)
	} else if b.Stamps == record.SourceSocket || b.Stamps == record.SourceHardware {
		if w.stamps, err = startStamping(w, b, out, in, e.stampNeeds); err != nil {
			return err
		}
		defer w.stamps.stop(w)
	}
	if err := e.wireFurther(w, b); err != nil {
		return err
	}
	defer w.set.close()
	waiting, err := beginWaiting(w, waitOf(e.spec, b))
	if err != nil {
		return err
	}
	defer waiting.end()
	b.Placement = e.placement() // a steady batch's rows are written while it runs, and have only this
	for _, flow := range e.further {
		b.Placement.Add(flow.placement())
	}
	if w.stream {
		b.Live.KeepResends(b.Count)
	} else if b.Role == record.Reflector {
		b.Live.KeepSeen(b.Count)
	}
	b.Live.Settle = e.settler(w, b)
	if b.Live.Window > 0 {
		b.Live.KeepBlocked(b.Count)
		e.markStart(b)
		defer e.clearStart()
	}
	b.Ready()
	end := timed(w, b, pacer)
	noteReceiver(e.fd, &b.Placement)
	if pacer != nil && pacer.Replies() > 0 {
		e.filterHint = "" // no filter is in the way of a flow that has worked
	}
	for _, flow := range e.further {
		var own record.Placement
		noteReceiver(flow.fd, &own)
		b.Placement.Add(own)
	}
	w.errno = w.lastError()
	e.refusal = w.errno
	return e.explain(end, w, b)
}

// timed holds nothing but the loop, because the collector may scan this frame
// as it was at Enter.
//
//go:noinline
func timed(w *wire, b *probe.Batch, pacer *pace.Pacer) (end outcome) {
	hot.Enter()
	if b.Role == record.Prober {
		end = w.probe(b, pacer)
	} else {
		end = w.reflect(b)
	}
	hot.Exit()
	return end
}

func (e *endpoint) newWire(b *probe.Batch) (*wire, error) {
	size := int(b.Size)
	w := &wire{
		fd: e.fd, token: e.spec.Token,
		stream: e.match == probe.MatchStream, ring: e.ring, peerMAC: e.peerMAC, live: &b.Live, latest: -1,
	}
	if w.stream {
		w.beginResends()
	}
	w.packet = make([]byte, size)
	w.out = w.packet
	if e.match == probe.MatchFrame {
		var err error
		if w.packet, err = e.frame(size); err != nil {
			return nil, err
		}
		w.out, w.frame = w.packet[frameHeaderSize:][:size], make([]byte, len(w.packet))
	}
	w.written = len(w.packet)
	// The reflector sends back the very bytes that it got.
	w.in = w.out
	if b.Role == record.Prober {
		_, _ = rand.NewChaCha8([32]byte{}).Read(w.out) // no link can compress it
		w.in = append([]byte(nil), w.out...)
	}
	if e.layOut != nil {
		e.layOut(w, b)
		w.written = len(w.packet)
	}
	return w, nil
}

func (e *endpoint) explain(end outcome, w *wire, b *probe.Batch) error {
	switch end {
	case finished:
		return nil
	case silent:
		return silence(b, w.errno, e.filterHint)
	case garbled:
		return errors.New("the connection carried something other than this batch's messages")
	case closed:
		return fmt.Errorf("the peer closed the connection: %w", unix.EPIPE)
	}
	return fmt.Errorf("the socket failed: %w", w.errno)
}

func silence(b *probe.Batch, errno unix.Errno, hint string) error {
	detail := ""
	if errno != 0 {
		detail = fmt.Sprintf(" (%v)", errno)
	}
	if hint != "" && errno != unix.ENETDOWN && errno != unix.ENETUNREACH {
		detail += ": " + hint
	}
	return fmt.Errorf("%w for %s%s", probe.ErrSilent, units.Time(b.Patience), detail)
}
