// Package worker keeps a rank's MPI library in a child process, and makes the timed exchanges there.
//
// A library starts threads that may spin, replaces signal handlers, hooks the allocator, ends its
// process when it dislikes the launcher, and has no way to give up on a message. In a child, none of
// that reaches rawlat: the child is stopped while the other layers are measured, its failure can be
// named and outlived, and every socket and queue pair that it holds is the library's.
package worker

import (
	"encoding/json"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Identity is the library that a worker has loaded, and its place in the job as that library sees it.
type Identity struct {
	record.Library
	Rank, Size int
}

// request is a message to the worker, with one field set.
type request struct {
	Swap     json.RawMessage `json:",omitempty"` // trade this for the other rank's
	Prepare  *order          // set a batch up
	Begin    bool            // start its loop
	Rest     bool            // call the library no more while idle
	Finalize bool

	// These two take effect while the worker is busy, and get no reply.
	Halt  bool // end the batch after the exchange that is under way
	Abort bool
}

// order is a batch.
type order struct {
	probe.Schedule
	Token  probe.Token
	Stamps record.Source
	Pause  time.Duration
	CPUs   []int // that the loop may run on
}

// reply is a message from the worker. Two come unasked: when it has loaded the library, and when it has joined the job.
type reply struct {
	Error    string
	Identity Identity
	Swapped  json.RawMessage `json:",omitempty"`
	// These two answer Begin.
	Columns   record.Columns `json:",omitempty"`
	Scheduled *record.Scheduled
	Usage     *record.Usage
	// Progress is no answer. It says, once a second, that the loop has made more exchanges.
	Progress bool
}
