package worker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/mpi/library"
	"github.com/rawlat/rawlat/internal/sys/native"
)

// child is the worker's own side.
type child struct {
	library *library.Library
	stack   native.Stack
	out, in buffer
	loop    atomic.Pointer[loop] // the latest batch
	resting bool

	sending sync.Mutex
	parent  *json.Encoder
}

// Serve is the whole life of a process that Start has made. An empty name leaves the choice of library to it.
func Serve(libraryName string) error {
	runtime.LockOSThread() // MPI_Init promises that one thread makes all calls
	// Launchers signal the whole process group. The parent decides what follows, and takes this process with it.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	debug.SetGCPercent(-1)                                       // each batch collects before it starts
	_ = os.WriteFile("/proc/self/comm", []byte("rawlat-mpi"), 0) // or ps would call it "exe"
	channel := os.Stdin
	c := &child{parent: json.NewEncoder(channel)}
	var err error
	if c.library, err = library.Load(libraryName); err == nil {
		requests := make(chan request)
		go c.listen(json.NewDecoder(channel), requests) // from now on, since MPI_Init may have to be aborted
		if err = c.join(); err == nil {
			err = c.answer(requests)
		}
	}
	if err != nil {
		c.send(reply{Error: err.Error()})
		// To exit without MPI_Finalize may have the launcher end the job before the parent has said why.
		time.Sleep(time.Hour)
	}
	return err
}

func (c *child) send(r reply) {
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = c.parent.Encode(r) // if the parent is gone, this process is about to be killed
}

func (c *child) join() (err error) {
	c.send(reply{Identity: Identity{Library: c.library.Library}})
	if err := c.library.Init(); err != nil {
		return err
	}
	if c.stack, err = native.NewStack(); err != nil {
		return err
	}
	c.send(reply{Identity: Identity{c.library.Library, c.library.Rank, c.library.Size}})
	return nil
}

func (c *child) listen(from *json.Decoder, requests chan<- request) {
	defer close(requests)
	for {
		var r request
		switch {
		case from.Decode(&r) != nil:
			return
		case r.Halt:
			c.loop.Load().batch.Stop.Store(true)
		case r.Abort:
			c.library.Abort()
		default:
			requests <- r
		}
	}
}

func (c *child) answer(requests <-chan request) error {
	for {
		r, open := c.await(requests)
		var answer reply
		var err error
		switch {
		case !open:
			return errors.New("the parent has hung up")
		case r.Swap != nil:
			answer.Swapped, err = c.swap(r.Swap)
		case r.Prepare != nil:
			err = c.prepare(*r.Prepare)
		case r.Begin:
			l := c.loop.Load()
			err = l.run(func() { c.send(reply{Progress: true}) })
			answer.Columns, answer.Scheduled, answer.Usage = l.batch.Columns, l.batch.Scheduled, l.batch.Usage
		case r.Rest:
			c.resting = true
		case r.Finalize:
			return c.library.Finalize()
		}
		if err != nil {
			return err
		}
		c.send(answer)
	}
}

// await keeps the library going until the next request, since a send may return before its message has left.
func (c *child) await(requests <-chan request) (r request, open bool) {
	for {
		select {
		case r, open = <-requests:
			return r, open
		case <-time.After(time.Millisecond):
			if c.library.Size == 2 && !c.resting {
				c.library.Progress()
			}
		}
	}
}

// swap trades a message for the other rank's.
func (c *child) swap(own json.RawMessage) (json.RawMessage, error) {
	const longest = 4 << 20 // a description of a host with thousands of interfaces
	if err := errors.Join(c.out.grow(len(own)), c.in.grow(longest)); err != nil {
		return nil, err
	}
	// The line's end marks how much of the buffer is this message.
	line := append(append(c.out[:0], own...), '\n')
	send := func() error { return c.library.Do("MPI_Send", c.library.Send(line)) }
	receive := func() error { return c.library.Do("MPI_Recv", c.library.Receive(c.in[:longest])) }
	steps := []func() error{send, receive}
	if c.library.Rank == 1 {
		steps = []func() error{receive, send}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	other, _, _ := bytes.Cut(c.in, []byte{'\n'})
	if !json.Valid(other) {
		return nil, errors.New("the other rank's first messages are not rawlat's: both must run rawlat run --mpi")
	}
	return other, nil
}

func (c *child) prepare(o order) error {
	var allowed unix.CPUSet
	for _, n := range o.CPUs {
		allowed.Set(n)
	}
	if err := unix.SchedSetaffinity(0, &allowed); err != nil {
		return fmt.Errorf("cannot run on the CPUs %v: %w", o.CPUs, err)
	}
	if err := errors.Join(c.out.grow(int(o.Size)), c.in.grow(int(o.Size))); err != nil {
		return err
	}
	c.loop.Store(newLoop(c.library, c.stack, o, c.out[:o.Size], c.in[:o.Size]))
	runtime.GC()
	return nil
}

// buffer is memory for messages. It starts on a page, as osu_latency's does, and is never unmapped.
type buffer []byte

// grow makes room for more than size bytes.
func (b *buffer) grow(size int) (err error) {
	if size < len(*b) {
		return nil
	}
	const private = unix.MAP_PRIVATE | unix.MAP_ANON
	if *b, err = unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, private); err != nil {
		return fmt.Errorf("mapping a buffer for a message of %d bytes: %w", size, err)
	}
	return nil
}
