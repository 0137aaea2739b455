package analysis

import (
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

const spanSendLag, spanTurnaround = "send lag", "turnaround"

// span is an interval worth knowing that is not one of the segments.
type span struct {
	name string
	interval
}

func spansOf(series *record.Series, columns record.Columns) []span {
	const prober, reflector, request, reply = record.Prober, record.Reflector, record.Request, record.Reply
	at := columns.At
	spans := []span{
		{spanSendLag, interval{at(prober, request, record.Due), at(prober, request, record.UserSend)}},
		{spanTurnaround, interval{at(reflector, request, record.UserRecv), at(reflector, reply, record.UserSend)}},
	}
	if series.Answerer == record.ByKernel {
		syn := stampsAt(record.Place{Host: prober, Direction: request, Point: record.DevOut}, series, columns)
		spans = append(spans, span{"SYN to SYN-ACK", interval{syn, at(prober, reply, record.DevIn)}})
	} else {
		spans = append(spans,
			span{"prober post", interval{at(prober, request, record.UserSend), at(prober, request, record.SendDone)}},
			span{"reflector poll", interval{at(reflector, request, record.PollStart), at(reflector, request, record.UserRecv)}},
			span{"reflector post", interval{at(reflector, reply, record.UserSend), at(reflector, reply, record.SendDone)}},
			span{"prober poll", interval{at(prober, reply, record.PollStart), at(prober, reply, record.UserRecv)}})
	}
	return slices.DeleteFunc(spans, func(s span) bool { return s.from == nil || s.to == nil })
}
