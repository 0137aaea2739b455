package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Warnings and notes of check.
const (
	NotRead        record.Code = "not-read"
	OtherTransport record.Code = "other-transport"
	SameAddress    record.Code = "same-address"
	DelayedACK     record.Code = "delayed-ack"
	QuotedCopy     record.Code = "quoted-copy"
	RunsAgree      record.Code = "runs-agree"
	FirstReply     record.Code = "first-reply"
	LogLoss        record.Code = "log-loss"
	LogDuplicates  record.Code = "log-duplicates"
	LogStall       record.Code = "log-stall"
	FarRow         record.Code = "far-row"
	FarAboveRecord record.Code = "far-above-record"
	NoLikeSeries   record.Code = "no-like-series"
)

// Reasons for check's verdict on another tool's figures.
const (
	OverLinkLimit   record.Code = "over-link-limit"
	WithinLinkLimit record.Code = "within-link-limit"
	LinkNeeded      record.Code = "link-needed"
	MayBeHonest     record.Code = "may-be-honest"
	SizeUnstated    record.Code = "size-unstated"
	MemorySpeed     record.Code = "shared-memory-speed"
	BeatsRecord     record.Code = "beats-record"
	WithinRecord    record.Code = "within-record"
)
