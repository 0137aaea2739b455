package mpi

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/mpi/worker"
	"github.com/rawlat/rawlat/internal/notice"
)

// lifeline is a connection between the ranks that does not depend on MPI, which cannot
// say that a peer has died or stalled. It lasts from their meeting to the end of the job.
type lifeline struct {
	conn *control.Conn
	// interrupted ends, with the cause, when the other rank has been told to stop.
	interrupted context.Context
	silent      atomic.Bool // the other rank is still there, and says nothing
	finished    chan uint32 // word.Finished

	// ended is closed after the other rank's last word or its loss. The fields below it can then be read.
	ended   chan struct{}
	orderly bool
	loss    error
}

// word is a message on a lifeline. An empty one is a sign of life.
type word struct {
	Broken      string `json:",omitempty"` // why the sender's library can be used no more
	Interrupted string `json:",omitempty"`
	// Finished is rank 1's, when it has left a batch. It is that batch's first sequence number.
	Finished *uint32 `json:",omitempty"`
	// Last is rank 0's, after its report. With Orderly the sender is ready for MPI_Finalize, and rank 1 answers alike.
	Last    bool `json:",omitempty"`
	Orderly bool `json:",omitempty"`
}

const (
	beat        = 2 * time.Second
	longestWord = 64 << 10
)

// newLifeline calls breaks when the other rank, which has the given name, fails or is lost.
func newLifeline(conn *control.Conn, name string, breaks context.CancelCauseFunc) *lifeline {
	l := &lifeline{conn: conn, finished: make(chan uint32, 4), ended: make(chan struct{})}
	var interrupt context.CancelCauseFunc
	l.interrupted, interrupt = context.WithCancelCause(context.Background())
	var missed atomic.Int64 // beats, since a clock would also count the time that the job was suspended
	go l.keepUp(&missed)
	go func() {
		defer close(l.ended)
		for {
			heard, err := control.Receive[word](conn, longestWord)
			missed.Store(0)
			switch {
			case err != nil:
				l.loss = l.describeLoss(name)
				breaks(l.loss)
				return
			case heard.Last:
				l.orderly = heard.Orderly
				if !l.orderly {
					breaks(errors.New("rank 0 has given up"))
				}
				return
			case heard.Broken != "":
				breaks(notice.Errorf(notice.RankLost, "%s", heard.Broken))
			case heard.Finished != nil:
				select {
				case l.finished <- *heard.Finished:
				default: // nobody has waited for the last few
				}
			case heard.Interrupted != "":
				interrupt(errors.New(heard.Interrupted))
			}
		}
	}()
	return l
}

// keepUp gives signs of life, and hangs up on a rank that gives none.
func (l *lifeline) keepUp(missed *atomic.Int64) {
	for {
		select {
		case <-l.ended:
			return
		case <-time.After(beat):
		}
		if time.Duration(missed.Add(1))*beat >= worker.StallLimit {
			l.silent.Store(true)
			l.conn.Abort()
			return
		}
		l.say(word{})
	}
}

func (l *lifeline) describeLoss(name string) error {
	if l.silent.Load() {
		return notice.Errorf(notice.RankLost, "%s has not answered for %v: it is stopped, or the link is down", name,
			worker.StallLimit)
	}
	return notice.Errorf(notice.RankLost, "%s has died", name)
}

// say needs no error, since the listener meets the same one.
func (l *lifeline) say(w word) { _ = control.Send(l.conn, w) }

func (l *lifeline) sayLast(orderly bool) { l.say(word{Last: true, Orderly: orderly}) }
