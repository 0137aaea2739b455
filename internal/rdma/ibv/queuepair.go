package ibv

import (
	"errors"
	"math/bits"
	"net/netip"
	"unsafe"

	"github.com/rawlat/rawlat/internal/sys/native"
)

// QueuePair is one end of an RC or UD flow. One goroutine uses it at a time.
type QueuePair struct {
	Number uint32
	Inline int // the largest message that it can copy into the request

	device  *Device
	options Options
	pair    *cQP
	handle  uintptr // of the peer's address, on UD
	peerQPN uint32
	peerKey uint32
	stack   native.Stack

	postSend, postReceive native.Prepared

	// What C reads, or writes to.
	send        cSendWR
	sendPart    cSGE
	receive     cReceiveWR
	receivePart cSGE
	refused     uintptr
}

// Options describes a QueuePair.
type Options struct {
	Transport       Transport
	Port            uint8
	KeyIndex        uint16 // of the partition, in the port's table
	Depth           int    // of both work queues
	Inline          int
	Access          Access // what the peer may do, on RC
	QKey            uint32 // what a datagram must carry, on UD
	Sends, Receives *CompletionQueue
}

// Route leads to the peer's queue pair.
type Route struct {
	GID          netip.Addr
	LID          uint16
	Global       bool // packets carry GIDs, as on RoCE they always do
	SourceGID    uint8
	ServiceLevel uint8
	TrafficClass uint8
	MTU          int
	Reads        int // as Device.Reads, the lesser of the two ends

	QPN, QKey           uint32
	SendPSN, ReceivePSN uint32
}

// NewQueuePair makes a queue pair that accepts receive requests. Every send is signalled.
func (d *Device) NewQueuePair(options Options) (*QueuePair, error) {
	init := cQPInit{
		sendCQ: options.Sends.queue, receiveCQ: options.Receives.queue, transport: options.Transport, signalAll: 1,
		sends: uint32(options.Depth), receives: uint32(options.Depth), sendParts: 1, receiveParts: 1,
		inline: uint32(options.Inline),
	}
	pair, err := d.library.create("making a queue pair on "+d.Name, d.library.createQP, d.domain,
		uintptr(unsafe.Pointer(&init)))
	if err != nil {
		return nil, err
	}
	q := &QueuePair{
		Number: at[cQP](pair).number, Inline: int(init.inline), device: d, options: options, pair: at[cQP](pair),
	}
	if q.stack, err = native.NewStack(); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	q.send = cSendWR{parts: &q.sendPart, count: 1}
	q.receive = cReceiveWR{parts: &q.receivePart, count: 1}
	q.postSend = native.Prepare(d.context.postSend, pair, addressOf(&q.send), addressOf(&q.refused))
	q.postReceive = native.Prepare(d.context.postRecv, pair, addressOf(&q.receive), addressOf(&q.refused))

	mask := setPartition | setPort | setAccess
	if options.Transport == UD {
		mask = setPartition | setPort | setQKey
	}
	attr := cQPAttr{
		state: stateInit, port: options.Port, keyIndex: options.KeyIndex, access: options.Access, qkey: options.QKey,
	}
	if err := q.modify(attr, mask); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func (q *QueuePair) modify(attr cQPAttr, mask int) error {
	result := native.Call(q.device.library.modifyQP, addressOf(q.pair), uintptr(unsafe.Pointer(&attr)),
		uintptr(mask|setState))
	return check("setting up a queue pair on "+q.device.Name, int32(result))
}

// Connect makes the queue pair ready to send and receive.
func (q *QueuePair) Connect(route Route) (err error) {
	attr := cQPAttr{
		route: cAHAttr{
			gid: route.GID.As16(), lid: route.LID, global: route.Global, sourceGID: route.SourceGID, hopLimit: 64,
			serviceLevel: route.ServiceLevel, trafficClass: route.TrafficClass, port: q.options.Port,
		},
		mtu: int32(bits.Len(uint(route.MTU)) - 8), peerQPN: route.QPN, sendPSN: route.SendPSN, receivePSN: route.ReceivePSN,
		readsPosted: uint8(route.Reads), readsAnswered: uint8(route.Reads),
		timeout: 16, retries: 6, // 4.096 us << 16 a try, so a dead peer shows in two seconds; rxe takes 7 as no limit
		rnrTimer: 1, rnrRetries: 7, // 10 us apart, without end
	}
	receiving := setRoute | setMTU | setPeerQPN | setReceivePSN | setReadsAnswers | setRNRTimer
	sending := setSendPSN | setTimeout | setRetries | setRNRRetries | setReadsPosted
	if q.options.Transport == UD {
		receiving, sending = 0, setSendPSN
		q.peerQPN, q.peerKey = route.QPN, route.QKey
		l := q.device.library
		if q.handle, err = l.create("addressing the peer from "+q.device.Name, l.createAH, q.device.domain,
			uintptr(unsafe.Pointer(&attr.route))); err != nil {
			return err
		}
	}
	attr.state = stateReceiving
	if err := q.modify(attr, receiving); err != nil {
		return err
	}
	attr.state = stateSending
	return q.modify(attr, sending)
}

// Request is one piece of work for the send queue.
type Request struct {
	ID     uint64
	Opcode Opcode
	Memory *Memory
	Bytes  []byte // within Memory
	Inline bool
	Remote Remote // of a one-sided operation; a FetchAdd adds 1
}

// Stage writes the request that the next Post hands to the device.
func (q *QueuePair) Stage(request *Request) {
	q.sendPart = request.Memory.part(request.Bytes)
	q.send.id, q.send.opcode, q.send.flags = request.ID, request.Opcode, 0
	if request.Inline {
		q.send.flags = sendInline
	}
	switch target := unsafe.Pointer(&q.send.target); {
	case q.options.Transport == UD:
		*(*cDatagramTarget)(target) = cDatagramTarget{handle: q.handle, qpn: q.peerQPN, qkey: q.peerKey}
	case request.Opcode == FetchAdd:
		*(*cAtomicTarget)(target) = cAtomicTarget{address: request.Remote.Address, rkey: request.Remote.Key, add: 1}
	default:
		*(*cRDMATarget)(target) = cRDMATarget{address: request.Remote.Address, rkey: request.Remote.Key}
	}
}

// Post hands the staged request to the device.
func (q *QueuePair) Post() error { return check("posting a send", q.stack.Run(&q.postSend)) }

// PostReceive offers bytes, within memory, for one incoming message.
func (q *QueuePair) PostReceive(id uint64, memory *Memory, bytes []byte) error {
	q.receive.id, q.receivePart = id, memory.part(bytes)
	return check("posting a receive", q.stack.Run(&q.postReceive))
}

// Close destroys the queue pair. It does nothing to a nil one.
func (q *QueuePair) Close() error {
	if q == nil {
		return nil
	}
	l := q.device.library
	return errors.Join(
		release("a queue pair", l.destroyQP, addressOf(q.pair)),
		release("an address handle", l.destroyAH, q.handle),
		q.stack.Free())
}
