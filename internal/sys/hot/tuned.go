//go:build !go1.28 && !plain && !race && !msan && !asan

package hot

import _ "unsafe" // for linkname

// Tuned reports whether this build may rely on how the runtime works inside.
const Tuned = true

// Now reads CLOCK_MONOTONIC in nanoseconds, at half the cost of time.Now.
//
//go:linkname Now runtime.nanotime
func Now() int64

// Enter tells the scheduler that this goroutine is in one long system call, so
// it is neither preempted nor waited for by the collector. Until the same
// function calls Exit, the goroutine may call only nosplit functions, and must
// not allocate, store a pointer or panic. Every loop must keep calling Now,
// which is the only place where a plain build can stop it for the collector.
//
// It gives up its processor at once. After plain entersyscall the runtime's
// monitor thread wakes a hundred times to take it back, which on a host with no
// spare core doubles p99.
//
//go:linkname Enter runtime.entersyscallblock
func Enter()

// Exit ends what Enter began.
//
//go:linkname Exit runtime.exitsyscall
func Exit()
