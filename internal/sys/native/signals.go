package native

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// sigaction is the kernel's struct, which is the same on amd64 and arm64.
type sigaction struct{ handler, flags, restorer, mask uint64 }

const (
	lastSignal = 64
	sigIgnore  = 1          // SIG_IGN, which follows SIG_DFL
	saOnStack  = 0x08000000 // SA_ONSTACK
)

// UseSignalStacks has every signal handler that a library has installed run on its thread's signal stack, as Go's
// do. It would otherwise run on the stack of whichever goroutine it interrupts, and overwrite what lies below that.
func UseSignalStacks() {
	for signal := uintptr(1); signal <= lastSignal; signal++ {
		var action sigaction
		const maskSize = unsafe.Sizeof(action.mask)
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
		if errno == 0 && action.handler > sigIgnore && action.flags&saOnStack == 0 {
			action.flags |= saOnStack
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
		}
	}
}
