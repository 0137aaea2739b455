package verbs

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	cacheLine = 64
	maxSlots  = 128
	// ringBudget bounds a ring of several slots, so that large messages pin no more than they must.
	ringBudget = 512 << 10
)

// ring is a buffer cut into a power of two of slots, one for each message under way.
type ring struct {
	memory        *ibv.Memory
	slots, stride int
}

func newRing(device *ibv.Device, size record.Size, budget int, access ibv.Access) (ring, error) {
	r := ring{stride: (int(size) + cacheLine - 1) &^ (cacheLine - 1)}
	r.slots = 1 << (bits.Len(uint(min(max(budget/r.stride, 1), maxSlots))) - 1)
	var err error
	r.memory, err = device.Register(r.slots*r.stride, access)
	return r, explainLimit(err)
}

// offset returns where slot i starts. Slots are counted round and round.
func (r ring) offset(i int) int { return i & (r.slots - 1) * r.stride }

func (r ring) slot(i int) []byte { return r.memory.Bytes[r.offset(i):][:r.stride] }

// explainLimit adds the likely cause to a failure to pin memory.
func explainLimit(err error) error {
	var limit unix.Rlimit
	if !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) ||
		unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return err
	}
	return fmt.Errorf("%w: the memlock limit is %d KiB; raise it with 'ulimit -l unlimited' (memlock in "+
		"/etc/security/limits.conf), or use smaller sizes", err, limit.Cur>>10)
}

// workspace is an open device and the buffers of the flows that use it.
type workspace struct {
	place
	inbox  ring // where messages land; for one-sided operations, the window that is open to the peer
	outbox ring // only on a prober that sends: a reflector answers from its inbox
}

func (c Config) openWorkspace(spec probe.Spec) (*workspace, error) {
	place, err := c.choose(spec)
	if err != nil {
		return nil, err
	}
	w := &workspace{place: place}
	if err := place.nearby(func() error { return w.register(spec) }); err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

// hasWindow reports whether a flow's inbox is open to the peer.
func hasWindow(spec probe.Spec) bool {
	return spec.Operation == RCWrite || oneSided(spec.Operation) && spec.Role == record.Reflector
}

// register makes the buffers. Like perftest's they have relaxed ordering, without which large messages
// are slow on some CPUs. A window has not: a WRITE's last bytes must land last, as they are polled.
func (w *workspace) register(spec probe.Spec) (err error) {
	ordering := ibv.RelaxedOrdering
	if hasWindow(spec) {
		ordering = 0
	}
	size, budget, access := max(min(spec.MaxSize, maxMessage), probe.HeaderSize), ringBudget, ibv.LocalWrite|ordering
	switch {
	case spec.Operation == UDSend:
		// Nothing holds a datagram back until there is room, so it gets every slot.
		size = min(size, record.Size(w.port.MTU)) + datagramLead
		budget = maxSlots * int(size+cacheLine)
	case hasWindow(spec) && w.device.Atomics:
		access |= ibv.RemoteWrite | ibv.RemoteRead | ibv.RemoteAtomic
	case hasWindow(spec):
		access |= ibv.RemoteWrite | ibv.RemoteRead
	}
	fetches := oneSided(spec.Operation) && !hasWindow(spec)
	if w.inbox, err = newRing(w.device, size, budget, access); err == nil && spec.Role == record.Prober && !fetches {
		w.outbox, err = newRing(w.device, size, budget, ordering)
	}
	return err
}

func (w *workspace) close() error {
	return errors.Join(w.inbox.memory.Close(), w.outbox.memory.Close(), w.device.Close())
}

// windows shares a workspace among the one-sided flows of a session, which
// never run at once, so that the peer can reach just one buffer.
type windows struct {
	mutex sync.Mutex
	open  map[windowKey]*window
}

type windowKey struct {
	role    record.Role
	session probe.Token
	pair    int
	size    record.Size
	port    rail.End
}

type window struct {
	*workspace
	flows int
}

// acquire returns a flow's workspace, and the function that gives it back.
func (s *windows) acquire(config Config, spec probe.Spec) (*workspace, func() error, error) {
	if !hasWindow(spec) || spec.Session == 0 {
		w, err := config.openWorkspace(spec)
		return w, w.close, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	key := windowKey{spec.Role, spec.Session, spec.Pair, spec.MaxSize, spec.Port}
	shared := s.open[key]
	if shared == nil {
		w, err := config.openWorkspace(spec)
		if err != nil {
			return nil, nil, err
		}
		if s.open == nil {
			s.open = map[windowKey]*window{}
		}
		shared = &window{workspace: w}
		s.open[key] = shared
	}
	shared.flows++
	return shared.workspace, func() error {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		shared.flows--
		if shared.flows > 0 {
			return nil
		}
		delete(s.open, key)
		return shared.close()
	}, nil
}
