package socket

import (
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/rawlat/record"
)

// The model's driver fetches stamps at random, and at the latest when the loop waits for it.
func TestAnAdapterWithOneStampCostsOneExchange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		single := rapid.Bool().Draw(t, "holds one stamp")
		s := &stamping{nicOut: []record.Stamp{}, latch: latch{single: new(atomic.Bool)}}
		var held []int
		fetch := func() {
			for _, ordinal := range held {
				s.noteHardware(ordinal)
			}
			held = nil
		}
		unstamped, waits := 0, 0
		for ordinal := range 200 {
			if single && len(held) > 0 {
				unstamped++
			} else {
				held = append(held, ordinal)
			}
			s.sends++
			if rapid.IntRange(0, 3).Draw(t, "the driver is late") == 0 {
				fetch()
			}
			if s.owesHardware() {
				waits++
				fetch()
			}
		}
		if unstamped > 1 || !single && waits > carefulSends+1 {
			t.Fatalf("%d sends are unstamped, after %d waits", unstamped, waits)
		}
	})
}
