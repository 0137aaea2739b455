package ibv

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/native"
)

// SystemLibrary is the name under which the dynamic loader finds libibverbs.
const SystemLibrary = "libibverbs.so.1"

// Library is a loaded libibverbs. It is never unloaded.
type Library struct {
	errno, listDevices, freeDevices, openDevice, closeDevice uintptr
	queryDevice, queryPort, queryGIDs, describeStatus        uintptr
	allocPD, freePD, register, deregister                    uintptr
	createChannel, destroyChannel, getEvent, ackEvents       uintptr
	createCQ, destroyCQ, createAH, destroyAH                 uintptr
	createQP, modifyQP, destroyQP                            uintptr
}

// Load loads libibverbs by name or path.
func Load(name string) (*Library, error) {
	handle, err := native.Open(name, native.Local)
	if errors.Is(err, native.ErrStatic) {
		return nil, fmt.Errorf("libibverbs cannot be loaded: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("libibverbs cannot be loaded: install rdma-core and ibverbs-providers (%w)", err)
	}
	l := &Library{}
	for symbol, function := range map[string]*uintptr{
		"__errno_location":    &l.errno,
		"ibv_get_device_list": &l.listDevices, "ibv_free_device_list": &l.freeDevices,
		"ibv_open_device": &l.openDevice, "ibv_close_device": &l.closeDevice,
		"ibv_query_device": &l.queryDevice, "ibv_query_port": &l.queryPort,
		"_ibv_query_gid_table": &l.queryGIDs, "ibv_wc_status_str": &l.describeStatus,
		"ibv_alloc_pd": &l.allocPD, "ibv_dealloc_pd": &l.freePD,
		"ibv_reg_mr": &l.register, "ibv_dereg_mr": &l.deregister,
		"ibv_create_comp_channel": &l.createChannel, "ibv_destroy_comp_channel": &l.destroyChannel,
		"ibv_get_cq_event": &l.getEvent, "ibv_ack_cq_events": &l.ackEvents,
		"ibv_create_cq": &l.createCQ, "ibv_destroy_cq": &l.destroyCQ,
		"ibv_create_ah": &l.createAH, "ibv_destroy_ah": &l.destroyAH,
		"ibv_create_qp": &l.createQP, "ibv_modify_qp": &l.modifyQP, "ibv_destroy_qp": &l.destroyQP,
	} {
		if *function, err = handle.Symbol(symbol); err != nil {
			return nil, fmt.Errorf("libibverbs is too old: install rdma-core 32 or later (%w)", err)
		}
	}
	return l, nil
}

// create calls a function that returns an object, or NULL with errno set.
//
//go:uintptrescapes
func (l *Library) create(what string, function uintptr, args ...uintptr) (uintptr, error) {
	runtime.LockOSThread() // errno belongs to the thread
	defer runtime.UnlockOSThread()
	errno := at[int32](native.Call(l.errno))
	*errno = int32(unix.EIO) // for providers that fail without setting it
	if object := native.Call(function, args...); object != 0 {
		return object, nil
	}
	return 0, fmt.Errorf("%s: %w", what, unix.Errno(*errno))
}

// check makes an error of a result that is 0 or an errno, which some providers negate.
func check(what string, result int32) error {
	if result == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", what, unix.Errno(max(result, -result)))
}

func addressOf[T any](object *T) uintptr { return uintptr(unsafe.Pointer(object)) }
