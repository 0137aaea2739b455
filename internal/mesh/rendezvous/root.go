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
	"github.com/rawlat/rawlat/internal/session/wire"
)

// Root is rank 0's side of the rendezvous. The ranks that have registered with it serve until it is closed.
type Root struct {
	Job
	lock     sync.Mutex
	present  map[int]caller
	closed   bool
	arrived  chan struct{}
	cleanUps []func()
}

// caller is a rank that has registered, and the two ends of its connection.
type caller struct {
	registration
	from, to netip.Addr
}

// Gather invites the other ranks, and returns the job's members once all have
// called or none has for a deadline. Whatever it returns, Close must follow,
// on the same goroutine: both use the folder that the user named.
func (r *Root) Gather(ctx context.Context, key control.Key) ([]mesh.Member, error) {
	r.present, r.arrived = map[int]caller{}, make(chan struct{}, r.Self.Size)
	invited, err := r.listen(ctx, key)
	if err != nil {
		return nil, err
	}
	pmi := startBroadcast(r.Self, invited.String())
	r.cleanUps = append(r.cleanUps, pmi.end)
	quiet := time.NewTimer(r.Deadline)
	hint := "did it start?"
	if pmi.await(ctx, r.pmiGrace()) == "" {
		file, err := r.post(ctx, invited)
		// Where PMI is only slow, a folder that cannot be used is no reason to stop.
		if err != nil && pmi.await(ctx, r.Deadline) == "" {
			return nil, err
		} else if err != nil {
			quiet.Reset(r.Deadline)
		}
		hint = fmt.Sprintf("did it start, and does it see %s?", file.folder)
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

func (r *Root) listen(ctx context.Context, key control.Key) (invitation, error) {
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
	limiter := &acceptLimiter{listener, make(chan struct{}, handshakesAtOnce)}
	done.Go(func() {
		_ = identity.Accept(accepting, limiter, func(conn *control.Conn) {
			limiter.handshakeDone()
			r.register(conn)
		})
	})
	r.cleanUps = append(r.cleanUps, stop, done.Wait)
	return r.invite(ctx, key, listener.Addr().(*net.TCPAddr).AddrPort().Port())
}

// Listen takes rawlat's own port, or one of those just below it, so that one
// rule in a firewall will do. Past those it takes any.
func Listen() (net.Listener, error) {
	const tried = 100
	for port := wire.DefaultPort; port > wire.DefaultPort-tried; port-- {
		if listener, err := net.Listen("tcp", ":"+strconv.Itoa(port)); err == nil {
			return listener, nil
		}
	}
	return net.Listen("tcp", ":0")
}

// post writes the invitation to the shared folder. Jobs without a name share one file,
// so it first checks that the sender of an earlier invitation is gone.
func (r *Root) post(ctx context.Context, invited invitation) (invitationFile, error) {
	file, err := r.invitationFile()
	if err != nil {
		return file, err
	}
	text, _ := file.read()
	if earlier, err := parseInvitation(text); err == nil && r.Self.Job == "" {
		ctx, cancel := context.WithTimeout(ctx, dialLimit)
		defer cancel()
		if conn, err := earlier.call(ctx); err == nil {
			_ = conn.Close()
			return file, fmt.Errorf("another job that is still running meets in %s: give each its own --rendezvous", file.folder)
		}
	}
	if err = file.post(invited.String()); err == nil {
		r.cleanUps = append(r.cleanUps, file.clear)
	}
	return file, err
}

// register enters a rank, and keeps its connection open. The rank stops serving when that is closed.
func (r *Root) register(conn *control.Conn) {
	_ = conn.SetReadDeadline(time.Now().Add(r.Deadline + control.HandshakeLimit))
	a, err := control.Receive[registration](conn, maxMessage)
	if err != nil {
		return
	}
	var answer reply
	r.lock.Lock()
	switch earlier, again := r.present[a.Rank]; {
	case a.Size != r.Self.Size || a.Rank < 1 || a.Rank >= a.Size:
		answer.Refusal = fmt.Sprintf("rank 0's job has %d ranks", r.Self.Size)
	case again && earlier.registration == a && earlier.from == conn.Remote(): // a retry: it missed our answer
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

// members ends registration and lists all ranks. Those on this host may have called
// over loopback, so they get the address at which ranks on other hosts reached it.
func (r *Root) members(own netip.Addr, absence error) []mesh.Member {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.closed = true
	name, _ := os.Hostname()
	r.present[0] = caller{registration: registration{Name: name, Port: r.Port}}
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
func (r *Root) expectedNames() []hostlist.Host {
	hosts, _ := hostlist.Parse(os.Getenv("SLURM_STEP_NODELIST"))
	if r.Self.Launcher != launcher.Slurm || len(hosts) != r.Self.Size || os.Getenv("SLURM_DISTRIBUTION") == "arbitrary" {
		return nil
	}
	return hosts
}

// Close ends the other ranks' serving, and removes the invitation.
func (r *Root) Close() {
	for _, cleanUp := range r.cleanUps {
		cleanUp()
	}
	r.cleanUps = nil
}
