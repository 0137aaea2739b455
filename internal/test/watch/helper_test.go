package watchtest

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/testenv"
)

// With this as its first argument, the test binary is a program to watch or to talk to.
const helperWord = "be"

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == helperWord {
		helpers[os.Args[2]](os.Args[3:])
		return
	}
	testenv.Main(m)
}

var helpers = map[string]func(args []string){
	"sink": sink, "send": send, "noise": noise, "datagrams": datagrams, "signals": countSignals, "bounce": bounce,
	"hidden": func(args []string) { // as a setuid program is
		_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0)
		send(args)
	},
	"accept": func(args []string) { // ADDRESS: one connection
		must(io.Copy(io.Discard, must(must(net.Listen("tcp", args[0])).Accept())))
	},
}

func readyUntilEOF() {
	fmt.Println("ready")
	must(io.Copy(io.Discard, os.Stdin))
}

// sink ADDRESS... discards what TCP and UDP bring.
func sink(addresses []string) {
	for _, address := range addresses {
		listener, socket := must(net.Listen("tcp", address)), must(net.ListenPacket("udp", address))
		defer socket.Close()
		go func() {
			for {
				conn := must(listener.Accept())
				go func() {
					_, _ = io.Copy(io.Discard, conn)
					conn.Close()
				}()
			}
		}()
	}
	readyUntilEOF()
}

// dial waits for a server that is still starting.
func dial(address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	for tries := 0; err != nil && tries < 3000; tries++ {
		time.Sleep(10 * time.Millisecond)
		conn, err = net.Dial("tcp", address)
	}
	return must(conn, err)
}

// send ADDRESS CONNECTIONS BYTES LIFETIME sends so many bytes on each connection, one after the other.
func send(args []string) {
	payload := make([]byte, must(strconv.Atoi(args[2])))
	for range must(strconv.Atoi(args[1])) {
		conn := dial(args[0])
		time.Sleep(must(time.ParseDuration(args[3])))
		must(conn.Write(payload))
		conn.Close()
	}
}

// noise ADDRESS sends up to 250 MB/s, for two minutes at most.
func noise(args []string) {
	conn, payload := must(net.Dial("tcp", args[0])), make([]byte, 1<<18)
	go func() {
		for range 120_000 {
			must(conn.Write(payload))
			time.Sleep(time.Millisecond)
		}
	}()
	readyUntilEOF()
}

// datagrams ADDRESS COUNT sends 1,000 bytes each.
func datagrams(args []string) {
	conn := must(net.Dial("udp", args[0]))
	time.Sleep(100 * time.Millisecond)
	for range must(strconv.Atoi(args[1])) {
		must(conn.Write(make([]byte, 1000)))
	}
}

// countSignals prints each signal's number, until SIGTERM.
func countSignals([]string) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGTERM, syscall.Signal(40))
	fmt.Println(os.Getpid())
	for received := range signals {
		if fmt.Println(int(received.(syscall.Signal))); received == syscall.SIGTERM {
			os.Exit(7)
		}
	}
}
