package trace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The far end of "trace --ssh" announces itself on its standard output, and traces until its input ends. It sends
// each stretch as it is made, so whichever end is killed, the file has what came before. That is some ten bytes a turn.

// The flags that make "rawlat trace" a far end, and that give it Filter.Peers.
const (
	FarFlag  = "far-end"
	PeerFlag = "peer-address"
)

const (
	announcement = "rawlat traces on "
	// silence is how long the far end may send nothing once it has been told to stop.
	silence = 20 * time.Second
)

// greeting follows the announcement.
type greeting struct {
	record.Host
	Format int `json:"format"`
}

// ServeFar is the far end.
func ServeFar(filter Filter, in io.Reader, out io.Writer) error {
	recorder, err := Attach(filter)
	if err != nil {
		return err
	}
	defer recorder.Stop() //nolint:errcheck // for the returns that have an error already
	identity, err := json.Marshal(greeting{host.Identify(), record.TraceFormat})
	if err != nil {
		return err
	}
	// The near end starts its command at the announcement, so the hooks must run by then.
	var file *record.Writer
	var announcing sync.Mutex
	announcing.Lock()
	err = recorder.Start(func(entry record.Entry) error {
		announcing.Lock()
		defer announcing.Unlock()
		return file.Write(entry)
	})
	if err == nil {
		fmt.Fprintf(out, "\n%s%s\n", announcement, identity)
		file, err = record.NewWriter(out, record.Header{Kind: record.KindTrace})
	}
	announcing.Unlock()
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, in)
	recorder.AwaitClosing()
	if err := recorder.Stop(); err != nil {
		return err
	}
	return file.Write(record.Entry{Trailer: &record.Trailer{Ended: time.Now()}})
}

// Far is a trace that runs on another host.
type Far struct {
	Host record.Host
	end  *process.Far

	received chan error
	progress atomic.Int64 // the stretches that have come
}

// StartFar traces the filter's port on another host, or without one the new connections between that host and this.
func StartFar(ctx context.Context, remote process.Remote, filter Filter) (*Far, error) {
	args := []string{"trace", "--" + FarFlag, fmt.Sprint("--port=", filter.Port),
		fmt.Sprint("--explain=", filter.Explain)}
	if filter.Port == 0 {
		peers, err := ownAddresses()
		if err != nil {
			return nil, err
		}
		args[2] = "--" + PeerFlag + "=" + strings.Join(peers, ",")
	}
	end, err := remote.Rawlat(args...)
	if err != nil {
		return nil, err
	}
	identity, err := end.Await(ctx, announcement)
	if err != nil {
		return nil, err
	}
	f := &Far{end: end, received: make(chan error, 1)}
	var said greeting
	if err := json.Unmarshal([]byte(identity), &said); err != nil {
		return nil, errors.Join(fmt.Errorf("the far end's announcement cannot be read: %w", err), end.Stop())
	}
	f.Host = said.Host
	if said.Format != record.TraceFormat {
		f.Close()
		return nil, fmt.Errorf("%s has rawlat %s, whose traces differ from those of %s here: install the same on both",
			remote.Login, said.Version, version.String())
	}
	return f, nil
}

func ownAddresses() (all []string, err error) {
	addresses, err := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && !prefix.Addr().IsLoopback() {
			all = append(all, prefix.Addr().String())
		}
	}
	if all == nil {
		return nil, cmp.Or(err, errors.New("this host has no address by which the far end could know it: add --port"))
	}
	return all, nil
}

// Stop tells the far end to stop tracing.
func (f *Far) Stop() { _ = f.end.Input.Close() }

// Receive starts to pass on the far end's events, as those of a file's second host.
func (f *Far) Receive(write func(record.Entry) error) {
	go func() { f.received <- f.receive(write) }()
}

func (f *Far) receive(write func(record.Entry) error) error {
	file, err := record.NewReader(f.end.Output)
	for err == nil {
		var entry record.Entry
		if entry, err = file.Next(); err == nil && entry.Events != nil {
			f.progress.Add(1)
			entry.Events.Host = 1
			err = write(record.Entry{Events: entry.Events})
		}
	}
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case file.Partial():
		return io.ErrUnexpectedEOF
	}
	return nil
}

// Finish stops the far end, and waits for the rest of its events.
func (f *Far) Finish() error {
	f.Stop()
	for {
		before := f.progress.Load()
		select {
		case err := <-f.received:
			if cause := f.end.Stop(); err != nil {
				return fmt.Errorf("the trace on %s ended early: %w", f.Host.Name, cmp.Or(cause, err))
			}
			return nil
		case <-time.After(silence):
			if f.progress.Load() == before {
				f.end.Kill()
			}
		}
	}
}

// Close ends ssh, and with it the far end.
func (f *Far) Close() { _ = f.end.Stop() }
