package mpi

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/mpi/worker"
)

// outputDelay is for a launcher to pass on what a rank has printed. One that sees a rank end badly
// kills both, and drops the rest of their output.
const outputDelay = 500 * time.Millisecond

// Leave ends this rank's part in the job, within seconds whatever has become of the other.
func (r *Rank) Leave() {
	sound := r.Broken() == nil
	r.breaks(errors.New("the job is over"))
	if r.peer != nil && r.agreeToFinalize(sound) {
		r.finalize()
		return
	}
	time.Sleep(outputDelay)
	// Only Open MPI's takes a status of 1 for that. The others would wait for a stopped rank without end.
	if self, _ := launcher.Self(); self.Launcher != launcher.OpenMPI && r.peerMayBeStopped() {
		r.worker.Abort()
		if self.Launcher == launcher.MPICH && r.peer == nil {
			// MPICH 4.0 cannot abort from within MPI_Init, but its launcher ends a job whose rank dies of a signal.
			_ = unix.Kill(os.Getpid(), unix.SIGKILL)
		}
	}
	r.worker.Kill()
}

// agreeToFinalize reports whether both ranks are sound, and their libraries at rest.
func (r *Rank) agreeToFinalize(sound bool) bool {
	if !r.Probes() {
		if sound = sound && r.peer.orderly && r.worker.Rest() == nil; sound {
			r.peer.sayLast(true)
		}
		return sound
	}
	sound = sound && r.worker.Rest() == nil
	r.peer.sayLast(sound)
	if !sound {
		return false
	}
	<-r.peer.ended
	return r.peer.orderly
}

func (r *Rank) finalize() {
	if err := r.worker.Finalize(); err != nil {
		r.warn(fmt.Sprintf("%s: %v; no figure depends on it, but the launcher may report a failure", r.name, err))
		time.Sleep(outputDelay)
		r.worker.Kill()
	}
}

func (r *Rank) peerMayBeStopped() bool {
	if r.peer == nil {
		return errors.Is(r.Broken(), worker.ErrStalled)
	}
	return r.peer.silent.Load()
}
