package socket

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// mostConnecting bounds the handshakes under way in an open loop. The oldest is given up for a new one.
	mostConnecting = 512
	// shortestHandshakeTimeout is long because a handshake that is given up cannot turn out
	// late instead of lost. A refusal costs as much, so that it cannot become a flood.
	shortestHandshakeTimeout = 250 * time.Millisecond
	// secondSYN is time enough for a SYN to be sent again once, and answered.
	secondSYN = time.Second + shortestHandshakeTimeout
)

// connector is the prober's loop of handshakes. An open loop begins them as they fall due. A closed one makes one at a
// time, but does not stand still while a lost SYN waits for seconds to be sent again: it goes on beside that.
type connector struct {
	*handshake
	*pace.Pacer
	batch    *probe.Batch
	returned []record.Stamp // send_done, or nil

	spare     int // the socket of the next exchange, or -1
	polls     [mostConnecting]unix.PollFd
	exchanges [mostConnecting]int // of the polls, oldest first
	pending   int
}

//go:nosplit
//go:noinline
func (c *connector) run() (end outcome) {
	for end == finished && !c.batch.Stop.Load() && (c.pending > 0 || !c.AllSent()) {
		now := probe.Now()
		sendAt := c.SendAt(now)
		// Making a socket would hold up the stamp of a handshake under way, so it waits until it must.
		if c.spare < 0 && sendAt != pace.Never && (c.pending == 0 || now >= sendAt) {
			c.spare = c.newSocket(c.batch.Live.Rotation.Of(c.Next))
			if c.spare >= 0 {
				continue
			}
			if !c.everAnswered {
				end = failed
				break
			}
		}
		var sleep time.Duration
		// A source port of a rotation can have only one handshake under way.
		switch {
		case now >= sendAt && (c.pending == 0 || c.sources == nil):
			end = c.connect(now)
		case c.blocks:
			sleep = c.Rest(sendAt)
		default:
			sleep = c.Lendable(now, sendAt)
		}
		if end == finished {
			end = c.reap(sleep)
		}
		if end == finished && !c.Over(now) && c.Silent(now) {
			end = silent
		}
	}
	for c.pending > 0 {
		c.drop(c.pending - 1)
	}
	sysClose(c.spare)
	return end
}

//go:nosplit
func (c *connector) connect(now record.Stamp) outcome {
	if c.pending == mostConnecting {
		c.drop(0)
	}
	i, k := c.Send(now), c.pending
	row := c.Row(i)
	c.polls[k], c.exchanges[k] = unix.PollFd{Fd: int32(c.spare), Events: unix.POLLOUT}, i
	c.batch.Cookies[row] = c.cookie
	c.pending, c.spare = k+1, -1
	c.Sent[row] = probe.Now()
	errno := c.errno // of making the socket, if there is none
	if c.polls[k].Fd >= 0 {
		errno = sysAddress(unix.SYS_CONNECT, int(c.polls[k].Fd), c.to)
	}
	if c.returned != nil {
		c.returned[row] = probe.Now()
	}
	c.unanswered++
	if c.everAnswered {
		c.GoOnAt(now + max(record.Stamp(shortestHandshakeTimeout), 10*c.roundTrip, record.Stamp(c.batch.Pause)))
	}
	if errno == 0 || errno == unix.EINPROGRESS || errno == unix.EINTR {
		return finished
	}
	c.batch.Live.Fail(i, errno)
	return c.fail(k, errno)
}

// reap stamps the handshakes that have completed, and gives up on those that have failed.
//
//go:nosplit
func (c *connector) reap(sleep time.Duration) outcome {
	sysPollAll(c.polls[:c.pending], sleep)
	for k := range c.pending {
		events := c.polls[k].Revents
		if events&unix.POLLERR != 0 {
			// A server that accepts and resets at once has still completed the handshake.
			errno := unix.Errno(sysSocketOption(int(c.polls[k].Fd), unix.SO_ERROR))
			if errno != 0 && errno != unix.ECONNRESET && errno != unix.EPIPE {
				c.errno = errno
				if errno == unix.ECONNREFUSED { // any other came from a router, or from the kernel's own timeout
					c.batch.Live.Fail(c.exchanges[k], errno)
				}
				continue
			}
		}
		if events != 0 {
			hot.Spin(c.batch.Delay)
			c.Reply(c.exchanges[k], probe.Now())
			c.everAnswered, c.polls[k].Revents = true, unix.POLLOUT
		}
	}
	for k := c.pending - 1; k >= 0; k-- {
		switch {
		case c.polls[k].Revents == unix.POLLOUT:
			c.noteCompleted(k)
			c.drop(k)
		case c.polls[k].Revents != 0:
			if c.fail(k, c.errno) == failed {
				return failed
			}
		case k == 0 && c.overdue():
			c.fail(k, unix.ETIMEDOUT)
		}
	}
	return finished
}

// noteCompleted learns from a handshake that has its stamp whether its SYN was sent again, or else the round trip.
//
//go:nosplit
func (c *connector) noteCompleted(k int) {
	i := c.exchanges[k]
	took := c.Received[c.Row(i)] - c.Sent[c.Row(i)]
	c.unanswered, c.info.Total_retrans = 0, 0
	if took > resendLook {
		sysTCPInfo(int(c.polls[k].Fd), &c.info)
	}
	if c.info.Total_retrans > 0 {
		c.batch.Live.Resent(i, i, 1)
	} else {
		c.roundTrip = took
	}
}

// overdue reports whether the oldest handshake is to be given up. At the end of a closed loop's batch nothing else
// probes the path, so in an outage the handshakes get only one more try.
//
//go:nosplit
func (c *connector) overdue() bool {
	now := probe.Now()
	if now-c.Sent[c.Row(c.exchanges[0])] > record.Stamp(c.batch.Timeout) {
		return true
	}
	outage := c.unanswered > 1 && c.everAnswered && !c.Open() && c.AllSent()
	return outage && now-c.Sent[c.Row(c.Next-1)] > record.Stamp(secondSYN)+c.roundTrip
}

// fail gives up on a handshake. An error from a server that has never answered ends the batch.
//
//go:nosplit
func (c *connector) fail(k int, errno unix.Errno) outcome {
	if i := c.exchanges[k]; i == c.Next-1 {
		c.GoOnAt(c.Sent[c.Row(i)] + record.Stamp(max(shortestHandshakeTimeout, c.batch.Pause)))
	}
	c.drop(k)
	c.errno = errno
	if !c.everAnswered && errno != unix.ETIMEDOUT {
		return failed
	}
	return finished
}

//go:nosplit
func (c *connector) drop(k int) {
	sysClose(int(c.polls[k].Fd))
	for c.pending--; k < c.pending; k++ {
		c.polls[k], c.exchanges[k] = c.polls[k+1], c.exchanges[k+1]
	}
}
