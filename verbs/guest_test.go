//go:build !static

package verbs

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// rxe0 and rxe1 are those of scripts/rxe-pair. rxe2 faces a namespace that has no RDMA device.
const (
	rxe0, rxe1       = "10.9.0.1", "10.9.0.2"
	rxe2, plainHost  = "10.9.1.1", "10.9.1.2"
	rxe2v6, plainV6  = "fd09::1", "fd09::2"
	plainHostsScript = `
		ip netns add plain
		ip link add vc type veth peer name vd netns plain
		ip addr add 10.9.1.1/24 dev vc
		ip addr add fd09::1/64 dev vc nodad
		ip link set vc up
		ip -n plain addr add 10.9.1.2/24 dev vd
		ip -n plain addr add fd09::2/64 dev vd nodad
		ip -n plain link set vd up
		rdma link add rxe2 type rxe netdev vc`
)

// TestOnRXE holds every test that needs the kernel's Soft-RoCE, so that each kernel boots once.
func TestOnRXE(t *testing.T) {
	if !testenv.InGuest() {
		for _, program := range []string{"rdma", "ibv_rc_pingpong"} {
			testenv.Program(t, program)
		}
		kernels := testenv.Kernels[:1]
		if testenv.Exhaustive() {
			kernels = testenv.Kernels
		}
		testenv.RunOnKernels(t, "^"+t.Name()+"$", kernels...)
		return
	}
	t.Run("no device", func(t *testing.T) {
		spec, _ := specs(RCSend, "127.0.0.1", "127.0.0.1")
		_, err := New(Config{}).Open(spec)
		wantError(t, err, "no RDMA device")
	})
	testLabVM(t) // which makes rxe0 and rxe1
	shell(t, plainHostsScript)
	t.Run("operations", testOperations)
	t.Run("ibv_rc_pingpong", testStockServer)
	t.Run("roce-emu against rxe", testEmulatorAgainstDevice)
	t.Run("command", testCommand)
	t.Run("faults", testDeviceFaults)
}

