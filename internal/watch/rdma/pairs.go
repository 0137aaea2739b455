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
	pid                 int // 0 for the kernel's
	ready               bool
	sendPSN, receivePSN uint32
}

// queuePairs lists those of a device, as "rdma resource show qp" does, but for the management ones.
func queuePairs(device uint32) (pairs []queuePair, err error) {
	err = dump(commandQueuePairs, attrQueuePairs, device, func(attrs map[uint16][]byte) {
		number := func(attr uint16) uint32 {
			var value [4]byte // amd64 and arm64 are little-endian, so this widens a u8 too
			copy(value[:], attrs[attr])
			return binary.LittleEndian.Uint32(value[:])
		}
		if number(attrType) > typeGeneralServices {
			pairs = append(pairs, queuePair{
				number: number(attrNumber), kind: number(attrType), pid: int(number(attrPID)), kernel: attrs[attrPID] == nil,
				ready: number(attrState) == stateReadyToSend, sendPSN: number(attrSendPSN), receivePSN: number(attrReceivePSN),
			})
		}
	})
	return pairs, err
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
