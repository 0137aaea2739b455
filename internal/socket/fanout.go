package socket

import (
	"math/bits"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Every packet socket gets a copy of every frame of its EtherType, so each of
// several pairs would pay for the frames of all. A fanout group hands a frame to
// one member instead, by its place in the order of joining. See packet(7).

// fanoutKey names the packet sockets of one run on this host, which close together.
type fanoutKey struct {
	session probe.Token
	role    record.Role
}

var (
	fanoutLock sync.Mutex
	fanouts    = map[fanoutKey][]*endpoint{}
)

func (e *endpoint) fanoutKey() fanoutKey { return fanoutKey{e.spec.Session, e.spec.Role} }

// joinFanout leaves a run's first socket as it is until a second one comes.
func (e *endpoint) joinFanout() error {
	fanoutLock.Lock()
	defer fanoutLock.Unlock()
	key := e.fanoutKey()
	fanouts[key] = append(fanouts[key], e)
	members := fanouts[key]
	if len(members) == 1 {
		return nil
	}
	first := members[0].fd
	if len(members) == 2 {
		const newGroup = (unix.PACKET_FANOUT_CBPF | unix.PACKET_FANOUT_FLAG_UNIQUEID) << 16
		if err := unix.SetsockoptInt(first, unix.SOL_PACKET, unix.PACKET_FANOUT, newGroup); err != nil {
			return err
		}
	}
	group, err := unix.GetsockoptInt(first, unix.SOL_PACKET, unix.PACKET_FANOUT)
	if err != nil {
		return err
	}
	if err := unix.SetsockoptInt(e.fd, unix.SOL_PACKET, unix.PACKET_FANOUT, group); err != nil {
		return err
	}
	// The program sees the payload, whose first word is half of the token.
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for place, member := range members {
		word := bits.ReverseBytes32(uint32(member.spec.Token))
		program = append(program,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: word, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: uint32(place)})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K})
	return unix.SetsockoptSockFprog(first, unix.SOL_PACKET, unix.PACKET_FANOUT_DATA,
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

func (e *ethEndpoint) Close() error {
	fanoutLock.Lock()
	delete(fanouts, e.fanoutKey())
	fanoutLock.Unlock()
	return e.endpoint.Close()
}
