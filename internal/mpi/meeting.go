package mpi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/mpi/carrier"
	"github.com/rawlat/rawlat/internal/mpi/worker"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Meeting is what the ranks have settled.
type Meeting struct {
	// Ranks is for the header of the result.
	Ranks []record.MPIRank
	// Key is that of the session. It is made for this job, and ends with it.
	Key control.Key
	// Server is where rank 0 finds rank 1's Listener, by the link that MPI takes if that has addresses.
	Server   netip.AddrPort
	Listener net.Listener
	// Device is this host's RDMA device that MPI takes, if it takes one.
	Device string
}

// introduction is a rank's first message.
type introduction struct {
	Host record.Host
	CPUs []int // that the launcher allows it
	// Rank 0's are those that count.
	Key           control.Key
	Size          record.Size
	Oversubscribe bool
}

// account is a rank's second message, after the trial.
type account struct {
	record.MPIRank
	Traffic carrier.Traffic // of the trial, which only rank 0 knows
	// Rank 1's are those that count.
	Addresses                []address
	ServerPort, LifelinePort uint16
}

// byRank puts this rank's value and the other's in the order of their ranks.
func byRank[T any](r *Rank, own, other T) [2]T {
	if r.Probes() {
		return [2]T{own, other}
	}
	return [2]T{other, own}
}

func (r *Rank) meet(ctx context.Context, library record.Library, o Options) error {
	own := introduction{
		Host: host.Identify(), CPUs: cpu.Allowed(),
		Key: control.NewKey(), Size: max(o.Size, probe.HeaderSize), Oversubscribe: o.Oversubscribe,
	}
	other, err := worker.Swap(ctx, r.worker, own)
	if err != nil {
		return fmt.Errorf("the first message between the ranks did not arrive: %w", err)
	}
	ranks := byRank(r, own, other)
	if err := checkRanks(ranks); err != nil {
		return err
	}
	r.Key = ranks[0].Key
	seen, traffic, err := r.try(ctx, ranks[0].Size)
	if err != nil {
		return err
	}
	seen.Expect = o.Expect
	self, _ := launcher.Self()
	mine := account{
		MPIRank: record.MPIRank{Library: library, Launcher: string(self.Launcher), Watch: seen}, Traffic: traffic,
	}
	var lifelines net.Listener
	if !r.Probes() {
		if lifelines, err = r.listen(&mine); err != nil {
			return err
		}
		defer lifelines.Close()
	}
	theirs, err := worker.Swap(ctx, r.worker, mine)
	if err != nil {
		return err
	}
	accounts := byRank(r, mine, theirs)
	r.Ranks = []record.MPIRank{accounts[0].MPIRank, accounts[1].MPIRank}
	evidence := [2]carrier.Rank{{Host: ranks[0].Host, MPIRank: r.Ranks[0]}, {Host: ranks[1].Host, MPIRank: r.Ranks[1]}}
	found := carrier.Find(evidence, accounts[0].Traffic)
	if carriers := found.Carriers[r.index]; len(carriers) > 0 && carriers[0].Layer == record.Verbs {
		r.Device = carriers[0].Via
	}

	var conn *control.Conn
	if r.Probes() {
		conn, err = r.call(ctx, waysTo(evidence, found, theirs.Addresses, ownAddresses()), theirs)
	} else {
		conn, err = answer(ctx, lifelines, r.Key)
	}
	if err == nil {
		r.peer = newLifeline(conn, fmt.Sprintf("rank %d on %s", 1-r.index, other.Host.Name), r.breaks)
	}
	return err
}

// checkRanks refuses ranks that cannot work together: two releases, or two ranks with one core between them.
func checkRanks(ranks [2]introduction) error {
	a, b := ranks[0], ranks[1]
	switch {
	case a.Host.Version != b.Host.Version:
		return refusal{fmt.Errorf("rank 0 runs rawlat %s and rank 1 %s: install the same release on %s and %s",
			a.Host.Version, b.Host.Version, a.Host.Name, b.Host.Name)}
	case a.Host.BootID == b.Host.BootID && len(a.CPUs) == 1 && slices.Equal(a.CPUs, b.CPUs) && !a.Oversubscribe:
		return refusal{fmt.Errorf("both ranks are bound to CPU %d of one machine, and MPI spins, so they would take "+
			"turns by the scheduler's tick and that would pass for latency: give each a core, as with "+
			"mpirun --bind-to none, or insist with --oversubscribe", a.CPUs[0])}
	}
	return nil
}

// try makes exchanges for a moment, and returns the evidence of where they went.
func (r *Rank) try(ctx context.Context, size record.Size) (seen record.Watch, made carrier.Traffic, err error) {
	exchange := func(first uint32, count int) {
		b := &probe.Batch{Role: record.Prober, Stamps: record.SourceNone, Ready: func() {}}
		b.Schedule = probe.Schedule{Size: size, First: first, Count: count}
		if !r.Probes() { // it answers however many come, and its limit runs from when it is stopped
			b.Role = record.Reflector
			b.Stop.Store(true)
		}
		err = r.worker.Run(ctx, 0, b)
	}
	// Libraries connect on the first messages, and not always by the link that they go on to use.
	opening := min(max(int(1<<20/size), 2), 64)
	began := time.Now()
	if exchange(0, opening); err != nil {
		return seen, made, err
	}
	const moment = 50 * time.Millisecond
	count := opening * int(max(moment/time.Since(began), 1))
	seen = r.meter.During(func() { exchange(uint32(opening)+1, count) })
	for i := range seen.Links { // the counters are those of other programs too, and have served
		seen.Links[i].Before, seen.Links[i].After = nil, nil
	}
	return seen, carrier.Traffic{Exchanges: int64(count), Size: size}, err
}

// listen opens rank 1's two ports, and returns that of the lifeline.
func (r *Rank) listen(own *account) (net.Listener, error) {
	lifelines, err := net.Listen("tcp", ":0")
	if err != nil {
		return nil, err
	}
	if r.Listener, err = net.Listen("tcp", ":0"); err != nil {
		return nil, errors.Join(err, lifelines.Close())
	}
	portOf := func(l net.Listener) uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }
	own.Addresses, own.ServerPort, own.LifelinePort = ownAddresses(), portOf(r.Listener), portOf(lifelines)
	return lifelines, nil
}

// call takes the first of rank 1's addresses at which the key is proved.
func (r *Rank) call(ctx context.Context, ways []netip.Addr, far account) (*control.Conn, error) {
	const limit = 3 * time.Second
	for _, way := range ways {
		conn, err := control.Dial(ctx, netip.AddrPortFrom(way, far.LifelinePort).String(), r.Key, limit)
		if err == nil {
			r.Server = netip.AddrPortFrom(way, far.ServerPort)
			return conn, nil
		} else if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	return nil, fmt.Errorf("MPI reaches rank 1, but TCP does not, at port %d of any of %v: the other layers need it, "+
		"so let TCP and UDP through between the two hosts", far.LifelinePort, ways)
}

// answer waits for rank 0 to call.
func answer(ctx context.Context, listener net.Listener, key control.Key) (*control.Conn, error) {
	identity, err := control.NewIdentity(key)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, worker.JoinLimit,
		fmt.Errorf("the wait for rank 0's call over TCP %w for %v", worker.ErrStalled, worker.JoinLimit))
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		raw, err := listener.Accept()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		} else if err != nil {
			return nil, err
		}
		if conn, err := identity.Server(ctx, raw); err == nil {
			return conn, nil
		}
	}
}
