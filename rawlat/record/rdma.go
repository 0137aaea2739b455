package record

// RDMAEnd is where and how one end of an RDMA series ran: what another program needs to run on the same path.
// The series' Settings say the same, and more, in words for the reader.
type RDMAEnd struct {
	Device string `json:"device"`
	Port   uint8  `json:"port"`
	// InfiniBand addresses a port by its partition's index in the port's table, and RoCE by that of its GID.
	InfiniBand     bool  `json:"infiniband,omitempty"`
	PartitionIndex int   `json:"partition_index"`
	GIDIndex       int   `json:"gid_index"`
	MTU            Size  `json:"mtu"`
	ServiceLevel   uint8 `json:"service_level"`
	TrafficClass   uint8 `json:"traffic_class"`
	CPUs           []int `json:"cpus,omitempty"` // that its threads were pinned to
}
