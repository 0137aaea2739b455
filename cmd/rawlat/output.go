package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// outputFlags says where a result file goes.
type outputFlags struct {
	path  string
	force bool
	label string
}

func (f *outputFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.path, "output", "o", "", "write the result to this `FILE` (default: named after the time)")
	cmd.Flags().BoolVar(&f.force, "force", false, "overwrite the result file if it exists")
	cmd.Flags().StringVar(&f.label, "label", "", "`TEXT` that names this run in reports")
}

// name returns the path asked for, or a new one that starts with prefix.
func (f *outputFlags) name(prefix, extension string) string {
	if f.path != "" {
		return f.path
	}
	stem := prefix + time.Now().Format("-20060102-150405")
	for name, n := stem+extension, 2; ; n++ {
		if _, err := os.Lstat(name); err != nil {
			return name
		}
		name = fmt.Sprintf("%s-%d%s", stem, n, extension)
	}
}

// resultFile is a file that is claimed before measuring, so that a bad path
// costs no time, but whose old content goes only when there is new.
type resultFile struct {
	*os.File
	flag             string
	created, written bool
}

func (f *outputFlags) create(path string) (*resultFile, error) { return f.claim(path, "-o") }

// claim opens a file for measured data, which the given flag has named.
func (f *outputFlags) claim(path, flag string) (*resultFile, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	created := err == nil
	if errors.Is(err, fs.ErrExist) {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a plain file, which a result must be: choose another with %s", path, flag)
		}
		if !f.force {
			return nil, fmt.Errorf("%s exists: choose another name with %s, or overwrite it with --force", path, flag)
		}
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write the result (%w): choose another place with %s", err, flag)
	}
	return &resultFile{File: file, flag: flag, created: created}, nil
}

func (r *resultFile) Write(data []byte) (int, error) {
	if !r.written {
		if err := r.Truncate(0); err != nil {
			return 0, err
		}
	}
	n, err := r.File.Write(data)
	if err != nil {
		return n, fmt.Errorf("%w: free some space, or write elsewhere with %s", err, r.flag)
	}
	r.written = true
	return n, nil
}

// Close removes a new file that got no result.
func (r *resultFile) Close() error {
	if r.created && !r.written {
		_ = os.Remove(r.Name())
	}
	return r.File.Close()
}

var errInterrupted = errors.New("interrupted")

// interruptible returns a context that ends on Ctrl-C, a hang-up or a
// scheduler's SIGTERM, so that a command can clean up and keep what it has.
func interruptible(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		select {
		case <-signals:
			cancel(errInterrupted)
			// A later Ctrl-C ends a long report. The lab passes one on at once, which is not a second.
			time.AfterFunc(time.Second, func() { signal.Reset(os.Interrupt) })
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		cancel(nil)
	}
}
