package verbs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxMessage    record.Size = 64 << 20
	defaultInline record.Size = 236 // as perftest's
	queueDepth                = 2 * maxSlots
)

// inlineOffers are tried in turn, because verbs has no way to ask a device for its limit.
var inlineOffers = []record.Size{512, 256, defaultInline, 128, 96, 64, 48, 32, 0}

// remoteAccess is what each one-sided operation asks of the far end.
var remoteAccess = map[record.Operation]ibv.Access{RCWrite: ibv.RemoteWrite, RCRead: ibv.RemoteRead, RCFetchAdd: ibv.RemoteAtomic}

func oneSided(operation record.Operation) bool { return remoteAccess[operation] != 0 }

// endpoint is one end of a flow on a device.
type endpoint struct {
	spec   probe.Spec
	config Config
	*workspace
	release func() error
	netdev  record.Path

	sends, receives *ibv.CompletionQueue
	untimed         error // why the device refused completion timestamps
	pair            *ibv.QueuePair
	own             address
	link
	inline  record.Size
	expects probe.Kind

	// mark is the upper half of the id of each request that delivers a message, by which a Stamper knows it.
	mark           uint64
	offered, taken uint32 // receives so far

	unfinished          int      // sends whose completion has not been seen
	sendPSN, receivePSN roce.PSN // of the next message each way, on RC
}

// answeredByDevice reports whether the reflector's program has no part in an exchange.
func (e *endpoint) answeredByDevice() bool {
	return e.spec.Operation == RCRead || e.spec.Operation == RCFetchAdd
}

func (e *endpoint) open(windows *windows) error {
	workspace, release, err := windows.acquire(e.config, e.spec)
	if err != nil {
		return err
	}
	e.workspace, e.release, e.expects = workspace, release, kindFor(e.spec.Role)
	e.netdev, e.mark = netdevOf(e.gid), uint64(rand.Uint32()|1)<<32
	if e.spec.Operation == RCFetchAdd && !e.device.Atomics {
		return fmt.Errorf("%s has no atomic operations: leave %s out of --operations", e.device.Name, RCFetchAdd)
	}
	e.own = address{
		Type: e.gid.Type, GID: e.gid.Address, LID: e.port.LID, MTU: record.Size(e.port.MTU), NeedsGRH: e.port.NeedsGRH,
		PSN: randomPSN(), QKey: rand.Uint32() >> 1, Reads: e.device.Reads, // a Q_Key with the top bit set needs privilege
		Software: e.inKernel(), Bypass: e.bypasses(), Wishes: e.config.wishes(e.spec.DSCP),
	}
	options := ibv.Options{Transport: ibv.RC, Port: e.port.Number, Depth: queueDepth, QKey: e.own.QKey}
	if e.spec.Operation == UDSend {
		options.Transport = ibv.UD
	}
	if e.spec.Operation == RCWrite || e.answeredByDevice() && e.spec.Role == record.Reflector {
		options.Access, e.own.Window = remoteAccess[e.spec.Operation], e.inbox.memory.Remote()
	}
	// An RC send completes only on its ACK, so only a datagram's completion says when it left.
	timestamps := options.Transport == ibv.UD && e.device.Clock.KHz != 0 && e.spec.Stamps != record.SourceNone
	// A device may have a clock and still refuse: mlx5 does where it stamps only in real time.
	if err = e.openQueues(options, timestamps); err != nil && timestamps && e.closeQueues() == nil {
		e.untimed, err = err, e.openQueues(options, false)
	}
	if err != nil {
		return explainLimit(err)
	}
	if e.spec.Stamps == record.SourceHardware && !e.receives.Timed() {
		return fmt.Errorf("%s has no hardware timestamps for it, as only %s on an adapter with completion timestamps does: use --stamps auto", e.device.Name, UDSend)
	}
	e.own.QPN = e.pair.Number
	return e.offerReceives()
}

func (e *endpoint) openQueues(options ibv.Options, timestamps bool) (err error) {
	events := e.spec.Wait == record.Block
	if e.sends, err = e.device.NewCompletionQueue(queueDepth, events && e.answeredByDevice(), timestamps); err != nil {
		return err
	}
	if e.receives, err = e.device.NewCompletionQueue(queueDepth, events, timestamps); err != nil {
		return err
	}
	options.Sends, options.Receives = e.sends, e.receives
	for _, offer := range inlineOffers {
		options.Inline = int(offer)
		if e.pair, err = e.device.NewQueuePair(options); err == nil {
			break
		}
	}
	return err
}

func (e *endpoint) Address() []byte { return e.own.encode() }

func (e *endpoint) Connect(_ context.Context, peer []byte) (err error) {
	if e.link, err = e.own.agree(e.spec.Role, peer); err != nil {
		return err
	}
	e.inline = min(defaultInline, record.Size(e.pair.Inline))
	if e.Inline != nil {
		if e.inline = *e.Inline; int(e.inline) > e.pair.Inline {
			return fmt.Errorf("%s sends at most %d bytes inline: lower --inline", e.device.Name, e.pair.Inline)
		}
	}
	if e.answeredByDevice() {
		e.inline = 0
	}
	e.sendPSN, e.receivePSN = e.own.PSN, e.peer.PSN
	ownGID, peerGID := e.own.GID.As16(), e.peer.GID.As16()
	err = e.pair.Connect(ibv.Route{
		GID: e.peer.GID, LID: e.peer.LID, SourceGID: uint8(e.gid.Index),
		// On InfiniBand only the global route header has room for a traffic class or another subnet.
		Global:       e.port.Ethernet || e.own.NeedsGRH || e.peer.NeedsGRH || e.TrafficClass != 0 || !slices.Equal(ownGID[:8], peerGID[:8]),
		ServiceLevel: e.ServiceLevel, TrafficClass: e.TrafficClass, MTU: int(e.MTU), Reads: min(e.own.Reads, e.peer.Reads),
		QPN: e.peer.QPN, QKey: e.peer.QKey, SendPSN: uint32(e.sendPSN), ReceivePSN: uint32(e.receivePSN),
	})
	if err != nil {
		return fmt.Errorf("%w: %s", err, e.reachAdvice())
	}
	return nil
}

func (e *endpoint) reachAdvice() string {
	return fmt.Sprintf("check that %s (%s) reaches %s, or choose other ends with --device and --gid-index", e.place, e.own.GID, e.peer.GID)
}

func (e *endpoint) Run(b *probe.Batch) error {
	traits := e.Traits()
	if b.Size < traits.MinSize || b.Size > min(traits.MaxSize, max(e.spec.MaxSize, traits.MinSize)) {
		return fmt.Errorf("this flow was not opened for messages of %d bytes", b.Size)
	}
	var err error
	switch {
	case e.answeredByDevice():
		err = e.runFetches(b)
	case e.spec.Operation == RCWrite:
		err = e.runWrites(b)
	default:
		err = e.runSends(b)
	}
	if errors.Is(err, probe.ErrSilent) {
		return fmt.Errorf("%w: if the peer is still running, %s", err, e.reachAdvice())
	}
	return err
}

func (e *endpoint) closeQueues() error {
	err := errors.Join(e.pair.Close(), e.sends.Close(), e.receives.Close())
	e.pair, e.sends, e.receives = nil, nil, nil
	return err
}

func (e *endpoint) Close() error {
	err := e.closeQueues()
	if e.release != nil {
		err, e.release = errors.Join(err, e.release()), nil
	}
	return err
}
