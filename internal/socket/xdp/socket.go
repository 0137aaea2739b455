package xdp

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
)

const (
	// The memory that the kernel shares has a chunk for each place in the rings, those for receiving first.
	receiveChunks, sendChunks = 1024, 256
	// fewChunks are received into until Deepen is called. Going round them all would cost a ping-pong its cache.
	fewChunks              = 64
	smallChunk, largeChunk = 2048, 4096

	// LargestFrame is what fits into a chunk.
	LargestFrame = largeChunk - unix.XDP_PACKET_HEADROOM
)

// ring is one of a socket's four queues. This end moves one of its two counters, and the kernel the other.
type ring struct {
	producer, consumer, flags *uint32
	entries                   unsafe.Pointer
}

// Socket is an AF_XDP socket on one queue of an interface.
type Socket struct {
	FD    int
	Queue int
	// ZeroCopy means that the adapter itself reads and writes the socket's memory.
	ZeroCopy bool

	chunkSize int
	chunks    []byte
	mapped    [][]byte

	// The kernel takes empty chunks from fill and hands them back by rx. It takes frames from tx,
	// and hands their chunks back by completion.
	fill, rx, tx, completion ring
	empty                    *[receiveChunks]uint64
	received                 *[receiveChunks]unix.XDPDesc
	toSend                   *[sendChunks]unix.XDPDesc

	lent      int    // chunks for receiving that are in use
	holding   bool   // the frame that Next returned is still in rx
	firstSend uint32 // the place in tx of the latest frame to have taken the first chunk for sending
}

// Open makes a socket for frames of up to a given size. The kernel chooses zero-copy mode if the driver has it.
func Open(ifindex, queue, largestFrame int) (*Socket, error) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return nil, notice.Errorf(notice.Privilege, "AF_XDP needs root or CAP_NET_RAW, and no sandbox that forbids it")
	case errors.Is(err, unix.EAFNOSUPPORT):
		return nil, errors.New("this kernel has no AF_XDP: use one built with CONFIG_XDP_SOCKETS")
	case err != nil:
		return nil, fmt.Errorf("opening an AF_XDP socket: %w", err)
	}
	s := &Socket{FD: fd, Queue: queue, chunkSize: largeChunk}
	if largestFrame <= smallChunk-unix.XDP_PACKET_HEADROOM {
		s.chunkSize = smallChunk
	}
	for _, step := range []func() error{s.register, s.mapRings, func() error { return s.bind(ifindex) }} {
		if err := step(); err != nil {
			_ = s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Socket) register() (err error) {
	size := (receiveChunks + sendChunks) * s.chunkSize
	if s.chunks, err = s.mmap(-1, 0, size, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return err
	}
	memory := unix.XDPUmemReg{
		Addr: uint64(uintptr(unsafe.Pointer(&s.chunks[0]))), Len: uint64(size), Size: uint32(s.chunkSize),
	}
	_, _, errno := unix.Syscall6(unix.SYS_SETSOCKOPT, uintptr(s.FD), unix.SOL_XDP, unix.XDP_UMEM_REG,
		uintptr(unsafe.Pointer(&memory)), unsafe.Sizeof(memory), 0)
	switch errno {
	case 0:
		return nil
	case unix.ENOBUFS:
		return fmt.Errorf("AF_XDP locks %d kB of memory at each end: raise ulimit -l, or give CAP_IPC_LOCK", size>>10)
	}
	return fmt.Errorf("giving an AF_XDP socket its memory: %w", errno)
}

func (s *Socket) mmap(fd int, offset int64, size, flags int) ([]byte, error) {
	memory, err := unix.Mmap(fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_POPULATE)
	if err != nil {
		return nil, fmt.Errorf("mapping an AF_XDP socket's memory: %w", err)
	}
	s.mapped = append(s.mapped, memory)
	return memory, nil
}

// option reads one of the socket's options into a struct.
func option[T any](s *Socket, name int) (value T, errno unix.Errno) {
	length := uint32(unsafe.Sizeof(value))
	_, _, errno = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s.FD), unix.SOL_XDP, uintptr(name),
		uintptr(unsafe.Pointer(&value)), uintptr(unsafe.Pointer(&length)), 0)
	return value, errno
}

func (s *Socket) mapRings() error {
	offsets, errno := option[unix.XDPMmapOffsets](s, unix.XDP_MMAP_OFFSETS)
	if errno != 0 {
		return fmt.Errorf("asking for an AF_XDP socket's rings: %w", errno)
	}
	const address, descriptor = 8, int(unsafe.Sizeof(unix.XDPDesc{}))
	for _, r := range []struct {
		*ring
		option, length, entrySize int
		page                      int64
		at                        unix.XDPRingOffset
	}{
		{&s.fill, unix.XDP_UMEM_FILL_RING, receiveChunks, address, unix.XDP_UMEM_PGOFF_FILL_RING, offsets.Fr},
		{&s.rx, unix.XDP_RX_RING, receiveChunks, descriptor, unix.XDP_PGOFF_RX_RING, offsets.Rx},
		{&s.tx, unix.XDP_TX_RING, sendChunks, descriptor, unix.XDP_PGOFF_TX_RING, offsets.Tx},
		{&s.completion, unix.XDP_UMEM_COMPLETION_RING, sendChunks, address, unix.XDP_UMEM_PGOFF_COMPLETION_RING,
			offsets.Cr},
	} {
		if err := unix.SetsockoptInt(s.FD, unix.SOL_XDP, r.option, r.length); err != nil {
			return fmt.Errorf("making an AF_XDP socket's rings: %w", err)
		}
		memory, err := s.mmap(s.FD, r.page, int(r.at.Desc)+r.length*r.entrySize, unix.MAP_SHARED)
		if err != nil {
			return err
		}
		word := func(offset uint64) *uint32 { return (*uint32)(unsafe.Pointer(&memory[offset])) }
		*r.ring = ring{word(r.at.Producer), word(r.at.Consumer), word(r.at.Flags), unsafe.Pointer(&memory[r.at.Desc])}
	}
	s.empty = (*[receiveChunks]uint64)(s.fill.entries)
	s.received, s.toSend = (*[receiveChunks]unix.XDPDesc)(s.rx.entries), (*[sendChunks]unix.XDPDesc)(s.tx.entries)
	s.lend(fewChunks)
	return nil
}

