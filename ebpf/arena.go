package ebpf

import (
	"errors"
	"slices"
	"sync"
)

// arena shares out the slots map, which is mapped into this process.
type arena struct {
	all   []stampSlot
	lock  sync.Mutex
	taken []region // in order
}

type region struct{ base, count int }

// take returns the first gap that is large enough, cleared.
func (a *arena) take(count int) (region, error) {
	a.lock.Lock()
	defer a.lock.Unlock()
	gap, position := region{0, count}, 0
	for _, other := range a.taken {
		if other.base >= gap.base+count {
			break
		}
		gap.base, position = other.base+other.count, position+1
	}
	if count < 1 || count > len(a.all)-gap.base {
		return region{}, errors.New("more exchanges are being stamped at once than there is room for")
	}
	a.taken = slices.Insert(a.taken, position, gap)
	clear(a.slots(gap))
	return gap, nil
}

func (a *arena) slots(r region) []stampSlot { return a.all[r.base:][:r.count] }

func (a *arena) free(r region) {
	a.lock.Lock()
	defer a.lock.Unlock()
	a.taken = slices.DeleteFunc(a.taken, func(other region) bool { return other == r })
}
