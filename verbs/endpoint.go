package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxMessage record.Size = 64 << 20
	queueDepth             = 2 * maxSlots
)

// defaultInline is the largest message that perftest sends inline.
var defaultInline = map[record.Operation]record.Size{RCSend: 236, UDSend: 188, RCWrite: 220}

// inlineOffers are tried in turn, because verbs has no way to ask a device for its limit.
var inlineOffers = []record.Size{512, 256, 236, 220, 188, 128, 101, 96, 64, 48, 32, 0}

// remoteAccess is what each one-sided operation asks of the far end.
var remoteAccess = map[record.Operation]ibv.Access{
	RCWrite: ibv.RemoteWrite, RCRead: ibv.RemoteRead, RCFetchAdd: ibv.RemoteAtomic,
}

func oneSided(operation record.Operation) bool { return remoteAccess[operation] != 0 }

// endpoint is one end of a flow on a device.
type endpoint struct {
	spec   probe.Spec
	config Config
	*workspace
	release func() error
	netdev  record.Path
	adapter *rail.Adapter

	sends, receives *ibv.CompletionQueue
	stamping        ibv.Stamping
	keyIndex        int   // of its partition
	untimed         error // why the device refused completion timestamps
	pair            *ibv.QueuePair
	own             address
	link
	described []record.Fact // its settings, which take reading sysfs
	inline    record.Size
	expects   probe.Kind

	// mark is the upper half of the id of each request that delivers a message, by which a Stamper knows it.
	mark           uint64
	offered, taken uint32 // receives so far
	// takenLead is how far taken is ahead of the sequence numbers, for a Stamper that joins a steady batch.
	takenLead atomic.Uint32
	origin    origin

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
	e.adapter = &rail.Adapter{Dir: e.device.PortDir(e.port.Number), CPUs: e.nearCPUs()}
	if e.spec.Operation == RCFetchAdd && !e.device.Atomics {
		return fmt.Errorf("%s has no atomic operations: leave %s out of --operations", e.device.Name, RCFetchAdd)
	}
	if e.device.EFA && e.spec.Operation != UDSend {
		return fmt.Errorf("%s is an EFA, which has no reliable connections: use --operations %s", e.device.Name, UDSend)
	}
	asked, own := e.spec.Port.Key, rail.Key(e.config.PKey)
	if asked != 0 && own != 0 && asked.Partition() != own.Partition() {
		return fmt.Errorf("it keeps to the partition %s, and %s was asked for: give both hosts the same --pkey", own, asked)
	}
	key, index, err := e.partition(cmp.Or(own, asked))
	if err != nil {
		return err
	}
	e.keyIndex = index
	e.own = address{
		Key: key, EFA: e.device.EFA,
		Type: e.gid.Type, GID: e.gid.Address, LID: e.port.LID, MTU: record.Size(e.port.MTU), NeedsGRH: e.port.NeedsGRH,
		PSN: randomPSN(), QKey: rand.Uint32() >> 1, Reads: e.device.Reads, // a Q_Key with the top bit set needs privilege
		Software: e.inKernel(), Bypass: e.bypasses(), Wishes: e.config.wishes(e.spec.DSCP),
	}
	options := ibv.Options{
		Transport: ibv.RC, Port: e.port.Number, KeyIndex: uint16(index), Depth: queueDepth, QKey: e.own.QKey,
	}
	if e.spec.Operation == UDSend {
		options.Transport = ibv.UD
	}
	if hasWindow(e.spec) {
		options.Access, e.own.Window = remoteAccess[e.spec.Operation], e.inbox.memory.Remote()
	}
	// An RC send completes only on its ACK, so only a datagram's completion says when it left.
	// A device may have a clock and still refuse: an mlx5 may stamp only in real time, or not at all.
	ways := []ibv.Stamping{ibv.Unstamped}
	if options.Transport == ibv.UD && e.device.Clock.KHz != 0 && e.spec.Stamps != record.SourceNone {
		ways = []ibv.Stamping{ibv.InTicks, ibv.InRealTime, ibv.Unstamped}
	}
	for _, e.stamping = range ways {
		err = e.nearby(func() error { return e.openQueues(options) })
		if err == nil || e.closeQueues() != nil {
			break
		}
		e.untimed = cmp.Or(e.untimed, err)
	}
	if err != nil {
		return explainLimit(err)
	}
	if e.spec.Stamps == record.SourceHardware && !e.receives.Timed() {
		return fmt.Errorf("%s has no hardware timestamps for it, "+
			"as only %s on an adapter with completion timestamps does: use --stamps auto", e.device.Name, UDSend)
	}
	e.own.QPN = e.pair.Number
	e.described = e.settings()
	return e.nearby(e.offerReceives)
}

func (e *endpoint) openQueues(options ibv.Options) (err error) {
	events := e.spec.Wait == record.Block
	if e.sends, err = e.device.NewCompletionQueue(queueDepth, events && e.answeredByDevice(), e.stamping); err != nil {
		return err
	}
	if e.receives, err = e.device.NewCompletionQueue(queueDepth, events, e.stamping); err != nil {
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
	e.inline = min(defaultInline[e.spec.Operation], record.Size(e.pair.Inline))
	if e.Inline != nil {
		e.inline = *e.Inline
		if int(e.inline) > e.pair.Inline {
			return fmt.Errorf("%s sends at most %d bytes inline: lower --inline", e.device.Name, e.pair.Inline)
		}
	}
	if e.answeredByDevice() {
		e.inline = 0
	}
	e.sendPSN, e.receivePSN, e.described = e.own.PSN, e.peer.PSN, e.settings()
	ownGID, peerGID := e.own.GID.As16(), e.peer.GID.As16()
	err = e.pair.Connect(ibv.Route{
		GID: e.peer.GID, LID: e.peer.LID, SourceGID: uint8(e.gid.Index),
		// On InfiniBand only the global route header has room for a traffic class or another subnet.
		Global: e.port.Ethernet || e.device.EFA || e.own.NeedsGRH || e.peer.NeedsGRH || e.TrafficClass != 0 ||
			!slices.Equal(ownGID[:8], peerGID[:8]),
		ServiceLevel: e.ServiceLevel, TrafficClass: e.TrafficClass, MTU: int(e.MTU), Reads: min(e.own.Reads, e.peer.Reads),
		QPN: e.peer.QPN, QKey: e.peer.QKey, SendPSN: uint32(e.sendPSN), ReceivePSN: uint32(e.receivePSN),
	})
	if err != nil {
		// Addressing a RoCE peer resolves its IP address, so this is where a dead or foreign fabric shows.
		if errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.EHOSTUNREACH) {
			err = fmt.Errorf("%w (%w)", probe.ErrSilent, err)
		}
		return fmt.Errorf("%w: %s", err, e.reachAdvice())
	}
	return nil
}

func (e *endpoint) reachAdvice() string {
	return fmt.Sprintf("check that %s (%s) reaches %s, or choose other ends with --device and --gid-index",
		e.place, e.own.GID, e.peer.GID)
}

func (e *endpoint) Run(b *probe.Batch) error {
	traits := e.Traits()
	if b.Size < traits.MinSize || b.Size > min(traits.MaxSize, max(e.spec.MaxSize, traits.MinSize)) {
		return fmt.Errorf("this flow was not opened for messages of %d bytes", b.Size)
	}
	defer e.origin.mark(b, e.sendPSN, e.receivePSN)()
	e.takenLead.Store(e.taken - b.First)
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
