package prober

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file records which exchanges failed for a known reason, and which were retransmitted.

// causeOf says what an error shows about an exchange that got no reply. It is "" if the path may have lost it.
func causeOf(errno syscall.Errno) record.FailureCause {
	switch errno {
	case syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE:
		return record.Refused
	// The neighbour's silence or a router gives EHOSTUNREACH, and a full queue ENOBUFS.
	case 0, syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.EHOSTDOWN, syscall.ENOBUFS:
		return ""
	}
	return record.Unsent
}

// errnoOf returns the system's error within another, or 0.
func errnoOf(err error) syscall.Errno {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno
}

// addFailure notes the error of a lost exchange, if that shows its cause. Rows must come in their order.
func addFailure(batch *record.Batch, row int, errno syscall.Errno) (added bool) {
	cause := causeOf(errno)
	if cause == "" {
		return false
	}
	if n := len(batch.Failures); n > 0 && batch.Failures[n-1].To == row && batch.Failures[n-1].Error == errno.Error() {
		batch.Failures[n-1].To++
	} else {
		batch.Failures = append(batch.Failures, record.Failure{From: row, To: row + 1, Cause: cause, Error: errno.Error()})
	}
	return true
}

// placeLosses sorts one pair's lost exchanges, which begin at row first, by why they were lost: by the error that each
// met, or else by whether the reflector answered them. errnos and saw may be nil.
func placeLosses(batch *record.Batch, first int, replies []record.Stamp, errnos []syscall.Errno, saw []byte) {
	for i, reply := range replies {
		switch {
		case reply != record.Missing:
		case errnos != nil && addFailure(batch, first+i, errnos[i]):
		case i/8 >= len(saw):
		case saw[i/8]>>(i%8)&1 == 0:
			batch.LostRequests = append(batch.LostRequests, first+i)
		default:
			batch.LostReplies = append(batch.LostReplies, first+i)
		}
	}
}

// streamError returns why a stream's messages got no reply, or 0 if the path may have lost them. failure is what ended
// its loop or its connecting, and may be nil. The routes say whether this host can send at all, as it cannot once its
// address has changed. The socket does not: a send succeeds all the same, and a router's "no route" reads as its own.
func (h *hosts) streamError(failure error) syscall.Errno {
	if _, err := route.To(h.local.Path.Address, h.local.Peer); errnoOf(err) != 0 {
		return errnoOf(err)
	}
	if errno := errnoOf(failure); causeOf(errno) == record.Refused || !socket.FromICMP(errno) {
		return errno
	}
	return 0
}

// retransmitted returns, rising, the rows of one pair in which a message was sent again. Each end says only among
// which exchanges that happened, and how often. Those that had to wait for it are the slowest of them.
// The prober's resends should come first, since it looks sooner and so names fewer exchanges.
func retransmitted(own record.Columns, resends []live.Resend) (rows []int) {
	sends, replies := sendsOf(own), repliesOf(own)
	took := func(row int) time.Duration { return time.Duration(replies[row] - sends[row]) }
	marked := map[int]bool{}
	for _, resend := range resends {
		var candidates []int
		explained := false // by an earlier resend, as when one message is sent three times
		for row := max(resend.First, 0); row <= min(resend.Last, len(replies)-1); row++ {
			explained = explained || marked[row]
			if replies[row] != record.Missing && !marked[row] {
				candidates = append(candidates, row)
			}
		}
		if len(candidates) == 0 {
			continue
		}
		slices.SortStableFunc(candidates, func(a, b int) int { return cmp.Compare(took(b), took(a)) })
		slowest := took(candidates[0])
		if explained && slowest < 2*took(candidates[len(candidates)-1])+time.Millisecond {
			continue
		}
		for _, row := range candidates[:min(max(resend.Messages, 0), len(candidates))] {
			if took(row) >= slowest/2 {
				marked[row] = true
				rows = append(rows, row)
			}
		}
	}
	slices.Sort(rows)
	return rows
}
