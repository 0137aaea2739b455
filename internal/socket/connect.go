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
)

// connector is the prober's loop of handshakes: one at a time in a closed loop, and as they fall due in an open one.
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
			if c.spare = c.newSocket(c.batch.Live.Rotation.Of(c.Next)); c.spare < 0 {
				end = failed
			}
			continue
		}
		var sleep time.Duration
		if now >= sendAt && (c.Open() || c.pending == 0) {
			end = c.connect(now)
		} else if c.blocks {
			sleep = c.Rest(sendAt)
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
	errno := sysAddress(unix.SYS_CONNECT, int(c.polls[k].Fd), c.to)
	if c.returned != nil {
		c.returned[row] = probe.Now()
	}
	if errno == 0 || errno == unix.EINPROGRESS || errno == unix.EINTR {
		return finished
	}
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
			c.drop(k)
		case c.polls[k].Revents != 0:
			if c.fail(k, c.errno) == failed {
				return failed
			}
		case k == 0 && probe.Now()-c.Sent[c.Row(c.exchanges[k])] > record.Stamp(c.batch.Timeout):
			c.fail(k, unix.ETIMEDOUT)
		}
	}
	return finished
}

// fail gives up on a handshake. An error from a server that has never answered ends the batch.
//
//go:nosplit
func (c *connector) fail(k int, errno unix.Errno) outcome {
	c.Refused(c.Sent[c.Row(c.exchanges[k])] + record.Stamp(shortestHandshakeTimeout))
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
