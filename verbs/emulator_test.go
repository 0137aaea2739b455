package verbs

import (
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// openEmulated opens an end whose PSN wraps after a few packets.
func openEmulated(t testing.TB, spec probe.Spec) *emulated {
	end := open(t, NewEmulator(Config{}), spec).(*emulated)
	end.own.PSN = roce.Max24 - 4
	return end
}

func emulatedFlow(t testing.TB, loopback string, wait record.Wait) *flow {
	near, _ := specs("", loopback, loopback)
	near.Wait = wait
	return connect(t, openEmulated(t, near), openEmulated(t, mirror(near)))
}

func TestEmulator(t *testing.T) {
	for _, wait := range []record.Wait{record.Spin, record.Block} {
		f := emulatedFlow(t, "127.0.0.1", wait)
		for _, size := range []record.Size{16, 17, 1023, 1024} {
			f.exchange(t, size, 20)
		}
		checkSchedules(t, f, 64)
		if traits := f.prober.Traits(); traits.MaxSize != 1024 || traits.Bypass ||
			!strings.Contains(traits.Caveat, "not RDMA latency") {
			t.Errorf("traits: %+v", traits)
		}
	}
}

func TestEmulatedFlowsShareThePort(t *testing.T) {
	var flows []*flow
	for range 4 {
		flows = append(flows, emulatedFlow(t, "127.0.0.1", record.Block))
	}
	var running sync.WaitGroup
	for _, f := range flows {
		running.Go(func() {
			near, far := f.batches(64, 200)
			if err := f.try(near, far); err != nil || slices.Min(roundTrips(near.Columns)) <= 0 {
				t.Errorf("a flow beside others failed: %v", err)
			}
		})
	}
	running.Wait()
}

// drop has an end's socket refuse the packets with one opcode and PSN, until the returned function is called.
func drop(t *testing.T, end probe.Endpoint, opcode roce.Opcode, psn roce.PSN) (lift func()) {
	const udpHeader = 8
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: udpHeader},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(opcode), Jf: 4},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: udpHeader + 8},
		{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: roce.Max24},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(psn), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 16},
	}
	socket := end.(*emulated).sockets.in
	must(t, unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}))
	return func() { _ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) }
}

func TestEmulatorResendsWhatIsLost(t *testing.T) {
	const outage = 3 * resendAfter
	for name, c := range map[string]struct {
		toReflector, open bool
		opcode            roce.Opcode
		exchange          int
	}{
		"request":              {true, false, roce.SendOnly, 5},
		"request of open loop": {true, true, roce.SendOnly, 3},
		"last reply":           {false, false, roce.SendOnly, 29},
		"reply of open loop":   {false, true, roce.SendOnly, 3},
		"ACK":                  {false, false, roce.Acknowledge, 5},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := emulatedFlow(t, "127.0.0.1", record.Block)
			near, far := f.batches(64, 30)
			if c.open {
				near.Due = make([]time.Duration, 30)
			}
			end := map[bool]probe.Endpoint{true: f.reflector, false: f.prober}[c.toReflector]
			timer := time.AfterFunc(outage, drop(t, end, c.opcode, roce.PSN(roce.Max24-4).Add(c.exchange)))
			defer timer.Stop()
			took := roundTrips(f.run(t, near, far))[c.exchange]
			resends := slices.Concat(near.Live.Resends(c.exchange, c.exchange+1), far.Live.Resends(c.exchange, c.exchange+1))
			if c.opcode == roce.SendOnly && (took < resendAfter || len(resends) == 0) {
				t.Errorf("the exchange took %s, with the resends %v", took, resends)
			}
		})
	}
}

func TestEmulatorWithASilentPeer(t *testing.T) {
	f := emulatedFlow(t, "127.0.0.1", record.Block)
	near, far := f.batches(64, 100)
	near.Timeout, near.Patience, far.Patience, far.Ready = time.Millisecond, 100*time.Millisecond, 100*time.Millisecond,
		func() {}
	wantError(t, f.reflector.Run(far), probe.ErrSilent.Error())
	wantError(t, f.prober.Run(near), probe.ErrSilent.Error(), "UDP port 4791")
}

func TestEmulatorFaults(t *testing.T) {
	near, far := specs("", "127.0.0.47", "127.0.0.1")
	holder, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(near.Local, roce.Port)))
	must(t, err)
	_, err = (NewEmulator(Config{})).Open(near)
	wantError(t, err, "4791 is taken", "rdma_rxe")
	must(t, holder.Close())

	elsewhere := openEmulated(t, far).own
	elsewhere.GID = netip.MustParseAddr("127.0.0.9")
	address, err := json.Marshal(elsewhere)
	must(t, err)
	wantError(t, openEmulated(t, near).Connect(t.Context(), address), "calls itself 127.0.0.9")
}

// FuzzEmulatorReceives sends any bytes to a connection, whose numbering must stay sound.
// Instrumented, the socket layers outgrow their nosplit stack, so fuzz with -gcflags=../internal/socket=-B.
func FuzzEmulatorReceives(f *testing.F) {
	flow := emulatedFlow(f, "127.0.0.1", record.Block)
	from, to := flow.prober.(*emulated).connection, flow.reflector.(*emulated).connection
	from.peerQPN, to.ownQPN = 17, 17
	must(f, from.frame([]byte("a message")))
	must(f, from.acknowledge())
	f.Add(slices.Clone(from.packet(from.next).Bytes()))
	f.Add(slices.Clone(from.ack.Bytes()))
	f.Fuzz(func(t *testing.T, packet []byte) {
		to.oldest, to.next, to.expected = roce.Max24-5, 2, from.next
		must(t, from.sockets.send(packet[:min(len(packet), 1400)]))
		message, _ := to.receive(true)
		if waiting, taken := to.unacknowledged(), to.expected.Since(from.next); waiting < 0 || waiting > 8 ||
			(taken == 1) != (message != nil) {
			t.Fatalf("%d packets await their ACK, and %d were taken for the message %x", waiting, taken, message)
		}
	})
}
