package control

import (
	"container/list"
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// maxUnproved bounds the connections that have not proved the key. The oldest
// makes way for a new one, so idle connections cannot lock a client out.
const maxUnproved = 256

// Accept calls handle, on a goroutine of its own, for each connection that
// proves the key, and closes the connection afterwards. When ctx ends it closes
// the listener and every connection, and returns once the handlers have.
func (id *Identity) Accept(ctx context.Context, listener net.Listener, handle func(*Conn)) error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	var lock sync.Mutex
	var unproved list.List
	for {
		raw, err := listener.Accept()
		switch {
		case err == nil:
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default: // out of descriptors, most likely
			time.Sleep(50 * time.Millisecond)
			continue
		}
		lock.Lock()
		if unproved.Len() >= maxUnproved {
			_ = unproved.Remove(unproved.Front()).(net.Conn).Close()
		}
		element := unproved.PushBack(raw)
		lock.Unlock()

		handlers.Go(func() {
			defer raw.Close()
			defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
			conn, err := id.Server(ctx, raw)
			lock.Lock()
			unproved.Remove(element)
			lock.Unlock()
			if err == nil {
				handle(conn)
			}
		})
	}
}
