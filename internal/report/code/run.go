package code

import "github.com/rawlat/rawlat/rawlat/record"

// Why a layer was skipped, or a run ended early.
const (
	Failed    record.Code = "failed" // for any reason that has no code of its own
	NoReply   record.Code = "no-reply"
	Privilege record.Code = "needs-privilege"
)

// Warnings and notes of a run.
const (
	PlainBuild record.Code = "plain-build"
	SameHost   record.Code = "same-host"
	WaitForCPU record.Code = "waiting-for-cpu"
	NotSplit   record.Code = "not-split"
)
