package rig

import (
	"os"
	"runtime/debug"
	"syscall"
	"testing"
)

// ForgetPeakMemory lowers this process's peak memory to what it uses now. Call it before starting a process whose
// PeakMiB matters, because a child's peak starts at its parent's.
func ForgetPeakMemory(t testing.TB) {
	t.Helper()
	debug.FreeOSMemory()
	const resetPeak = "5" // see proc_pid_clear_refs(5)
	Must(t, os.WriteFile("/proc/self/clear_refs", []byte(resetPeak), 0))
}

// PeakMiB returns the most memory that a process which has ended had resident.
func (p *Process) PeakMiB() float64 {
	return float64(p.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}
