package trace

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/privilege"
)

// priority keeps a thread out of the traced program's way. While it yields, it runs only on a CPU that has nothing
// else to do. Another thread makes it hurry when that is not enough.
type priority struct {
	lock     sync.Mutex
	thread   int
	usual    *unix.SchedAttr // nil while there is no thread, and if it could not get its priority back
	yielding bool
}

// adopt takes the calling thread, which must be locked, and stay so until it ends.
func (p *priority) adopt() {
	p.lock.Lock()
	defer p.lock.Unlock()
	if usual, err := unix.SchedGetAttr(0, 0); err == nil && privilege.Holds(unix.CAP_SYS_NICE) {
		p.thread, p.usual = unix.Gettid(), usual
	}
}

// release must come before the thread ends, after which its id may be another's.
func (p *priority) release() {
	p.hurry()
	p.lock.Lock()
	defer p.lock.Unlock()
	p.usual = nil
}

func (p *priority) yield() {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.usual != nil && !p.yielding {
		p.yielding = unix.SchedSetAttr(p.thread, &unix.SchedAttr{Policy: unix.SCHED_IDLE, Nice: p.usual.Nice}, 0) == nil
	}
}

func (p *priority) hurry() {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.usual != nil && p.yielding {
		p.yielding = unix.SchedSetAttr(p.thread, p.usual, 0) != nil
	}
}
