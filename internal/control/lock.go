package control

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// QueueLimit is how long a second client waits for the first to finish.
const QueueLimit = 3 * time.Second

// Lock lets a server work for one client at a time. The zero Lock is free.
type Lock struct {
	once  sync.Once
	taken chan struct{} // full while somebody holds the lock
	owner atomic.Value  // a string that describes the latest to take it
}

// Acquire waits at most QueueLimit for the lock. If that is not enough, its error names the owner.
func (l *Lock) Acquire(ctx context.Context, owner string) (release func(), err error) {
	l.once.Do(func() { l.taken = make(chan struct{}, 1) })
	select {
	case l.taken <- struct{}{}:
		l.owner.Store(fmt.Sprintf("%s since %s", owner, time.Now().Format("15:04:05 MST")))
		return func() { <-l.taken }, nil
	case <-time.After(QueueLimit):
		return nil, fmt.Errorf("it is busy with %s: try again when that run has ended", l.owner.Load())
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
