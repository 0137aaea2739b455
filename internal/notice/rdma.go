package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Warnings and notes about RDMA ports.
const (
	FasterPort       record.Code = "faster-port"
	DeadRail         record.Code = "dead-rail"
	SlowRail         record.Code = "slow-rail"
	FarFromAdapter   record.Code = "far-from-adapter"
	DatagramsOnly    record.Code = "datagrams-only"
	PortErrors       record.Code = "port-errors"
	CompletionStamps record.Code = "completion-stamps"
	UnlikePerftest   record.Code = "unlike-perftest"
)
