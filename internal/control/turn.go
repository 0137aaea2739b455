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

// Turn lets a server work for one client at a time. The zero Turn is free.
type Turn struct {
	once  sync.Once
	taken chan struct{} // full while somebody has the turn
	owner atomic.Value  // a string that describes the latest to take it
}

// Take waits at most QueueLimit for the turn. If that is not enough, its error names the owner.
func (t *Turn) Take(ctx context.Context, owner string) (release func(), err error) {
	t.once.Do(func() { t.taken = make(chan struct{}, 1) })
	select {
	case t.taken <- struct{}{}:
		t.owner.Store(fmt.Sprintf("%s since %s", owner, time.Now().Format("15:04:05 MST")))
		return func() { <-t.taken }, nil
	case <-time.After(QueueLimit):
		return nil, fmt.Errorf("it is busy with %s: try again when that run has ended", t.owner.Load())
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
