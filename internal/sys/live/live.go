// Package live is what a timed loop shares with the goroutine that drives it,
// so that stamps can be collected and hooks switched while the loop goes on.
package live

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Loop is the shared state of one batch. The zero Loop is that of an ordinary one.
type Loop struct {
	// Window, a power of two, makes the batch a steady open loop of any length:
	// its columns are rings of that many rows, which are copied out as it runs.
	Window int
	// Gap is the mean time between the sends of a steady loop, in nanoseconds.
	Gap     float64
	Poisson bool
	Seed    uint64
	// Frugal keeps a blocking loop from spinning before a send, which would spend a CPU quota.
	Frugal bool
	// Rotation spreads the exchanges over the flows that have joined the endpoint.
	Rotation Rotation
	// Settle, if the endpoint sets it, completes rows that were copied out, which begin with exchange first.
	// Rows are copied out once the loop has ended, or from a steady one while it runs.
	Settle func(rows record.Columns, first int, notices *record.Notices)

	// Warm is marked by a prober before its first exchange after the warm-up, and by a reflector after its last within it.
	Warm Warm

	// The driver sets these.
	Stamping atomic.Bool  // a steady loop is in an instrumented period
	Last     atomic.Bool  // send no more, and end when the replies are in
	Hold     atomic.Bool  // not steady: the peer may only be stalled, so give up on no reply; not for a steady loop
	Lend     atomic.Bool  // a spinning loop is to sleep between exchanges, so that its CPU can do other work
	Freed    atomic.Int64 // the exchanges before this one have been copied out

	// The loop sets these.
	Begun      atomic.Int64 // exchanges that a steady loop has sent, or as a reflector received
	Heard      atomic.Int64 // when it last got a message; only a steady loop is sure to say
	Duplicates atomic.Int64
	Late       atomic.Int64 // replies to exchanges that were already written as lost
	Owing      atomic.Bool  // not steady: a reply is overdue; not of a steady loop
	Stopped    atomic.Int64 // nanoseconds in which the loop itself did not run

	seen                       seen
	failures, resends, blocked marks
	owners                     []atomic.Int64 // for each row, its exchange plus one
}

// MakeRing must be called before the loop starts.
func (l *Loop) MakeRing(window int) { l.Window, l.owners = window, make([]atomic.Int64, window) }

// Rows returns the length of the columns of a batch of count exchanges.
func (l *Loop) Rows(count int) int { return cmp.Or(l.Window, count) }

// Row returns the place in the ring of exchange i. Without a window the mask has every bit set.
//
//go:nosplit
func (l *Loop) Row(i int) int { return i & (l.Window - 1) }

// Holds reports whether exchange i still has its row.
//
//go:nosplit
func (l *Loop) Holds(i int) bool { return l.Window == 0 || l.owners[l.Row(i)].Load() == int64(i)+1 }

// Claim gives exchange i a blank row, unless it has it already. It fails if a later exchange has the row.
//
//go:nosplit
func (l *Loop) Claim(i int, columns record.Columns) bool {
	if l.Window == 0 {
		return true
	}
	row := l.Row(i)
	owner := l.owners[row].Load()
	if owner > int64(i) {
		return owner == int64(i)+1
	}
	l.owners[row].Store(0)
	for k := range columns {
		columns[k].Stamps[row] = record.Missing
	}
	l.owners[row].Store(int64(i) + 1)
	l.Begun.Store(max(l.Begun.Load(), int64(i)+1))
	return true
}

// Peek reads the stamp of exchange i while the loop runs. A stamp is one aligned
// word, and it counts only if its row had the same owner before and after.
//
//go:norace
func Peek[T record.Stamp | uint64](l *Loop, column []T, i int) T {
	if i < 0 || !l.Holds(i) {
		return 0
	}
	if value := column[l.Row(i)]; l.Holds(i) {
		return value
	}
	return 0
}

// Copy returns a column's values for the exchanges from one up to another.
func Copy[T record.Stamp | uint64](l *Loop, column []T, from, to int) []T {
	values := make([]T, to-from)
	for i := range values {
		values[i] = Peek(l, column, from+i)
	}
	return values
}

// TakeStopped returns the time that the loop has not run for since the last call.
func (l *Loop) TakeStopped() time.Duration { return time.Duration(l.Stopped.Swap(0)) }
