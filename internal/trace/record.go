package trace

import (
	"cmp"
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Options says what to run beside a trace, where else to trace, and for how long.
type Options struct {
	Command  []string
	Duration time.Duration  // 0 for no limit
	Far      process.Remote // with no Login if only this host is traced
	// A trace without a command calls Began when it has, and ends early with the context.
	Began func()
}

// Outcome is how a trace ended that had begun.
type Outcome struct {
	Exit    process.Exit // of the command
	Failure error        // why the file is not whole
	// SawConnection is false if this host's trace is empty.
	SawConnection bool
}

// Record traces what the header's Trace names, and writes the file. With a
// command it takes over this process's signals and children, so a process can call it once.
func Record(ctx context.Context, out io.Writer, header record.Header, o Options) (outcome Outcome, err error) {
	rank := header.Trace.Rank
	filter := Filter{
		Port: header.Trace.Port, Descendants: len(o.Command) > 0,
		Shared: rank != nil && rank.Local > 1, Explain: header.Plan.Explain,
	}
	recorder, err := Attach(filter)
	if err != nil {
		return outcome, err
	}
	defer recorder.Stop() //nolint:errcheck // for the returns that have an error already
	var far *Far
	if o.Far.Login != "" {
		if far, err = StartFar(ctx, o.Far, filter); err != nil {
			return outcome, err
		}
		defer far.Close()
		header.Hosts = append(header.Hosts, far.Host)
	}
	header.Started = time.Now()
	var sawConnection atomic.Bool
	file, err := record.NewWriter(out, header)
	if err == nil {
		err = recorder.Start(func(entry record.Entry) error {
			if entry.Events != nil && len(entry.Events.Opened) > 0 {
				sawConnection.Store(true)
			}
			return file.Write(entry)
		})
	}
	if err != nil {
		return outcome, err
	}
	stop := func() {
		if far != nil {
			far.Stop()
		}
		_ = recorder.Stop()
	}
	var timeUp <-chan time.Time
	if o.Duration > 0 {
		timeUp = time.After(o.Duration)
	}
	if len(o.Command) > 0 {
		if outcome.Exit, err = follow(o.Command, timeUp, stop); err != nil {
			return outcome, err
		}
		recorder.AwaitClosing()
	} else {
		o.Began()
		select {
		case <-timeUp:
		case <-ctx.Done():
		case <-recorder.Done:
		}
	}
	stop()
	outcome.Failure = recorder.Stop()
	outcome.SawConnection = sawConnection.Load()
	if outcome.Failure != nil {
		return outcome, nil // a write may have been cut short, so nothing can follow it
	}
	trailer := &record.Trailer{}
	if far != nil {
		if outcome.Failure = far.Collect(file.Write); outcome.Failure != nil {
			trailer.Stopped, trailer.Code = outcome.Failure.Error(), notice.Of(outcome.Failure)
		}
	}
	trailer.Ended = time.Now()
	outcome.Failure = cmp.Or(outcome.Failure, file.Write(record.Entry{Trailer: trailer}))
	return outcome, nil
}

// follow runs a command to its end, which may come after that of the trace.
func follow(command []string, timeUp <-chan time.Time, stop func()) (process.Exit, error) {
	job := process.NewChild()
	defer job.Close()
	if err := job.Start(command, process.NoCgroup); err != nil {
		return process.Exit{}, err
	}
	for {
		select {
		case <-timeUp:
			go stop()
		case signal := <-job.Signals:
			job.Forward(signal)
		case <-job.Changed:
			if exit, ended := job.Reap(); ended {
				return exit, nil
			}
		}
	}
}
