package acceptance

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/trace/turns"
)

// TestKernelTraces also runs in the guests, whose kernels need other hooks. Each way of sending and reading has
// messages of its own size, and so a series of its own.
func TestKernelTraces(t *testing.T) {
	testenv.Program(t, "curl")
	n, dir := rig.New(t, netlab.Direct, false), rig.OpenDir(t)
	const port, requests, fileSize = 7080, 30, 30_000
	rig.Must(t, os.WriteFile(filepath.Join(dir, "file"), make([]byte, fileSize), 0o644))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(`daemon off; master_process off; pid nginx.pid;
		error_log stderr notice; events {} http { access_log off; sendfile on; server { listen 7080; root .; }
		client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t; }`), 0o644))
	server := rig.Start(t, n.Reflector, rig.Rawlat(t, "trace --port", fmt.Sprint(port))).Await("Tracing")
	client := rig.Start(t, n.Prober, rig.Rawlat(t, "trace --port", fmt.Sprint(port))).Await("Tracing")

	ways := map[int]func(*stream) error{100: (*stream).splice}
	if testenv.InGuest() { // the host's kernel may have no TLS
		ways[1000] = (*stream).encrypt
	}
	for size, prepare := range ways {
		ends := connect(t, n, port)
		rig.Must(t, cmp.Or(prepare(ends[0]), prepare(ends[1])))
		for i := range 2 * requests {
			rig.Must(t, ends[i%2].pass(ends[1-i%2], size))
		}
		rig.Must(t, cmp.Or(unix.Close(ends[0].fd), unix.Close(ends[1].fd)))
	}
	// nginx sends a file with sendfile, which on the oldest kernel takes a way of its own.
	rig.Start(t, n.Reflector, rig.Command(t, "nginx -e stderr -c nginx.conf -p", dir)).Await("getrlimit")
	n.Shell(n.Prober,
		fmt.Sprintf("curl -sSf --noproxy * -o /dev/null http://%s:%d/file?[1-%d]", n.ReflectorAddress, port, requests))

	client.Send(syscall.SIGINT)
	client.Expect(0)
	server.Send(syscall.SIGINT)
	trace, err := turns.Open(client.File(), server.Expect(0).File())
	rig.Must(t, err)
	result, err := trace.Summarize()
	rig.Must(t, err)
	if len(result.Series) != 1+len(ways) {
		t.Fatalf("%d series; %s", len(result.Series), strings.Join(append(result.Warnings, result.Notes...), "\n"))
	}
	for _, s := range result.Series {
		// A slow guest's TCP may send something again, and the wait for that is one more segment.
		if s.Sent != requests || *s.JoinedShare != 1 || len(s.Segments) != 10+min(s.Retransmitted, 1) || s.StampedShare != 1 ||
			!s.Instrument.Known() {
			t.Errorf("%d turns of %d bytes, %v joined, %d segments; %q", s.Sent, s.Size, *s.JoinedShare,
				len(s.Segments), result.Warnings)
		}
	}
}

// stream is one end of a TCP connection.
type stream struct {
	fd   int
	pipe []int // that it reads through, if it splices
}

// connect returns a client on the prober and its server on the reflector.
func connect(t *testing.T, n *rig.Net, port int) (ends [2]*stream) {
	socket := func(host *netlab.Host) (fd int) {
		rig.Must(t, host.Do(func() (err error) {
			fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			return err
		}))
		return fd
	}
	client, listener := socket(n.Prober), socket(n.Reflector)
	defer unix.Close(listener)
	address := &unix.SockaddrInet4{Addr: n.ReflectorAddress.As4(), Port: port}
	rig.Must(t,
		cmp.Or(unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(listener, address),
			unix.Listen(listener, 1), unix.Connect(client, address)))
	server, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	rig.Must(t, err)
	return [2]*stream{{fd: client}, {fd: server}}
}

func (s *stream) splice() error {
	s.pipe = make([]int, 2)
	return unix.Pipe2(s.pipe, unix.O_CLOEXEC)
}

// encrypt turns kernel TLS on. Both ends use a key of zeros, and so need no handshake.
func (s *stream) encrypt() error {
	const transmit, receive = 1, 2
	key := "\x04\x03\x33\x00" + strings.Repeat("\x00", 36) // struct tls12_crypto_info_aes_gcm_128, for TLS 1.3
	return cmp.Or(unix.SetsockoptString(s.fd, unix.IPPROTO_TCP, unix.TCP_ULP, "tls"),
		unix.SetsockoptString(s.fd, unix.SOL_TLS, transmit, key), unix.SetsockoptString(s.fd, unix.SOL_TLS, receive,
			key))
}

// pass sends a message of one segment, and has the other end read it.
func (s *stream) pass(to *stream, size int) error {
	message, from := make([]byte, size), to.fd
	_, err := unix.Write(s.fd, message)
	if err == nil && to.pipe != nil {
		_, err = unix.Splice(to.fd, nil, to.pipe[1], nil, size, 0)
		from = to.pipe[0]
	}
	if err == nil {
		_, err = unix.Read(from, message)
	}
	return err
}
