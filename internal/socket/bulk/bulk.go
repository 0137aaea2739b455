// Package bulk sends TCP as fast as it will go beside a probe, from the prober
// to the reflector.
package bulk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// MaxStreams is the most streams of one load.
const MaxStreams = 64

const chunk = 256 << 10

// Sink discards one peer's streams.
type Sink struct {
	Port    uint16
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Listen opens a sink on the first free port of a range.
func Listen(local, peer netip.Addr, ports probe.Ports) (*Sink, error) {
	for port := int(ports.First); port <= int(ports.Last); port++ {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, uint16(port))))
		if errors.Is(err, unix.EADDRINUSE) {
			continue
		} else if err != nil {
			return nil, err
		}
		ctx, stop := context.WithCancel(context.Background())
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		s := &Sink{Port: listener.Addr().(*net.TCPAddr).AddrPort().Port(), stop: stop}
		s.workers.Go(func() { s.accept(ctx, listener, peer) })
		return s, nil
	}
	return nil, fmt.Errorf("ports %d-%d are all in use: widen the range with 'serve --ports'", ports.First, ports.Last)
}

func (s *Sink) accept(ctx context.Context, listener *net.TCPListener, peer netip.Addr) {
	// Twice the limit, as one load's streams may still be closing when the next one's come.
	open := make(chan struct{}, 2*MaxStreams)
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		if conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap() != peer || len(open) == cap(open) {
			_ = conn.Close()
			continue
		}
		open <- struct{}{}
		s.workers.Go(func() {
			defer func() { <-open }()
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			// The wrappers keep io.CopyBuffer from choosing a small buffer of its own.
			_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{conn}, make([]byte, chunk))
		})
	}
}

// Close ends the sink and its streams.
func (s *Sink) Close() {
	s.stop()
	s.workers.Wait()
}

// Load is a set of running streams.
type Load struct {
	streams   []*stream
	stop      context.CancelFunc
	senders   sync.WaitGroup
	restarted atomic.Bool
	since     time.Time // of the last call of Rate
	before    uint64    // the bytes acknowledged by then
}

// stream is one sender, whose connection is replaced if it fails.
type stream struct {
	lock    sync.Mutex
	conn    *net.TCPConn
	earlier uint64 // bytes acknowledged on its earlier connections
}

// Start returns once the streams are sending. They go on until Stop, whatever becomes of ctx.
func Start(ctx context.Context, local netip.Addr, sink netip.AddrPort, streams int) (*Load, error) {
	dial := func(ctx context.Context) (*net.TCPConn, error) {
		dialer := net.Dialer{Timeout: 5 * time.Second}
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(local, 0), sink)
		if err == nil {
			_ = conn.SetLinger(0) // what is still unsent must not load the next series
		}
		return conn, err
	}
	sending, stop := context.WithCancel(context.Background())
	l := &Load{stop: stop}
	for range streams {
		conn, err := dial(ctx)
		if err != nil {
			l.Stop()
			return nil, fmt.Errorf("starting the load: %w: let TCP port %d through any firewall", err, sink.Port())
		}
		l.streams = append(l.streams, &stream{conn: conn})
	}
	zeros := make([]byte, chunk)
	for _, s := range l.streams {
		l.senders.Go(func() {
			for s.send(sending, zeros); sending.Err() == nil; s.send(sending, zeros) {
				l.restarted.Store(true)
				if conn, err := dial(sending); err == nil {
					s.replace(conn)
				}
			}
		})
	}
	return l, nil
}

// send writes until the connection fails or ctx ends. It takes a moment at least, so that retrying is no busy loop.
func (s *stream) send(ctx context.Context, data []byte) {
	conn, soonest := s.conn, time.After(100*time.Millisecond)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for err := error(nil); err == nil; {
		_, err = conn.Write(data)
	}
	select {
	case <-soonest:
	case <-ctx.Done():
	}
}

func (s *stream) replace(conn *net.TCPConn) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.earlier += infoOf(s.conn).Bytes_acked
	_ = s.conn.Close()
	s.conn = conn
}

// info describes the stream's connection, with the bytes of its earlier ones.
func (s *stream) info() unix.TCPInfo {
	s.lock.Lock()
	defer s.lock.Unlock()
	info := infoOf(s.conn)
	info.Bytes_acked += s.earlier
	return info
}

// RampUp waits until every stream is past slow start and has found its pace, or ctx ends, and reports which.
func (l *Load) RampUp(ctx context.Context) bool {
	const step, unlimited = 20 * time.Millisecond, 1<<31 - 1
	windows := make([]uint32, len(l.streams))
	for unsettled := time.Now(); ctx.Err() == nil; time.Sleep(step) {
		calm := 5 * step
		for i, s := range l.streams {
			info := s.info()
			// A stream that its buffers limit never leaves slow start, but its window stops growing.
			starting := info.Snd_ssthresh >= unlimited && info.Snd_cwnd > windows[i]
			if starting {
				unsettled = time.Now()
			}
			// The losses that end slow start take some round trips to repair.
			windows[i], calm = max(windows[i], info.Snd_cwnd), max(calm, 5*time.Duration(info.Rtt)*time.Microsecond)
		}
		if time.Since(unsettled) > calm {
			return true
		}
	}
	return false
}

// Rate returns the rate at which the peer has acknowledged the streams' payload since the last call.
func (l *Load) Rate() record.BitRate {
	if l == nil {
		return 0
	}
	var bytes uint64
	for _, s := range l.streams {
		bytes += s.info().Bytes_acked
	}
	rate := record.BitRate(8 * float64(max(bytes, l.before)-l.before) / time.Since(l.since).Seconds())
	l.since, l.before = time.Now(), bytes
	return rate
}

// Restarted reports whether a stream of a load, which may be nil, has lost its connection since the last call.
func (l *Load) Restarted() bool { return l != nil && l.restarted.Swap(false) }

// Stop ends the streams.
func (l *Load) Stop() {
	l.stop()
	l.senders.Wait()
	for _, s := range l.streams {
		_ = s.conn.Close()
	}
}

func infoOf(conn *net.TCPConn) (info unix.TCPInfo) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if read, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				info = *read
			}
		})
	}
	return info
}
