package socket

import (
	"math/bits"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/record"
)

// ring is a TPACKET_V2 receive ring, which a loop polls with no system call.
// V3 would hold frames back until a block is full. See packet(7).
type ring struct {
	memory    []byte
	frameSize int
	next      int // offset of the frame that the kernel fills next
}

func newRing(fd, largestFrame int) (*ring, error) {
	const overhead, shortestFrame = 96, 60 // tpacket2_hdr, sockaddr_ll and alignment
	frameSize := 1 << bits.Len(uint(overhead+max(largestFrame, shortestFrame)-1))
	frames := min(max((4<<20)/frameSize, 64), 4096)
	blockSize := max(frameSize, os.Getpagesize())
	if err := unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V2); err != nil {
		return nil, err
	}
	request := unix.TpacketReq{
		Block_size: uint32(blockSize), Block_nr: uint32(frames * frameSize / blockSize),
		Frame_size: uint32(frameSize), Frame_nr: uint32(frames),
	}
	if err := unix.SetsockoptTpacketReq(fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &request); err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(fd, 0, frames*frameSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return nil, err
	}
	return &ring{memory: memory, frameSize: frameSize}, nil
}

// peek returns the next frame, or nil, and when the device received it.
//
//go:nosplit
func (r *ring) peek() (frame []byte, arrived record.Stamp) {
	slot := r.memory[r.next : r.next+r.frameSize]
	header := frameHeader(slot)
	status := atomic.LoadUint32(&header.Status)
	if status&unix.TP_STATUS_USER == 0 {
		return nil, record.Missing
	}
	// Without this flag the time is that of the copy into the ring.
	if status&unix.TP_STATUS_TS_SOFTWARE != 0 {
		arrived = record.Stamp(header.Sec)*1e9 + record.Stamp(header.Nsec)
	}
	return slot[header.Mac:][:header.Snaplen], arrived
}

// release hands the frame that peek returned back to the kernel.
//
//go:nosplit
func (r *ring) release() {
	atomic.StoreUint32(&frameHeader(r.memory[r.next:]).Status, unix.TP_STATUS_KERNEL)
	r.next += r.frameSize
	if r.next == len(r.memory) {
		r.next = 0
	}
}
