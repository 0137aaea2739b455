package rdma

import (
	"encoding/binary"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From rdma/rdma_netlink.h and rdma/ib_verbs.h.
const (
	commandQueuePairs = nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT | 10

	attrQueuePairs = 19
	attrNumber     = 21
	attrReceivePSN = 23
	attrSendPSN    = 24
	attrType       = 26
	attrState      = 27
	attrPID        = 28

	typeGeneralServices = 1 // it and type 0 are the kernel's management queue pairs
	stateReadyToSend    = 3
	psnMask             = 1<<24 - 1
)

type queuePair struct {
	number              uint32
	pid                 int // 0 for the kernel's
	ready               bool
	sendPSN, receivePSN uint32
}

// queuePairs lists those of a device, as "rdma resource show qp" does, but for the management ones.
func queuePairs(device uint32) ([]queuePair, error) {
	request := nl.NewNetlinkRequest(commandQueuePairs, unix.NLM_F_ACK|unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(device)))
	var pairs []queuePair
	err := request.ExecuteIter(unix.NETLINK_RDMA, 0, func(message []byte) bool {
		entries, _ := nl.ParseRouteAttr(attributes(message)[attrQueuePairs])
		for _, entry := range entries {
			attrs := attributes(entry.Value)
			number := func(attr uint16) uint32 {
				var value [4]byte // amd64 and arm64 are little-endian, so this widens a u8 too
				copy(value[:], attrs[attr])
				return binary.LittleEndian.Uint32(value[:])
			}
			if number(attrType) > typeGeneralServices {
				pairs = append(pairs, queuePair{
					number: number(attrNumber), pid: int(number(attrPID)), ready: number(attrState) == stateReadyToSend,
					sendPSN: number(attrSendPSN), receivePSN: number(attrReceivePSN),
				})
			}
		}
		return true
	})
	return pairs, err
}

func attributes(data []byte) map[uint16][]byte {
	list, _ := nl.ParseRouteAttr(data)
	attrs := map[uint16][]byte{}
	for _, attr := range list {
		attrs[attr.Attr.Type&nl.NLA_TYPE_MASK] = attr.Value
	}
	return attrs
}
