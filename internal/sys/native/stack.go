package native

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Stack is the memory that C runs on in a prepared call. A goroutine's own
// stack is too small for C, which cannot grow it. One goroutine at a time may use it.
type Stack []byte

// The size is that of a C program's stack, and only the pages that C touches take memory.
// An overflow faults in the guard, which is a whole number of pages on every architecture.
const stackSize, stackGuard = 8 << 20, 64 << 10

// NewStack maps a Stack.
func NewStack() (Stack, error) {
	s, err := unix.Mmap(-1, 0, stackSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_STACK)
	if err != nil {
		return nil, fmt.Errorf("mapping a stack for a C library: %w", err)
	}
	_ = unix.Madvise(s, unix.MADV_NOHUGEPAGE) // or the first touch may take 2 MiB
	if err := unix.Mprotect(s[:stackGuard], unix.PROT_NONE); err != nil {
		return nil, errors.Join(fmt.Errorf("guarding a stack for a C library: %w", err), unix.Munmap(s))
	}
	return s, nil
}

// Free does nothing to a stack that was never mapped.
func (s Stack) Free() error {
	if s == nil {
		return nil
	}
	return unix.Munmap(s)
}
