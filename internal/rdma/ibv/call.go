//go:build !static

package ibv

import (
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
)

func dlopen(name string) (uintptr, error) {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, fmt.Errorf("libibverbs cannot be loaded: install rdma-core and ibverbs-providers (%w)", err)
	}
	return handle, nil
}

func dlsym(handle uintptr, name string) (uintptr, error) { return purego.Dlsym(handle, name) }

// call runs a C function. Pointers must be converted in the argument list.
//
//go:uintptrescapes
func call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}

// run makes a prepared call on the thread's system stack without telling the
// scheduler, so the function must not block. An exchange takes three calls,
// and through purego.SyscallN they would cost a tenth of a real round trip.
func (c *prepared) run() int32 {
	asmcgocall(trampoline, unsafe.Pointer(c))
	return int32(c.result)
}

// trampoline is the address of the assembly that unpacks a prepared call.
var trampoline uintptr

//go:linkname asmcgocall runtime.asmcgocall
//go:noescape
func asmcgocall(function uintptr, argument unsafe.Pointer) int32
