package ibv

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/native"
)

// CompletionQueue is where a QueuePair reports finished requests. One goroutine uses it at a time.
type CompletionQueue struct {
	library *Library
	queue   *cCQ
	channel *cChannel
	timed   bool
	armed   bool
	stack   native.Stack

	poll, notify, getEvent, ackEvent native.Prepared
	start, length, timestamp, end    native.Prepared

	// What C writes to, or reads.
	polled       [32]Completion
	pollOptions  uint32
	eventQueue   uintptr
	eventContext uintptr
}

// NewCompletionQueue makes a queue that can Sleep if events is set, and can
// PollTimed unless it is Unstamped.
func (d *Device) NewCompletionQueue(depth int, events bool, stamping Stamping) (*CompletionQueue, error) {
	timestamps := stamping != Unstamped
	l, context := d.library, addressOf(d.context)
	c := &CompletionQueue{library: l, timed: timestamps}
	if events {
		channel, err := l.create("making a completion channel on "+d.Name, l.createChannel, context)
		if err != nil {
			return nil, err
		}
		c.channel = at[cChannel](channel)
	}
	var queue uintptr
	var err error
	if what := "making a completion queue on " + d.Name; timestamps {
		init := cCQInit{depth: uint32(depth), channel: c.channel, fields: withLength | uint64(stamping)}
		queue, err = l.create(what, d.extension().createCQ, context, uintptr(unsafe.Pointer(&init)))
	} else {
		queue, err = l.create(what, l.createCQ, context, uintptr(depth), 0, addressOf(c.channel), 0)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.queue = at[cCQ](queue)
	if c.stack, err = native.NewStack(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.poll = native.Prepare(d.context.pollCQ, queue, 0, addressOf(&c.polled))
	c.notify = native.Prepare(d.context.notifyCQ, queue)
	c.getEvent = native.Prepare(l.getEvent, addressOf(c.channel), addressOf(&c.eventQueue), addressOf(&c.eventContext))
	c.ackEvent = native.Prepare(l.ackEvents, queue, 1)
	if timestamps {
		c.start = native.Prepare(c.queue.startPoll, queue, addressOf(&c.pollOptions))
		c.length = native.Prepare(c.queue.readLength, queue)
		c.timestamp = native.Prepare(c.queue.readTimestamp, queue)
		if stamping == InRealTime {
			c.timestamp.Function = c.queue.readWallClock
		}
		c.end = native.Prepare(c.queue.endPoll, queue)
	}
	return c, nil
}

// Timed reports whether the queue has timestamps.
func (c *CompletionQueue) Timed() bool { return c.timed }

var errPoll = errors.New("the device failed to poll its completion queue: see dmesg")

// Poll returns up to limit completions, which stay valid until the next poll.
func (c *CompletionQueue) Poll(limit int) ([]Completion, error) {
	c.poll.Args[1] = uintptr(min(limit, len(c.polled)))
	count := c.stack.Run(&c.poll)
	if count < 0 {
		return nil, errPoll
	}
	return c.polled[:count], nil
}

// PollTimed returns at most one completion, and its stamp.
func (c *CompletionQueue) PollTimed() ([]Completion, uint64, error) {
	if result := c.stack.Run(&c.start); result == int32(unix.ENOENT) {
		return nil, 0, nil
	} else if result != 0 {
		return nil, 0, errPoll
	}
	c.polled[0] = Completion{ID: c.queue.id, Status: c.queue.status, Length: uint32(c.stack.Run(&c.length))}
	c.stack.Run(&c.timestamp)
	c.stack.Run(&c.end)
	return c.polled[:1], uint64(c.timestamp.Result), nil
}

// Sleep waits for a completion, for at most limit, after a poll found nothing.
// It may return early, and must be followed by a poll: a queue that was not
// armed is only armed, because what came before that raises no event.
func (c *CompletionQueue) Sleep(limit time.Duration) error {
	if !c.armed {
		c.armed = true
		return check("asking for a completion event", c.stack.Run(&c.notify))
	}
	timeout := unix.NsecToTimespec(int64(limit))
	ready, err := unix.Ppoll([]unix.PollFd{{Fd: c.channel.fd, Events: unix.POLLIN}}, &timeout, nil)
	if ready == 0 || errors.Is(err, unix.EINTR) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("waiting for a completion event: %w", err)
	}
	if c.stack.Run(&c.getEvent) != 0 {
		return errors.New("the device failed to deliver a completion event: see dmesg")
	}
	c.stack.Run(&c.ackEvent)
	c.armed = false
	return nil
}

// Close destroys a queue whose QueuePair is closed. It does nothing to a nil queue.
func (c *CompletionQueue) Close() error {
	if c == nil {
		return nil
	}
	return errors.Join(
		release("a completion queue", c.library.destroyCQ, addressOf(c.queue)),
		release("a completion channel", c.library.destroyChannel, addressOf(c.channel)),
		c.stack.Free())
}
