package socket

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// countDrops returns a function that counts the packets dropped at the socket since it was last called.
func (e *endpoint) countDrops() (dropped func() uint32) {
	if e.xdp != nil {
		return since(e.xdp.socket.Drops)
	}
	switch e.match {
	case probe.MatchFrame:
		dropped = func() uint32 {
			stats, _ := unix.GetsockoptTpacketStats(e.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
			return stats.Drops
		}
		dropped() // reading resets it
		return dropped
	case probe.MatchDatagram, probe.MatchEcho, probe.MatchSTAMP:
		return since(func() (drops uint32) {
			for _, flow := range e.all() {
				drops += socketDrops(flow.fd)
			}
			return drops
		})
	}
	return func() uint32 { return 0 } // a stream sends them again
}

// since turns a running total into its growth since the last call.
func since(total func() uint32) func() uint32 {
	before := total()
	return func() uint32 {
		more := total() - before
		before += more
		return more
	}
}

func (e *endpoint) overflow(role record.Role) string {
	fix := "lower --rate, or raise net.core.rmem_max there"
	if e.ring != nil || e.xdp != nil {
		fix = "lower --rate"
	}
	return fmt.Sprintf("the %s's socket overflowed, so some of the loss is not the network's and the longest waits may be missing: %s", role, fix)
}
