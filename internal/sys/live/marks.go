package live

import (
	"sync/atomic"
	"syscall"
)

// marks holds a number for those few exchanges of a batch that have one. The loop sets it, and the driver reads it.
type marks struct {
	rows []atomic.Uint64 // the exchange plus one in the upper half, so that a ring's row needs no clearing
	used atomic.Bool
}

//go:nosplit
func (m *marks) get(l *Loop, i int) uint32 {
	if row := l.Row(i); row < len(m.rows) {
		if word := m.rows[row].Load(); word>>32 == uint64(i)+1 {
			return uint32(word)
		}
	}
	return 0
}

//go:nosplit
func (m *marks) set(l *Loop, i int, value uint32) {
	if row := l.Row(i); i >= 0 && row < len(m.rows) {
		m.rows[row].Store((uint64(i)+1)<<32 | uint64(value))
		m.used.Store(true)
	}
}

// each calls found for the exchanges from one up to another that have a number.
func (m *marks) each(l *Loop, from, to int, found func(i int, value uint32)) {
	for i := from; i < to && m.used.Load(); i++ {
		if value := m.get(l, i); value != 0 {
			found(i, value)
		}
	}
}

// KeepFailures must be called before the loop of a batch of count exchanges that calls Fail.
func (l *Loop) KeepFailures(count int) { l.failures.rows = make([]atomic.Uint64, l.Rows(count)) }

// Fail notes the error by which exchange i will get no reply: a refusal, or one of sending it.
//
//go:nosplit
func (l *Loop) Fail(i int, errno syscall.Errno) { l.failures.set(l, i, uint32(errno)) }

// Failures returns the error of each exchange from one up to another, or nil if none has any.
func (l *Loop) Failures(from, to int) (errnos []syscall.Errno) {
	l.failures.each(l, from, to, func(i int, errno uint32) {
		if errnos == nil {
			errnos = make([]syscall.Errno, to-from)
		}
		errnos[i-from] = syscall.Errno(errno)
	})
	return errnos
}

// KeepBlocked must be called before the loop of a batch of count exchanges that calls Block.
func (l *Loop) KeepBlocked(count int) { l.blocked.rows = make([]atomic.Uint64, l.Rows(count)) }

// Block notes that exchange i has waited for the loop, while that waited for room in its socket.
//
//go:nosplit
func (l *Loop) Block(i int) { l.blocked.set(l, i, 1) }

// Blocked reports whether Block was called for any exchange from one up to another.
func (l *Loop) Blocked(from, to int) (some bool) {
	l.blocked.each(l, from, to, func(int, uint32) { some = true })
	return some
}

// Resend says that some messages were sent again, each of an exchange from First to Last.
// TCP counts its retransmissions, and does not say which messages they were.
type Resend struct {
	First    int `json:"first"`
	Last     int `json:"last"`
	Messages int `json:"messages"`
}

// A Resend is marked at its first exchange, with the count of its messages below the distance to its last.
const resendBits, mostResent, longestResend = 12, 1<<12 - 1, 1<<20 - 1

// KeepResends must be called before the loop of a batch of count exchanges that calls Resent.
func (l *Loop) KeepResends(count int) { l.resends.rows = make([]atomic.Uint64, l.Rows(count)) }

// Resent notes a Resend.
//
//go:nosplit
func (l *Loop) Resent(first, last, messages int) {
	earlier := int(l.resends.get(l, first))
	span, messages := max(last-first, earlier>>resendBits), messages+earlier&mostResent
	l.resends.set(l, first, uint32(min(span, longestResend)<<resendBits|min(messages, mostResent)))
}

// Resends returns those that begin from one exchange up to another. It counts their exchanges from the former.
func (l *Loop) Resends(from, to int) (all []Resend) {
	l.resends.each(l, from, to, func(i int, value uint32) {
		all = append(all, Resend{i - from, i - from + int(value>>resendBits), int(value & mostResent)})
	})
	return all
}
