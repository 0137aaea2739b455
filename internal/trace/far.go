package trace

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/control/spawn"
	"github.com/rawlat/rawlat/internal/host"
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

	cmd    *exec.Cmd
	input  io.Closer
	output *bufio.Reader
	stderr bytes.Buffer
}

// StartFar traces the filter's port on [USER@]HOST, or without one the new connections between that host and this.
func StartFar(destination, program string, filter Filter, interrupted <-chan struct{}) (*Far, error) {
	args := []string{"trace", "--" + FarFlag, fmt.Sprint("--port=", filter.Port), fmt.Sprint("--explain=", filter.Explain)}
	if filter.Port == 0 {
		peers, err := ownAddresses()
		if err != nil {
			return nil, err
		}
		args[2] = "--" + PeerFlag + "=" + strings.Join(peers, ",")
	}
	// Ctrl-C goes to the whole process group, and ssh must outlive it to bring the events home.
	const deaf = `trap '' INT TERM HUP QUIT; exec ssh "$@"`
	f := &Far{cmd: exec.Command("sh", "-c", deaf, "ssh", "-T", "--", destination, spawn.RemoteCommand(program, args...))}
	f.cmd.Stderr, f.cmd.WaitDelay = &f.stderr, time.Second
	f.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	input, err := f.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := f.cmd.StdoutPipe()
	if err == nil {
		err = f.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	f.input, f.output = input, bufio.NewReaderSize(output, 1<<16)
	begun := make(chan struct{})
	defer close(begun)
	go func() {
		select {
		case <-interrupted: // a stalled login has no events to bring home
			_, _ = f.cmd.Process.Kill(), output.Close()
		case <-begun:
		}
	}()
	for { // a remote shell's start-up files may print first
		line, err := f.output.ReadSlice('\n')
		if identity, found := bytes.CutPrefix(line, []byte(announcement)); found && json.Unmarshal(identity, &f.Host) == nil {
			return f, nil
		}
		if errors.Is(err, os.ErrClosed) {
			_ = f.cmd.Wait()
			return nil, fmt.Errorf("interrupted before the trace on %s began", destination)
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, fmt.Errorf("starting a trace on %s through ssh: %w; it takes root there, "+
				"and a rawlat with trace in the PATH or where --remote-path says", destination, f.explain(err))
		}
	}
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
func (f *Far) Stop() { _ = f.input.Close() }

// Collect stops the far end and passes on its events, as those of a file's second host.
func (f *Far) Collect(write func(record.Entry) error) error {
	f.Stop()
	patience := time.AfterFunc(silence, func() { _ = f.cmd.Process.Kill() })
	defer patience.Stop()
	file, err := record.NewReader(f.output)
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
	return fmt.Errorf("the trace on %s did not arrive whole: %w", f.Host.Name, f.explain(err))
}

// Close ends ssh, and with it the far end.
func (f *Far) Close() {
	f.Stop()
	defer time.AfterFunc(2*time.Second, func() { _ = f.cmd.Process.Kill() }).Stop()
	_ = f.cmd.Wait()
}

// explain ends ssh, and prefers what it said to an error.
func (f *Far) explain(err error) error {
	f.Close()
	if said := strings.TrimSpace(f.stderr.String()); said != "" {
		return fmt.Errorf("%.500q", said)
	}
	return err
}
