//go:build !static

package native

import (
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/rawlat/rawlat/internal/sys/hot"
)

// Open loads a library by name or path.
func Open(name string, scope Scope) (Library, error) {
	runtime.LockOSThread() // dlerror's text belongs to the thread
	defer runtime.UnlockOSThread()
	mode := purego.RTLD_NOW | purego.RTLD_LOCAL
	if scope == Global {
		mode = purego.RTLD_NOW | purego.RTLD_GLOBAL
	}
	handle, err := purego.Dlopen(name, mode)
	return Library(handle), err
}

// Symbol returns the address of a function or a variable.
func (l Library) Symbol(name string) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlsym(uintptr(l), name)
}

// Call runs a C function. Pointers must be converted in the argument list.
//
//go:uintptrescapes
func Call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}

// Run makes a prepared call. A tuned build does not tell the scheduler, so the function
// may block only between hot.Enter and hot.Exit. An exchange takes up to three calls, and
// through purego.SyscallN they cost a tenth of a real round trip.
//
//go:nosplit
func (s Stack) Run(c *Prepared) int32 {
	if hot.Tuned {
		callOn(uintptr(unsafe.Pointer(unsafe.SliceData(s)))+uintptr(len(s)), c)
	} else {
		// Listed one by one, the arguments would be copied to the heap.
		c.Result, _, _ = purego.SyscallN(c.Function, c.Args[:]...)
	}
	return int32(c.Result)
}

// callOn points the stack pointer at top, calls C and points it back. To the
// runtime the goroutine is still running. That is safe because the runtime
// handles signals on a stack of its own, and neither preempts nor unwinds a
// goroutine that is in foreign code or in assembly that writes the stack pointer.
//
//go:noescape
func callOn(top uintptr, c *Prepared)
