package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Warnings of trace.
const (
	Pipelined    record.Code = "pipelined"
	Streaming    record.Code = "streaming"
	EdgeTurns    record.Code = "edge-turns"
	LostEvents   record.Code = "lost-events"
	Unfollowed   record.Code = "unfollowed"
	NotJoined    record.Code = "not-joined"
	NoTurns      record.Code = "no-turns"
	UnseenBytes  record.Code = "unseen-bytes"
	NotConnected record.Code = "not-connected"
)

// Notes of trace.
const (
	Joined       record.Code = "joined"
	OneEnd       record.Code = "one-end"
	Direction    record.Code = "direction"
	LeftOut      record.Code = "left-out"
	BothReadings record.Code = "both-readings"
	Unanswered   record.Code = "unanswered"
	ClockRates   record.Code = "clock-rates"
	TraceCost    record.Code = "trace-cost"
)
