package live

import "sync/atomic"

// seen is which requests a reflector has answered. It takes no stamp, so a bare round has it too.
type seen struct {
	rows []atomic.Uint32 // for each row, its latest exchange plus one
}

// KeepSeen must be called before the loop of a batch of count exchanges starts.
func (l *Loop) KeepSeen(count int) {
	l.seen.rows = make([]atomic.Uint32, l.Rows(count))
	clear(l.seen.rows) // so that the loop takes no page fault
}

// See notes that request i was answered.
//
//go:nosplit
func (l *Loop) See(i int) {
	if row := l.Row(i); row < len(l.seen.rows) {
		l.seen.rows[row].Store(uint32(i) + 1)
	}
}

// Saw returns a bit for each exchange from one up to another, the lowest first, or nil if none is known.
func (l *Loop) Saw(from, to int) []byte {
	if len(l.seen.rows) == 0 {
		return nil
	}
	bits := make([]byte, (to-from+7)/8)
	for i := from; i < to; i++ {
		switch latest := l.seen.rows[l.Row(i)].Load(); {
		case latest == uint32(i)+1:
			bits[(i-from)/8] |= 1 << ((i - from) % 8)
		case latest > uint32(i)+1:
			return nil // the ring has come round
		}
	}
	return bits
}
