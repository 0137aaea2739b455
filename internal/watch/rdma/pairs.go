package rdma

import (
	"encoding/binary"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From rdma/rdma_netlink.h and rdma/ib_verbs.h.
const (
	commandQueuePairs = nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT | 10
	commandDomains    = nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT | 14

	attrQueuePairs = 19
	attrNumber     = 21
	attrReceivePSN = 23
	attrSendPSN    = 24
	attrType       = 26
	attrState      = 27
	attrPID        = 28
	attrKernelName = 29
	attrDomains    = 46

	typeGeneralServices = 1 // it and type 0 are the kernel's management queue pairs
	typeReliable        = 2 // connected, as is the next
	typeUnreliable      = 3
	typeDatagram        = 4
	stateReadyToSend    = 3
	psnMask             = 1<<24 - 1
)

type queuePair struct {
	number, kind        uint32
	kernel              bool
	pid                 int // 0 for the kernel's, and for those of a process outside this PID namespace
	ready               bool
	sendPSN, receivePSN uint32
}

// queuePairs lists those of a device, as "rdma resource show qp" does, but for the management ones.
func queuePairs(device uint32) (pairs []queuePair, err error) {
	err = dump(commandQueuePairs, attrQueuePairs, device, func(attrs map[uint16][]byte) {
		if pair := pairOf(attrs); pair.kind > typeGeneralServices {
			pairs = append(pairs, pair)
		}
	})
	return pairs, err
}

func pairOf(attrs map[uint16][]byte) queuePair {
	pid, kernel := ownerOf(attrs)
	return queuePair{
		number: number(attrs[attrNumber]), kind: number(attrs[attrType]), pid: pid, kernel: kernel,
		ready:   number(attrs[attrState]) == stateReadyToSend,
		sendPSN: number(attrs[attrSendPSN]), receivePSN: number(attrs[attrReceivePSN]),
	}
}

// ownerOf says whose a resource is. The kernel's own have a name, and a process's its id.
// One with neither is of a process that this PID namespace cannot see, and so not the job's.
func ownerOf(attrs map[uint16][]byte) (pid int, kernel bool) {
	_, kernel = attrs[attrKernelName]
	return int(number(attrs[attrPID])), kernel
}

// number reads an attribute of up to 32 bits. An absent one is 0.
func number(attr []byte) uint32 {
	var value [4]byte // amd64 and arm64 are little-endian, so this widens a u8 too
	copy(value[:], attr)
	return binary.LittleEndian.Uint32(value[:])
}

// dump calls each with the attributes of every resource of one kind that a device has.
func dump(command int, table uint16, device uint32, each func(map[uint16][]byte)) error {
	request := nl.NewNetlinkRequest(command, unix.NLM_F_ACK|unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(device)))
	return request.ExecuteIter(unix.NETLINK_RDMA, 0, func(message []byte) bool {
		entries, _ := nl.ParseRouteAttr(attributes(message)[table])
		for _, entry := range entries {
			each(attributes(entry.Value))
		}
		return true
	})
}

func attributes(data []byte) map[uint16][]byte {
	list, _ := nl.ParseRouteAttr(data)
	attrs := map[uint16][]byte{}
	for _, attr := range list {
		attrs[attr.Attr.Type&nl.NLA_TYPE_MASK] = attr.Value
	}
	return attrs
}
