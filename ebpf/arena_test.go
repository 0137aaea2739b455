package ebpf

import (
	"testing"

	"pgregory.net/rapid"
)

func TestRegionsNeverOverlapAndComeCleared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := &arena{all: make([]stampSlot, 100)}
		var held []region
		for step := range 50 {
			if len(held) > 0 && rapid.Bool().Draw(t, "free") {
				i := rapid.IntRange(0, len(held)-1).Draw(t, "which")
				a.free(held[i])
				held = append(held[:i], held[i+1:]...)
				continue
			}
			r, err := a.take(rapid.IntRange(1, 40).Draw(t, "count"))
			if err != nil {
				if len(held) == 0 {
					t.Fatal(err)
				}
				continue
			}
			for _, other := range held {
				if r.base < other.base+other.count && other.base < r.base+r.count {
					t.Fatalf("%v overlaps %v", r, other)
				}
			}
			for i, slot := range a.slots(r) {
				if slot.At != 0 {
					t.Fatalf("%v holds an old stamp", r)
				}
				a.slots(r)[i].At = uint64(step + 1)
			}
			held = append(held, r)
		}
	})
}
