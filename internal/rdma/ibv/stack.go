package ibv

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// stack is the memory that C runs on in a prepared call. A goroutine's own
// stack is too small for C, which cannot grow it. Each queue has one.
type stack []byte

// Only the pages that C touches take memory. An overflow faults in the guard,
// which is a whole number of pages on every architecture.
const stackSize, stackGuard = 1 << 20, 64 << 10

func newStack() (stack, error) {
	s, err := unix.Mmap(-1, 0, stackSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_STACK)
	if err != nil {
		return nil, fmt.Errorf("mapping a stack for libibverbs: %w", err)
	}
	if err := unix.Mprotect(s[:stackGuard], unix.PROT_NONE); err != nil {
		return nil, errors.Join(fmt.Errorf("guarding a stack for libibverbs: %w", err), unix.Munmap(s))
	}
	return s, nil
}

// free does nothing to a stack that was never mapped.
func (s stack) free() error {
	if s == nil {
		return nil
	}
	return unix.Munmap(s)
}
