package pace

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestAFrugalLoopSleepsRightUpToItsSend(t *testing.T) {
	for frugal, early := range map[bool]time.Duration{false: wakeUp, true: 0} {
		b := &probe.Batch{Schedule: probe.Schedule{Count: 1}, Role: record.Prober, Due: []time.Duration{time.Hour}}
		b.Live.Frugal = frugal
		p := New(b, false)
		sendAt := p.SendAt(probe.Now())
		before, rest, after := probe.Now(), p.Rest(sendAt), probe.Now()
		if rest > time.Duration(sendAt-before)-early || rest < time.Duration(sendAt-after)-early {
			t.Errorf("frugal %v: it wakes %v early, want %v", frugal, time.Duration(sendAt-before)-rest, early)
		}
	}
}
