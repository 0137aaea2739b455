// Package mpi makes rawlat a rank of an MPI job, and gives it the layer mpi.
//
// The two ranks meet through MPI, find out in a trial which link the library takes, and then
// hold an ordinary session over that link: rank 0 is its prober, and rank 1 its reflector.
package mpi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/mpi/worker"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/watch"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Options is what the user has asked of a rank.
type Options struct {
	Library string      // the path of libmpi; empty for the launcher's own
	Expect  []string    // the links that should carry the messages
	Size    record.Size // of the messages whose link the other layers are to take
	// Oversubscribe lets two ranks spin on one core.
	Oversubscribe bool
	// Warn shows what goes wrong after the report.
	Warn func(text string)
}

// Rank is this process as a member of the job.
type Rank struct {
	Meeting

	index  int
	name   string // as an error calls it
	worker *worker.Worker
	meter  *watch.Meter
	warn   func(text string)
	peer   *lifeline // nil until the ranks have met

	// broken ends, with the cause, when either rank's library can be used no more.
	broken context.Context
	breaks context.CancelCauseFunc
}

// ErrLeftToProber is the error of a rank that has nothing to do or to say, because rank 0 says what is wrong.
var ErrLeftToProber = errors.New("rank 0 reports the error")

// CheckLaunch refuses what the launcher's variables show cannot work, before any library is loaded.
func CheckLaunch(o Options) error {
	self, launched := launcher.Self()
	switch {
	case launched && self.Size != 2 && self.Rank > 0:
		return ErrLeftToProber
	case launched && self.Size != 2:
		return wrongSize(self.Size)
	// A launcher that is unknown here may still be one that the library knows.
	case !launched && o.Library == "" && os.Getenv("PMIX_RANK") == "":
		return errors.New("--mpi makes rawlat a rank of an MPI job, so a launcher must start it: " +
			"mpirun -np 2 -H node1,node2 rawlat run --mpi")
	}
	return nil
}

func wrongSize(size int) error {
	return fmt.Errorf("--mpi takes two ranks, and this job has %d: start it with mpirun -np 2 or srun -n 2", size)
}

// Join loads the library and meets the other rank. If it returns a Rank, even a broken one, Leave must follow.
func Join(ctx context.Context, o Options) (*Rank, error) {
	r := &Rank{meter: watch.NewMeter(), warn: o.Warn, name: "the rank on " + host.Identify().Name}
	r.broken, r.breaks = context.WithCancelCause(context.Background())
	var err error
	if r.worker, err = worker.Start(o.Library); err != nil {
		return nil, err
	}
	identity, err := r.initialize(ctx)
	if err == nil {
		r.index, r.name = identity.Rank, fmt.Sprintf("rank %d on %s", identity.Rank, host.Identify().Name)
		err = r.meet(ctx, identity.Library, o)
	}
	if _, agreed := errors.AsType[refusal](err); agreed {
		// With no lifeline to say that the other rank rests too, it is given time.
		_ = r.worker.Rest()
		time.Sleep(200 * time.Millisecond)
		r.finalize()
		if r.index > 0 {
			err = ErrLeftToProber
		}
		return nil, err
	} else if err != nil {
		r.breaks(fmt.Errorf("%s: %w", r.name, err))
		return r, r.Broken()
	}
	r.worker.Pause()
	go func() {
		<-r.worker.Ended
		r.fail(r.worker.Exit())
	}()
	return r, nil
}

// refusal is an error that every rank comes to alike, so that they can leave the job in good order.
type refusal struct{ error }

func (r *Rank) initialize(ctx context.Context) (worker.Identity, error) {
	library, err := r.worker.Loaded(ctx)
	if err != nil {
		return worker.Identity{}, err
	}
	self, launched := launcher.Self()
	fix := "name the library that belongs to the launcher with --mpi-library"
	if self.Launcher == launcher.Slurm {
		fix = "give srun --mpi=pmix for Open MPI or --mpi=pmi2 for MPICH, or name another library with --mpi-library"
	}
	identity, err := r.worker.Joined(ctx)
	switch {
	case ctx.Err() != nil:
		return identity, context.Cause(ctx)
	case errors.Is(err, worker.ErrStalled):
		return identity, fmt.Errorf("%w, with %s: see that the other rank runs the same command and can be reached, "+
			"or %s", err, library.Path, fix)
	case err != nil:
		return identity, fmt.Errorf("%s (%s) could not join the job: %w; if it is the wrong one, %s", library.Version,
			library.Path, err, fix)
	case identity.Size == 1 && (!launched || self.Size > 1):
		r.finalize()
		return identity, fmt.Errorf("%s (%s) believes that this rank is alone, so it is not the launcher's library: %s",
			library.Version, library.Path, fix)
	case identity.Size != 2:
		r.index = identity.Rank
		return identity, refusal{wrongSize(identity.Size)}
	}
	return identity, nil
}

// Probes reports whether this is rank 0, which measures and reports. The other must call Reflect.
func (r *Rank) Probes() bool { return r.index == 0 }

// fail marks the job as broken by this rank's library, and tells the other rank.
func (r *Rank) fail(cause error) {
	if r.broken.Err() == nil {
		cause = notice.Errorf(notice.RankLost, "%s: %w", r.name, cause)
		r.breaks(cause)
		r.peer.say(word{Broken: cause.Error()})
	}
}

// Broken returns why MPI can be used no more, or nil.
func (r *Rank) Broken() error { return context.Cause(r.broken) }

// AwaitBroken is Broken for a run that has failed, whose context ctx is. When the other rank dies, the run's own
// connection may close a moment before the lifeline, so it waits for that.
func (r *Rank) AwaitBroken(ctx context.Context) error {
	select {
	case <-r.broken.Done():
	case <-ctx.Done():
	case <-time.After(500 * time.Millisecond):
	}
	return r.Broken()
}

// Bind returns a context for the prober's run, which also ends when the job breaks or the other rank is interrupted.
func (r *Rank) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-r.broken.Done():
			cancel(r.Broken())
		case <-r.peer.interrupted.Done():
			cancel(context.Cause(r.peer.interrupted))
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Reflect runs a server until rank 0 has made its report, or is lost. To end sooner, even
// when interrupted, would have the launcher kill rank 0. So it is rank 0 that reports any error but its own loss.
func (r *Rank) Reflect(ctx context.Context, serve func(context.Context) error) error {
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	served := make(chan struct{})
	go func() {
		defer close(served)
		if err := serve(serving); err != nil {
			r.fail(err)
		}
	}()
	defer context.AfterFunc(ctx, func() { r.peer.say(word{Interrupted: r.name + " was interrupted"}) })()
	<-r.peer.ended
	stop()
	<-served
	return r.peer.loss
}
