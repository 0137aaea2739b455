package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Warnings and notes on the course of a run, on what held it back, and on its file.
const (
	Outage       record.Code = "outage"
	LateSends    record.Code = "late-sends"
	Disturbed    record.Code = "disturbed"
	NoSpareCore  record.Code = "no-spare-core"
	CPUQuota     record.Code = "cpu-quota"
	OtherAddress record.Code = "other-address"
	Growing      record.Code = "still-growing"
	Superseded   record.Code = "superseded"
	DamagedTail  record.Code = "damaged-tail"
	MoreWarnings record.Code = "more-warnings"
	StillRunning record.Code = "still-running"
)
