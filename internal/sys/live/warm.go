package live

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/hot"
)

// Warm is a loop's thread at the end of its warm-up, from where its CPU time counts. Only that thread may use it.
type Warm struct {
	At  int64 // by hot.Now; 0 if the loop has not marked it
	CPU time.Duration
}

// Mark must come outside any exchange, since it makes a system call. Only the first call counts.
//
//go:nosplit
func (w *Warm) Mark() {
	if w.At != 0 {
		return
	}
	var used unix.Timespec
	_, _, errno := syscall.RawSyscall6(unix.SYS_CLOCK_GETTIME, unix.CLOCK_THREAD_CPUTIME_ID,
		uintptr(unsafe.Pointer(&used)), 0, 0, 0, 0)
	if errno == 0 {
		w.At, w.CPU = hot.Now(), time.Duration(used.Sec)*time.Second+time.Duration(used.Nsec)
	}
}
