package trace

import (
	"cmp"
	"context"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/rawlat/probe"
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
	clock, err := bpf.NewClock()
	if err != nil {
		return outcome, err
	}
	header.Started, header.Trace.Tracer = time.Now(), ownName()
	file := &sharedFile{}
	if file.writer, err = record.NewWriter(out, header); err != nil {
		return outcome, err
	}
	if err := recorder.Start(file.write); err != nil {
		return outcome, err
	}
	if far != nil {
		far.Receive(file.write)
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
		var ran record.Period
		if outcome.Exit, ran, err = follow(o.Command, timeUp, stop); err != nil {
			return outcome, err
		}
		recorder.AwaitClosing()
		ran.From, ran.To = ran.From-clock.Offset, ran.To-clock.Offset
		_ = file.write(record.Entry{Events: &record.Events{Command: &ran}}) // the trailer's write says if this failed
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
	if far != nil {
		outcome.Failure = cmp.Or(outcome.Failure, far.Finish())
	}
	trailer := &record.Trailer{Ended: time.Now()}
	if outcome.Failure != nil {
		trailer.Stopped, trailer.Code = outcome.Failure.Error(), notice.Of(outcome.Failure)
	}
	outcome.Failure = cmp.Or(file.write(record.Entry{Trailer: trailer}), outcome.Failure)
	outcome.SawConnection = file.sawConnection
	return outcome, nil
}

// sharedFile is a result file that both hosts' events go to.
type sharedFile struct {
	lock          sync.Mutex
	writer        *record.Writer
	err           error // a write may have been cut short, so nothing can follow one that failed
	sawConnection bool  // of this host
}

func (f *sharedFile) write(entry record.Entry) error {
	f.lock.Lock()
	defer f.lock.Unlock()
	if stretch := entry.Events; stretch != nil && stretch.Host == 0 && len(stretch.Opened) > 0 {
		f.sawConnection = true
	}
	if f.err == nil {
		f.err = f.writer.Write(entry)
	}
	return f.err
}

// ownName returns what the scheduler calls this process.
func ownName() string {
	name, _ := os.ReadFile("/proc/self/comm")
	return strings.TrimSpace(string(name))
}

// follow runs a command to its end, which may come after that of the trace. It returns when the command ran.
func follow(command []string, timeUp <-chan time.Time, stop func()) (process.Exit, record.Period, error) {
	job := process.NewChild()
	defer job.Close()
	if err := job.Start(command, process.NoCgroup); err != nil {
		return process.Exit{}, record.Period{}, err
	}
	for {
		select {
		case <-timeUp:
			go stop()
		case signal := <-job.Signals:
			job.Forward(signal)
		case <-job.Changed:
			if exit, ended := job.Reap(); ended {
				now := probe.Now()
				return exit, record.Period{From: now - record.Stamp(time.Since(job.Began)), To: now}, nil
			}
		}
	}
}
