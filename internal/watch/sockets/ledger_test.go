package sockets

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/watch/procs"
)

func TestASocketThatConnectsLateIsStillTheJobs(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	defer server.Close()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(err)
	defer unix.Close(fd)
	var file unix.Stat_t
	must(unix.Fstat(fd, &file))

	l, began := Open(false), time.Now()
	pollAt := func(ms int) {
		l.Poll(procs.Open{Sockets: map[uint64]procs.Socket{file.Ino: {Kind: procs.TCP}}},
			began.Add(time.Duration(ms)*time.Millisecond))
	}
	for ms := range 20 {
		pollAt(ms)
	}
	must(unix.Connect(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: server.Addr().(*net.TCPAddr).Port}))
	if pollAt(30); !l.held[file.Ino].matched {
		t.Errorf("10 ms after it connected, it is not known to be the job's: %s", l.Incomplete)
	}
}
