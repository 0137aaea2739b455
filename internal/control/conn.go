package control

import (
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Conn is a connection on which both ends have proved the key.
type Conn struct {
	*tls.Conn
	// PassedOver is the dialled name's preferred address, if that did not answer and another did.
	PassedOver netip.Addr

	sending sync.Mutex
}

// Local returns this end's address.
func (c *Conn) Local() netip.Addr { return addressOf(c.LocalAddr()) }

// Remote returns the other end's address.
func (c *Conn) Remote() netip.Addr { return addressOf(c.RemoteAddr()) }

// Close skips TLS's close_notify, which could block on a peer that is gone.
func (c *Conn) Close() error { return c.NetConn().Close() }

func addressOf(address net.Addr) netip.Addr {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// ErrMalformed marks a message that is too large or is not what was expected.
var ErrMalformed = errors.New("malformed control message")

const sendLimit = 15 * time.Second

// Send writes one message: its length in four bytes, then JSON. Goroutines may send at the same time.
func Send[T any](c *Conn, message T) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if err := c.SetWriteDeadline(time.Now().Add(sendLimit)); err != nil {
		return err
	}
	_, err = c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// Receive reads one message of at most limit bytes.
func Receive[T any](in io.Reader, limit int) (message T, err error) {
	var length uint32
	if err := binary.Read(in, binary.BigEndian, &length); err != nil {
		return message, err
	}
	if int(length) > limit {
		return message, fmt.Errorf("%w: %d bytes, over the limit of %d", ErrMalformed, length, limit)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(in, body); err != nil {
		return message, err
	}
	if err := json.Unmarshal(body, &message); err != nil {
		return message, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return message, nil
}

// Abort closes the connection with a reset, which its peer takes for a fault rather than a goodbye.
func (c *Conn) Abort() {
	if tcp, ok := c.NetConn().(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}

// Pace holds what is sent to so many bytes a second, or lifts the limit if that is 0.
func (c *Conn) Pace(rate int) {
	if rate <= 0 || rate > math.MaxInt32 {
		rate = -1
	}
	if tcp, ok := c.NetConn().(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, rate) })
		}
	}
}
