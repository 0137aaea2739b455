package socket

import "github.com/rawlat/rawlat/rawlat/record"

// backlog holds the receive stamps of stream messages that were read with others waiting behind them.
//
// tcp_try_coalesce may join waiting segments, and gives them all the stamp of the last, so their wait
// would pass for network. A message with nothing behind it has its own stamp. So has one whose stamp
// differs from the next one's own. Nothing less will do: a segment can be joined between two reads.
type backlog struct {
	held  [64]heldStamp
	count int
}

type heldStamp struct {
	row                int
	software, hardware record.Stamp
}

// noteReceive keeps the stamp of the message just read, once it is sure to be that message's.
//
//go:nosplit
func (s *stamping) noteReceive(row int) {
	b := &s.backlog
	if b.count > 0 && (b.held[b.count-1].software == s.latest.software || b.count == len(b.held)) {
		b.count = 0
		s.merged.Store(true)
	}
	b.held[b.count] = heldStamp{row, s.latest.software, s.latest.hardware}
	b.count++
	if s.latest.backlog {
		return
	}
	for i := range b.count {
		held := &b.held[i]
		s.devIn[held.row] = held.software
		if s.nicIn != nil {
			s.nicIn[held.row] = held.hardware
		}
	}
	b.count = 0
}
