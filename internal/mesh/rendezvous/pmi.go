package rendezvous

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host/launcher"
)

// pmi is a client of the PMI-1 wire protocol (Flux RFC 13), which MPICH's
// mpiexec and srun --mpi=pmi2 both serve on the socket that PMI_FD names.
type pmi struct {
	conn  net.Conn
	lines *bufio.Reader
}

// openPMI returns nil unless this rank's own launcher offers PMI.
func openPMI(self launcher.Rank) *pmi {
	fd, err := strconv.Atoi(os.Getenv("PMI_FD"))
	speaks := self.Launcher == launcher.MPICH || self.Launcher == launcher.Slurm
	if err != nil || !speaks || os.Getenv("PMI_RANK") != strconv.Itoa(self.Rank) {
		return nil
	}
	// A wrapper may have closed it, and then the number is free for one of this process's own files.
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 || fd < 3 {
		return nil
	}
	file := os.NewFile(uintptr(fd), "PMI_FD")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil
	}
	return &pmi{conn, bufio.NewReader(conn)}
}

// call returns the fields of the answer. It skips other answers, such as a late one to a barrier.
func (p *pmi) call(answer, format string, args ...any) (map[string]string, error) {
	if _, err := fmt.Fprintf(p.conn, format+"\n", args...); err != nil {
		return nil, err
	}
	for {
		line, err := p.lines.ReadSlice('\n')
		if err != nil {
			return nil, err
		}
		fields := map[string]string{}
		for field := range strings.FieldsSeq(string(line)) {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		if rc := fields["rc"]; rc != "" && rc != "0" {
			return nil, fmt.Errorf("the launcher refused with %.40s", fields["cmd"])
		} else if fields["cmd"] == answer {
			return fields, nil
		}
	}
}

// broadcast returns rank 0's value; the other ranks pass "". It waits for every
// rank, for as long as ctx lasts: PMI has no way to go on without one.
func (p *pmi) broadcast(ctx context.Context, value string) (_ string, err error) {
	defer p.conn.Close()
	givenUp := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = p.conn.SetDeadline(time.Now())
		close(givenUp)
	})
	// Always finalize: a launcher treats a rank that leaves without that as crashed.
	defer func() {
		if !stop() {
			<-givenUp
		}
		_ = p.conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = p.call("finalize_ack", "cmd=finalize")
	}()
	if _, err := p.call("response_to_init", "cmd=init pmi_version=1 pmi_subversion=1"); err != nil {
		return "", err
	}
	store, err := p.call("my_kvsname", "cmd=get_my_kvsname")
	if err == nil && value != "" {
		_, err = p.call("put_result", "cmd=put kvsname=%s key=rawlat value=%s", store["kvsname"], value)
	}
	if err == nil {
		_, err = p.call("barrier_out", "cmd=barrier_in")
	}
	if err != nil || value != "" {
		return value, err
	}
	got, err := p.call("get_result", "cmd=get kvsname=%s key=rawlat", store["kvsname"])
	return got["value"], err
}

// pmiBroadcast is a broadcast under way.
type pmiBroadcast struct {
	done   chan struct{}
	value  string // empty if it failed
	cancel func()
}

// startBroadcast runs a broadcast in the background until end is called. It does not give up
// sooner, because a launcher may abort the job when a rank leaves its barrier.
func startBroadcast(self launcher.Rank, value string) *pmiBroadcast {
	ctx, cancel := context.WithCancel(context.Background())
	b := &pmiBroadcast{done: make(chan struct{}), cancel: cancel}
	p := openPMI(self)
	if p == nil {
		close(b.done)
		return b
	}
	go func() {
		defer close(b.done)
		if got, err := p.broadcast(ctx, value); err == nil {
			b.value = got
		}
	}()
	return b
}

// await returns the value, or "" if it has not come in time.
func (b *pmiBroadcast) await(ctx context.Context, limit time.Duration) string {
	select {
	case <-b.done:
	case <-time.After(limit):
	case <-ctx.Done():
	}
	select {
	case <-b.done:
		return b.value
	default:
		return ""
	}
}

func (b *pmiBroadcast) end() {
	b.cancel()
	<-b.done
}
