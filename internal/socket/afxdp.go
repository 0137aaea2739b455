package socket

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/socket/xdp"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// AFXDP is the layer whose exchange is Eth's frame each way, through AF_XDP sockets and so past the kernel's stack.
type AFXDP struct{}

// Name implements probe.Layer.
func (AFXDP) Name() record.Layer { return record.AFXDP }

// Traits returns the layer's. Its XDP program sees every packet of the interface, and changes how the driver works.
func (AFXDP) Traits() probe.LayerTraits {
	return probe.LayerTraits{
		Waits: []record.Wait{record.Spin, record.Block, record.Epoll, record.BusyPoll}, Alone: true,
	}
}

// Open implements probe.Layer.
func (AFXDP) Open(spec probe.Spec) (probe.Endpoint, error) {
	device, err := ethernetDevice(spec.Path)
	switch {
	case err != nil:
		return nil, err
	case spec.Path.Loopback:
		return nil, errors.New("each end needs an interface of its own for its XDP program, and loopback is only one")
	case spec.Pair > 0:
		return nil, errors.New("a receive queue takes one AF_XDP socket, so it has one pair: leave out --pairs")
	case spec.Stamps == record.SourceHardware:
		return nil, errors.New("an AF_XDP socket gets no SO_TIMESTAMPING: leave out --stamps hardware")
	}
	attrs := device.Attrs()
	e := &xdpEndpoint{index: attrs.Index, endpoint: endpoint{
		spec: spec, match: probe.MatchFrame, address: attrs.HardwareAddr,
		title: "AF_XDP", maxSize: record.Size(min(attrs.MTU, xdp.LargestFrame-frameHeaderSize)), filterHint: frameHint,
		xdp: &xdpPort{},
	}}
	// The socket comes first, so that a host which cannot have one is spared a restart of its port.
	if err := e.bindTo(0); err != nil {
		return nil, err
	}
	if e.xdp.program, err = xdp.Attach(device, spec.Token); err == nil {
		err = e.xdp.program.Steer(e.xdp.socket)
	}
	if err != nil {
		_ = e.Close()
		return nil, err
	}
	e.holds = e.beforeProgram()
	return e, nil
}

type xdpEndpoint struct {
	endpoint
	index int // of the interface
	holds []record.Unstamped
}

// xdpPort is a socket with the program that feeds it.
type xdpPort struct {
	socket  *xdp.Socket
	program *xdp.Program
}

// bindTo gives the endpoint a new socket, on a receive queue.
func (e *xdpEndpoint) bindTo(queue int) error {
	socket, err := xdp.Open(e.index, queue, frameHeaderSize+int(min(e.spec.MaxSize, e.maxSize)))
	if err != nil {
		return err
	}
	old := e.xdp.socket
	e.xdp.socket, e.fd = socket, socket.FD
	if old == nil {
		return nil
	}
	return errors.Join(e.xdp.program.Steer(socket), old.Close())
}

// beforeProgram lists this host's software that a frame meets before the program stamps it.
func (e *xdpEndpoint) beforeProgram() []record.Unstamped {
	reach := host.Reach{In: host.AtHandover}
	if !e.xdp.program.Native {
		reach.In = host.AtCore
	}
	name := e.spec.Path.Interface
	own := func(h host.Holder) bool { return h.Kind == host.XDPProgram && h.Device == name }
	return host.Unstamped(e.spec.Role, slices.DeleteFunc(host.Inspect(e.spec.Peer, name).Outside(reach), own))
}

// Connect sends a frame that is neither request nor reply. It shows the peer's program by which queue
// the flow comes in, so that its first batch can bind to that.
func (e *xdpEndpoint) Connect(_ context.Context, peer []byte) error {
	if err := e.setPeerMAC(peer); err != nil {
		return err
	}
	frame, err := e.frame(int(probe.HeaderSize))
	if err != nil {
		return err
	}
	probe.PutHeader(frame[frameHeaderSize:], e.spec.Token, 0, 0)
	e.xdp.socket.Put(frame)
	_ = e.xdp.socket.Flush() // if it is lost, so are the probes, and they say why
	return nil
}

func (e *xdpEndpoint) Traits() probe.Traits {
	traits := e.endpoint.Traits()
	mode, hook := "copy", "generic"
	if e.xdp.socket.ZeroCopy {
		mode = "zero-copy"
	}
	if e.xdp.program.Native {
		hook = "native"
	}
	traits.Settings = []record.Fact{{Name: record.XDPMode, Value: mode}, {Name: record.XDPHook, Value: hook}}
	traits.OwnStamps = true
	return traits
}

func (e *xdpEndpoint) Flow(b *probe.Batch) probe.Flow {
	flow := e.endpoint.Flow(b)
	flow.Socket = 0 // it takes no socket filter
	return flow
}

func (e *xdpEndpoint) Run(b *probe.Batch) error {
	if queue := e.xdp.program.Queue(); queue != e.xdp.socket.Queue {
		if err := e.bindTo(queue); err != nil {
			return fmt.Errorf("following the frames to receive queue %d: %w", queue, err)
		}
	}
	if b.Live.Window > 0 {
		e.xdp.socket.Deepen()
	}
	if b.Stamps == record.SourceEBPF {
		b.Holds = e.holds
	}
	return e.endpoint.Run(b)
}

func (e *xdpEndpoint) Close() (err error) {
	if e.xdp.program != nil {
		err = e.xdp.program.Close()
	}
	return errors.Join(err, e.xdp.socket.Close())
}

// xdpWire is what a wire needs for an AF_XDP socket.
type xdpWire struct {
	xdpPort
	live      *live.Loop
	busyPolls bool
	queued    bool // the frame that is being sent is in the ring already

	socketIn []record.Stamp // nil in a bare batch
	arrived  record.Stamp   // of the latest message
}

func newXDPWire(port xdpPort, b *probe.Batch) *xdpWire {
	x := &xdpWire{xdpPort: port, live: &b.Live}
	if b.Stamps == record.SourceEBPF {
		in := record.Request
		if b.Role == record.Prober {
			in = record.Reply
		}
		x.socketIn = b.Column(in, record.SocketIn)
	}
	x.follow()
	return x
}

// follow has the program stamp in instrumented batches, and in a steady one's instrumented periods.
//
//go:nosplit
func (x *xdpWire) follow() {
	x.program.Stamp(x.socketIn != nil && (x.live.Window == 0 || x.live.Stamping.Load()))
}

// noteArrival keeps the stamp of the message just received.
//
//go:nosplit
func (x *xdpWire) noteArrival(row int) {
	if x.socketIn != nil {
		x.socketIn[row] = x.arrived
	}
}

// send is sysSend.
//
//go:nosplit
func (x *xdpWire) send(frame []byte) (int, unix.Errno) {
	x.queued = x.queued || x.socket.Put(frame)
	errno := x.socket.Flush()
	if errno == unix.EAGAIN || errno == unix.EINTR || errno == 0 && !x.queued {
		return 0, unix.EAGAIN
	}
	x.queued = false
	return len(frame), errno
}

// receiveXDP is receive for an AF_XDP socket.
//
//go:nosplit
func (w *wire) receiveXDP() outcome {
	x := w.xdp
	frame := x.socket.Next()
	if frame == nil {
		if x.busyPolls || x.socket.WantsPoll() {
			x.socket.Poll()
		}
		return idle
	}
	result := w.unframe(frame)
	if result == finished {
		x.arrived = x.program.TakeStamp(w.in)
	}
	return result
}
