package rendezvous

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/mesh"
	"github.com/rawlat/rawlat/internal/mesh/hostlist"
	"github.com/rawlat/rawlat/rawlat"
)

// Roll is rank 0's list of the ranks that have called. They serve until it is dismissed.
type Roll struct {
	Job
	lock     sync.Mutex
	present  map[int]caller
	closed   bool
	arrived  chan struct{}
	cleanUps []func()
}

type caller struct {
	arrival
	from, to netip.Addr
}

// Call invites the other ranks, and returns the job's members once all have
// called or none has for a deadline. Whatever it returns, Dismiss must follow,
// on the same goroutine: both use the folder that the user named.
func (r *Roll) Call(ctx context.Context, key rawlat.Key) ([]mesh.Member, error) {
	r.present, r.arrived = map[int]caller{}, make(chan struct{}, r.Self.Size)
	invited, err := r.listen(ctx, key)
	if err != nil {
		return nil, err
	}
	pmi := startExchange(r.Self, invited.String())
	r.cleanUps = append(r.cleanUps, pmi.end)
	quiet := time.NewTimer(r.Deadline)
	hint := "did it start?"
	if pmi.await(ctx, r.pmiGrace()) == "" {
		box, err := r.post(ctx, invited)
		// Where PMI is only slow, a folder that cannot be used is no reason to stop.
		if err != nil && pmi.await(ctx, r.Deadline) == "" {
			return nil, err
		} else if err != nil {
			quiet.Reset(r.Deadline)
		}
		hint = fmt.Sprintf("did it start, and does it see %s?", box.folder)
	}
	for waiting := r.Self.Size - 1; waiting > 0; waiting-- {
		select {
		case <-r.arrived:
			quiet.Reset(r.Deadline)
		case <-quiet.C:
			waiting = 0
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return r.members(invited.addresses[0].Addr(), fmt.Errorf("it did not report within %v: %s", r.Deadline, hint)), nil
}

func (r *Roll) listen(ctx context.Context, key rawlat.Key) (invitation, error) {
	identity, err := control.NewIdentity(key)
	if err != nil {
		return invitation{}, err
	}
	listener, err := Listen()
	if err != nil {
		return invitation{}, err
	}
	accepting, stop := context.WithCancel(context.Background())
	var done sync.WaitGroup
	door := &turnstile{listener, make(chan struct{}, handshakesAtOnce)}
	done.Go(func() {
		_ = identity.Accept(accepting, door, func(conn *control.Conn) {
			door.passed()
			r.admit(conn)
		})
	})
	r.cleanUps = append(r.cleanUps, stop, done.Wait)
	return r.invite(ctx, key, listener.Addr().(*net.TCPAddr).AddrPort().Port())
}

// Listen takes rawlat's own port, or one of those just below it, so that one
// rule in a firewall will do. Past those it takes any.
func Listen() (net.Listener, error) {
	const tried = 100
	for port := rawlat.DefaultPort; port > rawlat.DefaultPort-tried; port-- {
		if listener, err := net.Listen("tcp", ":"+strconv.Itoa(port)); err == nil {
			return listener, nil
		}
	}
	return net.Listen("tcp", ":0")
}

func (r *Roll) post(ctx context.Context, invited invitation) (letterbox, error) {
	box, err := r.letterbox()
	if err != nil {
		return box, err
	}
	text, _ := box.read()
	if earlier, err := parseInvitation(text); err == nil && r.Self.Job == "" {
		ctx, cancel := context.WithTimeout(ctx, dialLimit)
		defer cancel()
		if conn, err := earlier.call(ctx); err == nil {
			_ = conn.Close()
			return box, fmt.Errorf("another job that is still running meets in %s: give each its own --rendezvous", box.folder)
		}
	}
	if err = box.post(invited.String()); err == nil {
		r.cleanUps = append(r.cleanUps, box.clear)
	}
	return box, err
}

// admit holds a rank's connection, whose end tells it to go.
func (r *Roll) admit(conn *control.Conn) {
	_ = conn.SetReadDeadline(time.Now().Add(r.Deadline + control.HandshakeLimit))
	a, err := control.Receive[arrival](conn, maxMessage)
	if err != nil {
		return
	}
	var answer reply
	r.lock.Lock()
	switch earlier, again := r.present[a.Rank]; {
	case a.Size != r.Self.Size || a.Rank < 1 || a.Rank >= a.Size:
		answer.Refusal = fmt.Sprintf("rank 0's job has %d ranks", r.Self.Size)
	case again && earlier.arrival == a && earlier.from == conn.Remote(): // it has not had the answer to its first call
	case again:
		answer.Refusal = "another process has this rank: give each job its own --rendezvous"
	case r.closed:
		answer.Refusal = "the mesh has begun without it: raise --deadline"
	default:
		r.present[a.Rank] = caller{a, conn.Remote(), conn.Local()}
		r.arrived <- struct{}{}
	}
	r.lock.Unlock()
	if control.Send(conn, answer) == nil {
		_ = conn.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, conn)
	}
}

// members gives the ranks on this host the address at which those on others reached it.
func (r *Roll) members(own netip.Addr, absence error) []mesh.Member {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.closed = true
	name, _ := os.Hostname()
	r.present[0] = caller{arrival: arrival{Name: name, Port: r.Port}}
	for rank := r.Self.Size - 1; rank > 0; rank-- {
		if c := r.present[rank]; c.from != c.to {
			own = c.to
		}
	}
	members, expected := make([]mesh.Member, r.Self.Size), r.expectedNames()
	for rank := range members {
		c, present := r.present[rank]
		if c.from == c.to {
			c.from = own
		}
		switch {
		case present:
			members[rank] = mesh.Member{Name: c.Name, Address: netip.AddrPortFrom(c.from, c.Port).String()}
		case expected != nil:
			members[rank] = mesh.Member{Name: expected[rank].Name, Absent: absence}
		default:
			members[rank] = mesh.Member{Name: "rank " + strconv.Itoa(rank), Absent: absence}
		}
	}
	return members
}

// expectedNames returns each rank's host where that is certain: under srun with one rank a node.
func (r *Roll) expectedNames() []hostlist.Host {
	hosts, _ := hostlist.Parse(os.Getenv("SLURM_STEP_NODELIST"))
	if r.Self.Launcher != launcher.Slurm || len(hosts) != r.Self.Size || os.Getenv("SLURM_DISTRIBUTION") == "arbitrary" {
		return nil
	}
	return hosts
}

// Dismiss lets the other ranks go, and removes the invitation.
func (r *Roll) Dismiss() {
	for _, cleanUp := range r.cleanUps {
		cleanUp()
	}
	r.cleanUps = nil
}
