// Package ibv calls libibverbs without cgo. The library is loaded at run time,
// so a host without it loses only the verbs layer.
package ibv

import "unsafe"

// The types of this file mirror <infiniband/verbs.h> as far as rawlat reads or
// writes them. A tag names the C member; TestLayout holds each to the header.

type cDevice struct {
	_         [20]byte
	transport int32     `c:"transport_type"`
	name      [64]byte  `c:"name"`
	_         [320]byte // the names and path of its uverbs node
	sysfs     [256]byte `c:"ibdev_path"`
}

type cContext struct {
	_        [12]uintptr
	pollCQ   uintptr `c:"ops.poll_cq"`
	notifyCQ uintptr `c:"ops.req_notify_cq"`
	_        [12]uintptr
	postSend uintptr `c:"ops.post_send"`
	postRecv uintptr `c:"ops.post_recv"`
	_        [7]uintptr
	_        [mutexSize]byte
	abi      uintptr `c:"abi_compat"`
}

// cExtension lies just before a cContext whose abi is all ones, and grows downwards.
type cExtension struct {
	createCQ    uintptr `c:"create_cq_ex"`
	_           uintptr
	queryDevice uintptr `c:"query_device_ex"`
	_           [11]uintptr
	size        uintptr `c:"sz"`
}

type cDeviceAttr struct {
	firmware      [64]byte `c:"orig_attr.fw_ver"`
	_             [80]byte
	readsAnswered int32 `c:"orig_attr.max_qp_rd_atom"`
	_             [8]byte
	readsPosted   int32 `c:"orig_attr.max_qp_init_rd_atom"`
	_             int32
	atomics       int32 `c:"orig_attr.atomic_cap"`
	_             [59]byte
	ports         uint8 `c:"orig_attr.phys_port_cnt"`
	_             [36]byte
	clockMask     uint64 `c:"completion_timestamp_mask"`
	clockKHz      uint64 `c:"hca_core_clock"`
	_             [120]byte
}

type cPortAttr struct {
	state      int32 `c:"state"`
	_          int32
	mtu        int32 `c:"active_mtu"`
	gids       int32 `c:"gid_tbl_len"`
	_          uint32
	maxMessage uint32 `c:"max_msg_sz"`
	_          [10]byte
	lid        uint16 `c:"lid"`
	manager    uint16 `c:"sm_lid"`
	_          [5]byte
	width      uint8 `c:"active_width"`
	speed      uint8 `c:"active_speed"`
	_          uint8
	linkLayer  uint8 `c:"link_layer"`
	flags      uint8 `c:"flags"`
	_          [16]byte
}

type cGIDEntry struct {
	gid     [16]byte `c:"gid"`
	index   uint32   `c:"gid_index"`
	port    uint32   `c:"port_num"`
	kind    uint32   `c:"gid_type"`
	ifindex uint32   `c:"ndev_ifindex"`
}

type cMR struct {
	_    [36]byte
	lkey uint32 `c:"lkey"`
	rkey uint32 `c:"rkey"`
}

type cChannel struct {
	_  uintptr
	fd int32 `c:"fd"`
}

// cCQ is an extended completion queue. Of a plain one no field may be read.
type cCQ struct {
	_             [32 + mutexSize + 60]byte
	status        Status  `c:"status"`
	id            uint64  `c:"wr_id"`
	startPoll     uintptr `c:"start_poll"`
	_             uintptr
	endPoll       uintptr `c:"end_poll"`
	_             [2]uintptr
	readLength    uintptr `c:"read_byte_len"`
	_             [7]uintptr
	readTimestamp uintptr `c:"read_completion_ts"`
	_             [3]uintptr
	readWallClock uintptr `c:"read_completion_wallclock_ns"`
}

type cCQInit struct {
	depth   uint32 `c:"cqe"`
	_       uintptr
	channel *cChannel `c:"channel"`
	_       uint32
	fields  uint64 `c:"wc_flags"`
	_       [2]uint64
}

