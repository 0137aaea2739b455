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
	"os"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The far end of "trace --ssh" announces itself on its standard output, and traces until
// its input ends. Only then does it send its events, which would disturb the path that they describe.

// The flags that make "rawlat trace" a far end, and that give it Filter.Peers.
const (
	FarFlag  = "far-end"
	PeerFlag = "peer-address"
)

const (
	announcement = "rawlat traces on "
	// silence is how long the far end may send nothing once it has been asked for its events.
	silence = time.Minute
)

// ServeFar is the far end.
func ServeFar(filter Filter, in io.Reader, out io.Writer) error {
	recorder, err := Attach(filter)
	if err != nil {
		return err
	}
	defer recorder.Stop() //nolint:errcheck // for the returns that have an error already
	spool, err := os.CreateTemp("", "rawlat-trace-")
	if err != nil {
		return err
	}
	defer spool.Close()
	_ = os.Remove(spool.Name())
	file, err := record.NewWriter(spool, record.Header{Kind: record.KindTrace})
	if err != nil {
		return err
	}
	if err := recorder.Start(file.Write); err != nil {
		return err
	}
	identity, err := json.Marshal(host.Identify())
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\n%s%s\n", announcement, identity)
	_, _ = io.Copy(io.Discard, in)
	recorder.AwaitClosing()
	failure := recorder.Stop()
	if failure == nil {
		failure = file.Write(record.Entry{Trailer: &record.Trailer{Ended: time.Now()}})
	}
	if _, err = spool.Seek(0, io.SeekStart); err == nil {
		_, err = io.Copy(out, spool)
	}
	return cmp.Or(failure, err)
}

// Far is a trace that runs on another host.
type Far struct {
	Host record.Host
	end  *process.Far
}

// StartFar traces the filter's port on another host, or without one the new connections between that host and this.
func StartFar(ctx context.Context, remote process.Remote, filter Filter) (*Far, error) {
	args := []string{"trace", "--" + FarFlag, fmt.Sprint("--port=", filter.Port), fmt.Sprint("--explain=", filter.Explain)}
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
	f := &Far{end: end}
	if err := json.Unmarshal([]byte(identity), &f.Host); err != nil {
		return nil, errors.Join(fmt.Errorf("the far end's announcement cannot be read: %w", err), end.Stop())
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

// Collect stops the far end and passes on its events, as those of a file's second host.
func (f *Far) Collect(write func(record.Entry) error) error {
	f.Stop()
	patience := time.AfterFunc(silence, f.end.Kill)
	defer patience.Stop()
	file, err := record.NewReader(f.end.Output)
	for err == nil {
		var entry record.Entry
		if entry, err = file.Next(); err == nil && entry.Events != nil {
			patience.Reset(silence)
			entry.Events.Host = 1
			err = write(record.Entry{Events: entry.Events})
		}
	}
	if errors.Is(err, io.EOF) && !file.Partial() {
		f.Close()
		return nil
	}
	return fmt.Errorf("the trace on %s did not arrive whole: %w", f.Host.Name, cmp.Or(f.end.Stop(), err))
}

// Close ends ssh, and with it the far end.
func (f *Far) Close() { _ = f.end.Stop() }
