// Package uring is as much of io_uring(7) as a timed loop needs. What a loop calls is nosplit and stores no pointer.
package uring

import (
	"cmp"
	"errors"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Operation is what a Request asks for. The numbers here are those of linux/io_uring.h.
type Operation uint8

// The operations.
const (
	Poll    Operation = 6
	Recvmsg Operation = 10
	Cancel  Operation = 14
	Send    Operation = 26
	Recv    Operation = 27
)

const (
	// Link holds the next request back until this one has succeeded. The two have one completion between them:
	// that of the second, or of the first if it fails.
	Link = 1<<2 | 1<<6 // IOSQE_IO_LINK and IOSQE_CQE_SKIP_SUCCESS
	// CancelAll is the Options of a Cancel for every request.
	CancelAll = 1<<0 | 1<<2 // IORING_ASYNC_CANCEL_ALL and IORING_ASYNC_CANCEL_ANY

	// Completions are made only when the one thread that submits asks for them, so they interrupt nothing.
	setupFlags = 1<<7 | 1<<12 | 1<<13 // IORING_SETUP_SUBMIT_ALL, _SINGLE_ISSUER and _DEFER_TASKRUN
	enterFlags = 1<<0 | 1<<3          // IORING_ENTER_GETEVENTS and _EXT_ARG

	requestsOffset = 0x10000000 // IORING_OFF_SQES
)

// Request is struct io_uring_sqe.
type Request struct {
	Operation Operation
	Flags     uint8
	_         uint16
	FD        int32
	_         uint64
	Address   uintptr
	Length    uint32
	Options   uint32 // the flags of send or recv, or the events of poll
	Tag       uint64
	_         [3]uint64
}

// Completion is struct io_uring_cqe.
type Completion struct {
	Tag    uint64
	Result int32 // that of the system call, or its error number negated
	_      uint32
}

// parameters is struct io_uring_params. From requestHead on they are offsets into the shared memory.
type parameters struct {
	requests, completions, flags uint32
	_                            [7]uint32

	requestHead, requestTail uint32
	_                        [4]uint32
	requestOrder             uint32
	_                        [3]uint32

	completionHead, completionTail uint32
	_                              [3]uint32
	completionArray                uint32
	_                              [4]uint32
}

// Ring is one io_uring. Only the thread that opened it may use it.
type Ring struct {
	fd            int
	shared, array []byte // mapped

	requests                 []Request
	requestHead, requestTail *uint32
	added                    uint32 // the tail, until Enter tells the kernel

	completions                    []Completion
	completionHead, completionTail *uint32

	timeout  unix.Timespec
	argument struct{ _, _, timeout uintptr } // struct io_uring_getevents_arg
}

// Open makes a ring for so many requests at a time. It fails with EINVAL before Linux 6.1.
func Open(requests int) (*Ring, error) {
	p := parameters{flags: setupFlags}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(requests), uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, errno
	}
	r := &Ring{fd: int(fd)}
	const access, mode = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	size := max(p.requestOrder+4*p.requests, p.completionArray+uint32(unsafe.Sizeof(Completion{}))*p.completions)
	var sharedErr, arrayErr error
	r.shared, sharedErr = unix.Mmap(r.fd, 0, int(size), access, mode)
	r.array, arrayErr = unix.Mmap(r.fd, requestsOffset, int(p.requests)*int(unsafe.Sizeof(Request{})), access, mode)
	if err := cmp.Or(sharedErr, arrayErr); err != nil {
		_ = r.Close()
		return nil, err
	}
	word := func(offset uint32) *uint32 { return (*uint32)(unsafe.Pointer(&r.shared[offset])) }
	r.requestHead, r.requestTail = word(p.requestHead), word(p.requestTail)
	r.completionHead, r.completionTail = word(p.completionHead), word(p.completionTail)
	r.requests = unsafe.Slice((*Request)(unsafe.Pointer(&r.array[0])), p.requests)
	r.completions = unsafe.Slice((*Completion)(unsafe.Pointer(&r.shared[p.completionArray])), p.completions)
	for i := range p.requests {
		*word(p.requestOrder + 4*i) = i
	}
	if errno := r.Enter(0); errno != 0 { // a sandbox may allow the one call and not the other
		_ = r.Close()
		return nil, errno
	}
	return r, nil
}

// Close returns before the kernel has cancelled what is under way, so a caller does that first.
func (r *Ring) Close() (err error) {
	for _, memory := range [][]byte{r.shared, r.array} {
		if memory != nil {
			err = errors.Join(err, unix.Munmap(memory))
		}
	}
	return errors.Join(err, unix.Close(r.fd))
}

// Add returns a request for the caller to complete. The next Enter submits it.
//
//go:nosplit
func (r *Ring) Add(operation Operation, fd int, tag uint64) *Request {
	request := &r.requests[r.added&uint32(len(r.requests)-1)]
	r.added++
	request.Operation, request.FD, request.Tag = operation, int32(fd), tag
	request.Flags, request.Address, request.Length, request.Options = 0, 0, 0, 0
	return request
}

// Enter submits what was added, and sleeps for at most timeout until there is a completion.
//
//go:nosplit
func (r *Ring) Enter(timeout time.Duration) unix.Errno {
	var awaited uintptr
	r.argument.timeout = 0
	if timeout > 0 {
		r.timeout.Sec, r.timeout.Nsec = int64(timeout/time.Second), int64(timeout%time.Second)
		awaited, r.argument.timeout = 1, uintptr(unsafe.Pointer(&r.timeout))
	}
	*r.requestTail = r.added // the kernel reads it only within the call
	_, _, errno := syscall.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(r.added-*r.requestHead), awaited,
		enterFlags, uintptr(unsafe.Pointer(&r.argument)), unsafe.Sizeof(r.argument))
	switch errno {
	case unix.ETIME, unix.EINTR, unix.EAGAIN, unix.EBUSY: // whatever was not submitted goes with the next call
		return 0
	}
	return errno
}

// Next takes a completion, if there is one.
//
//go:nosplit
func (r *Ring) Next() (tag uint64, result int32, found bool) {
	head := *r.completionHead
	if head == atomic.LoadUint32(r.completionTail) {
		return 0, 0, false
	}
	completion := &r.completions[head&uint32(len(r.completions)-1)]
	tag, result = completion.Tag, completion.Result
	*r.completionHead = head + 1
	return tag, result, true
}