// lend gives the kernel empty chunks until it has had so many.
func (s *Socket) lend(chunks int) {
	for ; s.lent < chunks; s.lent++ {
		filled := *s.fill.producer
		s.empty[filled%receiveChunks] = uint64(s.lent * s.chunkSize)
		atomic.StoreUint32(s.fill.producer, filled+1)
	}
}

// Deepen makes room for as many frames as may wait in an open loop.
func (s *Socket) Deepen() { s.lend(receiveChunks) }

func (s *Socket) bind(ifindex int) error {
	address := unix.SockaddrXDP{Flags: unix.XDP_USE_NEED_WAKEUP, Ifindex: uint32(ifindex), QueueID: uint32(s.Queue)}
	err := unix.Bind(s.FD, &address)
	// The kernel frees the queue of a closed socket a little later, from a work queue.
	for deadline := time.Now().Add(2 * time.Second); errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
		err = unix.Bind(s.FD, &address)
	}
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("another program's AF_XDP socket holds receive queue %d", s.Queue)
	} else if err != nil {
		return fmt.Errorf("binding an AF_XDP socket to queue %d: %w", s.Queue, err)
	}
	flags, _ := option[uint32](s, unix.XDP_OPTIONS)
	s.ZeroCopy = flags&unix.XDP_OPTIONS_ZEROCOPY != 0
	if s.ZeroCopy { // a driver fills its whole ring from them
		s.Deepen()
	}
	return nil
}

// Close frees the socket and its queue.
func (s *Socket) Close() (err error) {
	for _, memory := range s.mapped {
		err = errors.Join(err, unix.Munmap(memory))
	}
	return errors.Join(err, unix.Close(s.FD))
}

// Drops counts the frames for which the socket has had no room.
func (s *Socket) Drops() uint32 {
	counts, _ := option[unix.XDPStatistics](s, unix.XDP_STATISTICS)
	return uint32(counts.Rx_dropped + counts.Rx_ring_full)
}

// Next returns the next frame, or nil. It makes no system call. The frame is valid until the next call, which
// hands it back to the kernel: that writes to memory which another core has read, and need not delay a reply.
//
//go:nosplit
func (s *Socket) Next() []byte {
	next := *s.rx.consumer
	if s.holding {
		filled := *s.fill.producer
		s.empty[filled%receiveChunks] = s.received[next%receiveChunks].Addr
		next++
		atomic.StoreUint32(s.rx.consumer, next)
		atomic.StoreUint32(s.fill.producer, filled+1)
	}
	s.holding = next != atomic.LoadUint32(s.rx.producer)
	if !s.holding {
		return nil
	}
	frame := &s.received[next%receiveChunks]
	return s.chunks[frame.Addr:][:frame.Len]
}

// WantsPoll reports whether the driver has stopped receiving until it is polled.
//
//go:nosplit
func (s *Socket) WantsPoll() bool {
	return atomic.LoadUint32(s.fill.flags)&unix.XDP_RING_NEED_WAKEUP != 0
}

// Poll wakes the driver or, with SO_BUSY_POLL, runs it.
//
//go:nosplit
func (s *Socket) Poll() {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.FD), 0, 0, unix.MSG_DONTWAIT, 0, 0)
}

// Put queues a frame, which the next Flush sends. It reports false if there is no room.
//
//go:nosplit
func (s *Socket) Put(frame []byte) bool {
	next := *s.tx.producer
	switch underWay := next - *s.completion.consumer; {
	case underWay >= sendChunks:
		return false
	case underWay == 0: // so a ping-pong keeps to one chunk, which stays in the cache
		s.firstSend = next
	}
	address := (receiveChunks + int((next-s.firstSend)%sendChunks)) * s.chunkSize
	s.toSend[next%sendChunks] = unix.XDPDesc{Addr: uint64(address), Len: uint32(copy(s.chunks[address:], frame))}
	atomic.StoreUint32(s.tx.producer, next+1)
	return true
}

// Flush has the kernel send what is queued, and takes back the chunks of what it has sent.
// After EAGAIN it must be called again.
//
//go:nosplit
func (s *Socket) Flush() (errno unix.Errno) {
	if atomic.LoadUint32(s.tx.flags)&unix.XDP_RING_NEED_WAKEUP != 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s.FD), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	}
	atomic.StoreUint32(s.completion.consumer, atomic.LoadUint32(s.completion.producer))
	if errno == unix.EBUSY { // the driver dropped the frame, which other sockets call ENOBUFS
		return unix.ENOBUFS
	}
	return errno
}