// testLabVM runs the guest's half of scripts/lab-vm.
func testLabVM(t *testing.T) {
	lab := exec.Command(filepath.Join(testenv.Module(), "scripts", "lab-vm"), "--guest", "--count", "4", "--rounds",
		"1", "--wait", "block", "--stamps", "none")
	lab.Dir, lab.Env = t.TempDir(), append(os.Environ(), "RAWLAT="+testenv.Binary(t))
	out, err := lab.CombinedOutput()
	if said := string(out); err != nil || !strings.Contains(said, "emulated") ||
		!strings.Contains(said, "verbs rc-fetch-add 8") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func shell(t testing.TB, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// onPlainHost runs a function in the namespace without an RDMA device. Sockets that it opens stay there.
func onPlainHost(t testing.TB, function func()) {
	plain, err := netns.GetFromName("plain")
	must(t, err)
	defer plain.Close()
	defer enter(t, func() error { return netns.Set(plain) })()
	function()
}

func rxeFlow(t testing.TB, config Config, spec probe.Spec) *flow {
	return connect(t, open(t, New(config), spec), open(t, New(Config{}), mirror(spec)))
}

// testOperations relies on every batch checking its payload.
func testOperations(t *testing.T) {
	sizes := map[record.Operation][]record.Size{
		RCSend: {16, 237, 1025}, UDSend: {16, 237, 1024}, RCWrite: {8, 237, 1025}, RCRead: {8, 237, 1025}, RCFetchAdd: {8},
	}
	for _, operation := range AllOperations() {
		t.Run(string(operation), func(t *testing.T) {
			spec, _ := specs(operation, rxe0, rxe1)
			spec.MaxSize = 1025
			for _, spec.Wait = range []record.Wait{record.Spin, record.Block} {
				f := rxeFlow(t, Config{}, spec)
				for _, size := range sizes[operation] {
					f.exchange(t, size, 10)
				}
				if traits := f.prober.Traits(); setting(f.prober, "device") != "rxe0" || setting(f.reflector, "device") != "rxe1" ||
					traits.Bypass || !strings.Contains(traits.Caveat, "Soft-RoCE") {
					t.Errorf("traits: %+v", traits)
				}
				inline := map[record.Operation]string{RCSend: "236", UDSend: "188", RCWrite: "220", RCRead: "0", RCFetchAdd: "0"}
				if got := setting(f.prober, "inline bytes"); got != inline[operation] {
					t.Errorf("%s bytes go inline, where perftest has %s", got, inline[operation])
				}
				if spec.Wait == record.Block {
					checkSchedules(t, f, sizes[operation][0])
					f.exchange(t, sizes[operation][0], queueDepth+10) // every ring and queue goes round
				}
			}
			if operation != UDSend && operation != RCFetchAdd {
				spec.MaxSize = 4 << 20
				f := rxeFlow(t, Config{Inline: new(record.Size(0)), ServiceLevel: 2, TrafficClass: new(uint8(96))}, spec)
				f.exchange(t, 4<<20, 1)
				f.exchange(t, 64, 3)
			}
		})
	}
}

// stockServer starts ibv_rc_pingpong on rxe2 and connects an end to it. The
// server sends back the bytes that it got, so its replies are still marked as requests.
func stockServer(t *testing.T, device string, port, count int, own address, connect func(address []byte)) (wait func()) {
	var output bytes.Buffer
	server := exec.CommandContext(t.Context(), "ibv_rc_pingpong", "-d", device, "-g", "1", "-s", "64", "-e", "-n",
		strconv.Itoa(count), "-p", strconv.Itoa(port))
	server.Stdout, server.Stderr = &output, &output
	must(t, server.Start())
	conn := dial(t, fmt.Sprintf("127.0.0.1:%d", port))
	defer conn.Close()

	_, err := fmt.Fprintf(conn, "0000:%06x:%06x:%x\x00", own.QPN, own.PSN, own.GID.As16())
	must(t, err)
	message := make([]byte, 52)
	_, err = io.ReadFull(conn, message)
	must(t, err)
	_, err = io.WriteString(conn, "done\x00")
	must(t, err)
	peer := address{Type: ibv.RoCEv2, MTU: 1024}
	_, err = fmt.Sscanf(string(message[:18]), "%x:%x:%x", &peer.LID, &peer.QPN, &peer.PSN)
	gid, gidErr := hex.DecodeString(string(message[19:51]))
	must(t, errors.Join(err, gidErr))
	peer.GID = netip.AddrFrom16([16]byte(gid)).Unmap()
	connect(peer.encode())
	return func() {
		if err := server.Wait(); err != nil || !strings.Contains(output.String(), fmt.Sprintf("%d iters in", count)) {
			t.Errorf("ibv_rc_pingpong: %v\n%s", err, &output)
		}
	}
}

// dial waits for a server that is starting.
func dial(t testing.TB, address string) net.Conn {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			return conn
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func testStockServer(t *testing.T) {
	const count = 30
	against := func(t *testing.T, end probe.Endpoint, own address, device string, port int) {
		wait := stockServer(t, device, port, count, own, func(peer []byte) { must(t, end.Connect(t.Context(), peer)) })
		batch, _ := new(flow).batches(64, count)
		must(t, end.Run(batch))
		if times := roundTrips(batch.Columns); times[count-1] <= 0 {
			t.Errorf("round trips: %v", times)
		}
		wait()
	}
	t.Run("verbs", func(t *testing.T) {
		spec, _ := specs(RCSend, rxe0, rxe1)
		end := open(t, New(Config{}), spec).(kernelEndpoint)
		end.expects = probe.KindRequest
		against(t, end, end.own, "rxe1", 18515)
	})
	t.Run("roce-emu", func(t *testing.T) {
		var end *emulated
		spec, _ := specs("", plainHost, rxe2)
		onPlainHost(t, func() { end = openEmulated(t, spec) })
		end.expects = probe.KindRequest
		against(t, end, end.own, "rxe2", 18516)
	})
}

func testEmulatorAgainstDevice(t *testing.T) {
	for _, addresses := range [][2]string{{plainHost, rxe2}, {plainV6, rxe2v6}} {
		var end *emulated
		near, _ := specs("", addresses[0], addresses[1])
		near.Wait = record.Block
		onPlainHost(t, func() { end = openEmulated(t, near) })
		f := connect(t, end, open(t, NewEmulator(Config{}), mirror(near)))
		for _, size := range []record.Size{16, 61, 1024} {
			f.exchange(t, size, 10)
		}
		checkSchedules(t, f, 64)
		if device := setting(f.reflector, "device"); device != "rxe2" || end.connection.next > roce.Max24/2 {
			t.Errorf("%q answered, and the next PSN is %d", device, end.connection.next)
		}
	}
	spec, _ := specs("", rxe0, rxe1)
	_, err := NewEmulator(Config{}).Open(spec)
	wantError(t, err, "rxe0 takes the RoCE packets", "verbs")
}

func testDeviceFaults(t *testing.T) {
	t.Run("dead peer", func(t *testing.T) {
		for _, operation := range []record.Operation{RCSend, UDSend, RCWrite, RCRead} {
			spec, _ := specs(operation, rxe0, rxe1)
			spec.Wait = record.Block
			f := rxeFlow(t, Config{}, spec)
			f.exchange(t, 64, 2)
			must(t, f.reflector.Close())
			near, _ := f.batches(64, 1000)
			near.Timeout, near.Patience = 100*time.Millisecond, 300*time.Millisecond
			if operation == RCSend {
				near.Timeout, near.Patience = time.Minute, time.Minute // the device gives up first
			}
			start := time.Now()
			wantError(t, f.prober.Run(near), probe.ErrSilent.Error(), "rxe0 port 1")
			if took := time.Since(start); took > 30*time.Second {
				t.Errorf("%s gave up after %s", operation, took)
			}
		}
	})
	t.Run("memlock", func(t *testing.T) {
		var limit unix.Rlimit
		must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
		must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: limit.Max}))
		defer func() { must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)) }()
		runtime.LockOSThread() // for good, so that the thread ends with the test
		must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
		spec, _ := specs(RCSend, rxe0, rxe1)
		spec.MaxSize = 1 << 20
		_, err := New(Config{}).Open(spec)
		wantError(t, err, "memlock limit is 64 KiB", "ulimit -l")
		spec.MaxSize = 64
		open(t, New(Config{}), spec)
	})
	t.Run("port", func(t *testing.T) {
		spec, _ := specs(RCSend, rxe0, rxe1)
		layer := New(Config{Device: "rxe3"})
		shell(t, "ip link add ve type veth peer name vg; rdma link add rxe3 type rxe netdev ve")
		_, err := layer.Open(spec)
		wantError(t, err, "rxe3 port 1 is down")
		shell(t, "ip link set vg up; ip link set ve up; until rdma link show rxe3/1 | grep -q ACTIVE; do sleep 0.1; done")
		_, err = layer.Open(spec)
		wantError(t, err, "no RoCE v2 GID", "IP address")
	})
}
