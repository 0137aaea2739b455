//go:build !static

package ibv

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/rawlat/rawlat/internal/sys/hot"
)

func dlopen(name string) (uintptr, error) {
	runtime.LockOSThread() // dlerror's text belongs to the thread
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, fmt.Errorf("libibverbs cannot be loaded: install rdma-core and ibverbs-providers (%w)", err)
	}
	return handle, nil
}

func dlsym(handle uintptr, name string) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlsym(handle, name)
}

// call runs a C function. Pointers must be converted in the argument list.
//
//go:uintptrescapes
func call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}

// run makes a prepared call. A tuned build does not tell the scheduler, so the
// function must not block. An exchange takes three calls, and through
// purego.SyscallN they cost a tenth of a real round trip.
func (s stack) run(c *prepared) int32 {
	if hot.Tuned {
		callOn(addressOf(unsafe.SliceData(s))+stackSize, c)
	} else {
		// Listed one by one, the three arguments would be copied to the heap.
		c.result, _, _ = purego.SyscallN(c.function, unsafe.Slice(&c.first, 3)...)
	}
	return int32(c.result)
}

// callOn points the stack pointer at top, calls C and points it back. To the
// runtime the goroutine is still running. That is safe because the runtime
// handles signals on a stack of its own, and neither preempts nor unwinds a
// goroutine that is in foreign code or in assembly that writes the stack pointer.
//
//go:noescape
func callOn(top uintptr, c *prepared)