type cQP struct {
	_      [52]byte
	number uint32 `c:"qp_num"`
}

type cQPInit struct {
	_            uintptr
	sendCQ       *cCQ `c:"send_cq"`
	receiveCQ    *cCQ `c:"recv_cq"`
	_            uintptr
	sends        uint32    `c:"cap.max_send_wr"`
	receives     uint32    `c:"cap.max_recv_wr"`
	sendParts    uint32    `c:"cap.max_send_sge"`
	receiveParts uint32    `c:"cap.max_recv_sge"`
	inline       uint32    `c:"cap.max_inline_data"`
	transport    Transport `c:"qp_type"`
	signalAll    int32     `c:"sq_sig_all"`
}

type cAHAttr struct {
	_            [0]uint64
	gid          [16]byte `c:"grh.dgid"`
	_            uint32
	sourceGID    uint8 `c:"grh.sgid_index"`
	hopLimit     uint8 `c:"grh.hop_limit"`
	trafficClass uint8 `c:"grh.traffic_class"`
	_            uint8
	lid          uint16 `c:"dlid"`
	serviceLevel uint8  `c:"sl"`
	_            [2]uint8
	global       bool  `c:"is_global"`
	port         uint8 `c:"port_num"`
}

type cQPAttr struct {
	state         int32 `c:"qp_state"`
	_             int32
	mtu           int32 `c:"path_mtu"`
	_             int32
	qkey          uint32 `c:"qkey"`
	receivePSN    uint32 `c:"rq_psn"`
	sendPSN       uint32 `c:"sq_psn"`
	peerQPN       uint32 `c:"dest_qp_num"`
	access        Access `c:"qp_access_flags"`
	_             [5]uint32
	route         cAHAttr `c:"ah_attr"`
	_             [32]byte
	keyIndex      uint16 `c:"pkey_index"`
	_             [4]byte
	readsPosted   uint8 `c:"max_rd_atomic"`
	readsAnswered uint8 `c:"max_dest_rd_atomic"`
	rnrTimer      uint8 `c:"min_rnr_timer"`
	port          uint8 `c:"port_num"`
	timeout       uint8 `c:"timeout"`
	retries       uint8 `c:"retry_cnt"`
	rnrRetries    uint8 `c:"rnr_retry"`
	_             [11]byte
}

type cSGE struct {
	address uintptr `c:"addr"`
	length  uint32  `c:"length"`
	lkey    uint32  `c:"lkey"`
}

type cSendWR struct {
	id     uint64 `c:"wr_id"`
	_      uintptr
	parts  *cSGE  `c:"sg_list"`
	count  int32  `c:"num_sge"`
	opcode Opcode `c:"opcode"`
	flags  uint32 `c:"send_flags"`
	_      uint32
	target [4]uint64 `c:"wr"` // one of the three types below
	_      [56]byte
}

type cRDMATarget struct {
	address uint64 `c:"remote_addr"`
	rkey    uint32 `c:"rkey"`
}

type cAtomicTarget struct {
	address uint64 `c:"remote_addr"`
	add     uint64 `c:"compare_add"`
	_       uint64
	rkey    uint32 `c:"rkey"`
}

type cDatagramTarget struct {
	handle uintptr `c:"ah"`
	qpn    uint32  `c:"remote_qpn"`
	qkey   uint32  `c:"remote_qkey"`
}

type cReceiveWR struct {
	id    uint64 `c:"wr_id"`
	_     uintptr
	parts *cSGE `c:"sg_list"`
	count int32 `c:"num_sge"`
}

// Completion reports a finished work request.
type Completion struct {
	ID     uint64 `c:"wr_id"`
	Status Status `c:"status"`
	_      [2]uint32
	Length uint32 `c:"byte_len"`
	_      [24]byte
}

// at turns an address that C returned into a pointer.
func at[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }
