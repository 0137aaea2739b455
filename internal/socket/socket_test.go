package socket

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLoopsDoNotAllocateAndSequencesWrap(t *testing.T) {
	for _, layer := range []probe.Layer{UDP{}, TCP{}, Handshake{}} {
		prober, reflector := connected(t, layer, 7)
		// After its first batch, the handshake layer looks into who answers.
		stopPilot := reflecting(t, reflector, batchOf(record.Reflector, 1))
		must(t, run(prober, batchOf(record.Prober, 1)))
		stopPilot()
		batches := [2]*probe.Batch{batchOf(record.Prober, 1000), batchOf(record.Reflector, 1000)}
		batches[0].First, batches[1].First = 1<<32-500, 1<<32-500
		stop := reflecting(t, reflector, batches[1])
		var before, after runtime.MemStats
		batches[0].Ready = func() { runtime.ReadMemStats(&before) }
		must(t, run(prober, batches[0]))
		runtime.ReadMemStats(&after)
		stop()
		if allocations := after.Mallocs - before.Mallocs; allocations > 50 {
			t.Errorf("%s: %d allocations in 1,000 exchanges", layer.Name(), allocations)
		}
		if slices.Contains(batches[0].Columns.At(record.Prober, record.Reply, record.UserRecv), record.Missing) {
			t.Errorf("%s lost an exchange", layer.Name())
		}
	}
}

// run runs a batch and settles all its rows, as collecting them would.
func run(end probe.Endpoint, b *probe.Batch) error {
	err := end.Run(b)
	if b.Live.Settle != nil {
		b.Live.Settle(b.Columns, 0, &b.Notices)
	}
	return err
}

// connected opens both ends of a flow on loopback.
func connected(t *testing.T, layer probe.Layer, token probe.Token) (prober, reflector probe.Endpoint) {
	t.Helper()
	return connectedWith(t, layer, token, record.SourceSocket)
}

func connectedWith(t *testing.T, layer probe.Layer, token probe.Token, stamps record.Source) (prober, reflector probe.Endpoint) {
	t.Helper()
	loopback := netip.MustParseAddr("127.0.0.1")
	open := func(role record.Role) probe.Endpoint {
		end, err := layer.Open(probe.Spec{
			Role: role, Local: loopback, Peer: loopback, Path: record.Path{Interface: "lo", Loopback: true},
			Token: token, MaxSize: 64, Wait: record.Block, Stamps: stamps,
		})
		must(t, err)
		t.Cleanup(func() { _ = end.Close() })
		return end
	}
	prober, reflector = open(record.Prober), open(record.Reflector)
	must(t,
		errors.Join(prober.Connect(t.Context(), reflector.Address()), reflector.Connect(t.Context(), prober.Address())))
	return prober, reflector
}

func batchOf(role record.Role, count int) *probe.Batch {
	return &probe.Batch{Role: role, Stamps: record.SourceSocket, Timeout: time.Minute, Ready: func() {},
		Schedule: probe.Schedule{Size: 64, Count: count, Patience: time.Minute}}
}

// reflecting returns once the reflector is in its loop.
func reflecting(t *testing.T, reflector probe.Endpoint, b *probe.Batch) (stop func()) {
	ready, ended := make(chan struct{}), make(chan error)
	b.Ready = func() { close(ready) }
	go func() { ended <- run(reflector, b) }()
	<-ready
	return func() {
		b.Stop.Store(true)
		must(t, <-ended)
	}
}

func TestRequestsThatTheLastOvertookAreAnswered(t *testing.T) {
	prober, reflector := connected(t, UDP{}, 7)
	message := make([]byte, 64)
	for _, sequence := range []uint32{0, 3, 1, 2} {
		probe.PutHeader(message, 7, sequence, probe.KindRequest)
		_, err := unix.Write(prober.(*udpEndpoint).fd, message)
		must(t, err)
	}
	b := batchOf(record.Reflector, 4)
	must(t, run(reflector, b))
	if replied := b.Columns.At(record.Reflector, record.Reply, record.UserSend); slices.Contains(replied, record.Missing) {
		t.Errorf("the replies were sent at %v", replied)
	}
}

func TestTransmitStampsOutOfStepAreDropped(t *testing.T) {
	for _, spent := range []bool{false, true} {
		prober, reflector := connected(t, UDP{}, 7)
		stop := reflecting(t, reflector, batchOf(record.Reflector, 20))
		b := batchOf(record.Prober, 20)
		if spent { // an id that no exchange gets, as a failed send's on an older kernel
			b.Ready = func() { _, _ = unix.Write(prober.(*udpEndpoint).fd, []byte{0}) }
		}
		must(t, run(prober, b))
		stop()
		stamps := b.Columns.At(record.Prober, record.Request, record.DevOut)
		if spent != (slices.Max(stamps) == record.Missing) || spent != (len(b.Warnings) == 1) {
			t.Errorf("with an id spent = %v, dev_out is %v and the warnings are %q", spent, stamps, b.Warnings)
		}
	}
}

// atOnce is an open loop that sends every request without a gap.
func atOnce(count int) *probe.Batch {
	b := batchOf(record.Prober, count)
	b.Due = make([]time.Duration, count)
	return b
}

func TestWaitingStreamMessagesDoNotGetALaterOnesStamp(t *testing.T) {
	prober, reflector := connected(t, TCP{}, 7)
	b := batchOf(record.Reflector, 20)
	var written []record.Stamp
	b.Ready = func() {
		message := make([]byte, 64)
		for sequence := range uint32(b.Count) {
			probe.PutHeader(message, 7, sequence, probe.KindRequest)
			_, err := unix.Write(prober.(*tcpEndpoint).fd, message)
			must(t, err)
			time.Sleep(2 * time.Millisecond)
			written = append(written, probe.Now())
		}
	}
	must(t, run(reflector, b))
	for i, arrived := range b.Columns.At(record.Reflector, record.Request, record.DevIn) {
		if arrived > written[i] {
			t.Errorf("message %d is stamped %v after it had arrived", i, time.Duration(arrived-written[i]))
		}
	}
	// Whether the kernel joins them depends on when it acknowledges them.
	if dropped := slices.Contains(b.Columns.At(record.Reflector, record.Request, record.DevIn),
		record.Missing); dropped != (len(b.Notes) == 1) {
		t.Errorf("the notes are %q", b.Notes)
	}
}

func TestTransmitStampsOutlastAStalledReflector(t *testing.T) {
	prober, _ := connected(t, UDP{}, 7)
	end := prober.(*udpEndpoint)
	end.spec.Wait = record.Spin
	must(t, unix.SetsockoptInt(end.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 64<<10))
	b := atOnce(1000)
	b.Timeout = 0
	must(t, run(prober, b))
	if i := slices.Index(b.Columns.At(record.Prober, record.Request, record.DevOut), record.Missing); i >= 0 {
		t.Errorf("request %d has no dev_out", i)
	}
}

func TestOverflowIsNotBlamedOnTheNetwork(t *testing.T) {
	testenv.Root(t)
	host, err := netlab.NewHost()
	must(t, err)
	defer host.Close()
	for _, layer := range []probe.Layer{UDP{}, Eth{}} {
		var prober, reflector probe.Endpoint
		must(t, host.Do(func() error { prober, reflector = connected(t, layer, 7); return nil }))
		for _, count := range []int{10, 16_000} {
			far := batchOf(record.Reflector, count)
			far.Ready = func() { // it stalls until all are sent
				b := atOnce(count)
				b.Stamps, b.Timeout = record.SourceNone, 0
				must(t, run(prober, b))
				far.Stop.Store(true)
			}
			must(t, run(reflector, far))
			if warned := strings.Contains(strings.Join(far.Warnings, " "),
				"reflector's socket overflowed"); warned != (count > 10) {
				t.Errorf("%s: after %d requests the warnings are %q", layer.Name(), count, far.Warnings)
			}
		}
	}
}

func TestPairsOfRawFramesDoNotSeeEachOther(t *testing.T) {
	testenv.Root(t)
	host, err := netlab.NewHost()
	must(t, err)
	defer host.Close()
	var probers, reflectors [3]probe.Endpoint
	must(t, host.Do(func() error {
		for i := range probers {
			probers[i], reflectors[i] = connected(t, Eth{}, probe.Token(0x1234567*(i+1)))
		}
		return nil
	}))
	for busy := range probers {
		stop := reflecting(t, reflectors[busy], batchOf(record.Reflector, 10))
		must(t, run(probers[busy], batchOf(record.Prober, 10)))
		stop()
		for idle := busy + 1; idle < len(probers); idle++ {
			if frame, _ := reflectors[idle].(*ethEndpoint).ring.peek(); frame != nil {
				t.Errorf("pair %d got a frame of pair %d", idle, busy)
			}
		}
	}
}

func controlMessage(level, kind uint32, words ...uint64) []byte {
	message := binary.NativeEndian.AppendUint64(nil, uint64(unix.CmsgLen(8*len(words))))
	message = binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(message, level), kind)
	for _, word := range words {
		message = binary.NativeEndian.AppendUint64(message, word)
	}
	return message
}

// times is struct scm_timestamping: software, a retired field, hardware.
func times(software, hardware uint64) []byte {
	return controlMessage(unix.SOL_SOCKET, unix.SCM_TIMESTAMPING, software/1e9, software%1e9, 9, 9, hardware/1e9,
		hardware%1e9)
}

// transmitted is struct sock_extended_err.
func transmitted(level, kind uint32, origin, stage, id uint64) []byte {
	return controlMessage(level, kind, uint64(unix.ENOMSG)|origin<<32, stage|id<<32)
}

func TestTransmitStampsReachTheirExchange(t *testing.T) {
	const stamp, sent = unix.SO_EE_ORIGIN_TIMESTAMPING, unix.SCM_TSTAMP_SND
	for _, c := range []struct {
		level, kind uint32
		stream      bool
		ids         [2]uint64
	}{
		{unix.SOL_IP, unix.IP_RECVERR, false, [2]uint64{0, 1}},
		{unix.SOL_PACKET, unix.PACKET_TX_TIMESTAMP, false, [2]uint64{0, 1}},
		{unix.SOL_IPV6, unix.IPV6_RECVERR, true, [2]uint64{10 + 63, 10 + 127}},
	} {
		w := &wire{stream: c.stream, packet: make([]byte, 64)}
		s := &stamping{
			devOut: make([]record.Stamp, 3), nicOut: make([]record.Stamp, 3), exchangeOf: make([]int32, 3),
			live: new(live.Loop), unacked: 10,
		}
		s.queueOut, s.latch.single = make([]record.Stamp, 3), new(atomic.Bool)
		s.noteSend(0)
		s.noteSend(2) // a reflector never saw request 1
		for _, control := range [][]byte{
			slices.Concat(times(1, 0), transmitted(c.level, c.kind, unix.SO_EE_ORIGIN_ICMP, sent, c.ids[0])),
			slices.Concat(times(2, 0), transmitted(c.level, c.kind, stamp, unix.SCM_TSTAMP_SCHED, c.ids[0])),
			slices.Concat(times(5e9+1, 0), transmitted(c.level, c.kind, stamp, sent, c.ids[0])),
			slices.Concat(times(5e9+2, 0), transmitted(c.level, c.kind, stamp, sent, c.ids[0])), // a bridge port's
			slices.Concat(times(6e9, 0), transmitted(c.level, c.kind, stamp, sent, c.ids[1])),
			slices.Concat(transmitted(c.level, c.kind, stamp, sent, c.ids[1]), times(0, 80e9+4)),
			slices.Concat(times(0, 80e9+3), transmitted(c.level, c.kind, stamp, sent, c.ids[0])), // late
			slices.Concat(times(7e9, 7e9), transmitted(c.level, c.kind, stamp, sent, 9999)),
		} {
			var r report
			r.decode(control)
			s.noteTransmit(w, &r)
		}
		if !slices.Equal(s.devOut, []record.Stamp{5e9 + 1, 0, 6e9}) ||
			!slices.Equal(s.nicOut, []record.Stamp{80e9 + 3, 0, 80e9 + 4}) {
			t.Errorf("level %d: dev_out %v, nic_out %v", c.level, s.devOut, s.nicOut)
		}
		if !slices.Equal(s.queueOut, []record.Stamp{2, 0, 0}) {
			t.Errorf("level %d: queue_out %v", c.level, s.queueOut)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(times(3e9+5, 4e9+6))
	f.Fuzz(func(t *testing.T, junk []byte) {
		var r report
		r.decode(junk)
		r.decode(append(times(3e9+5, 4e9+6), junk[:min(len(junk), 15)]...))
		if r != (report{software: 3e9 + 5, hardware: 4e9 + 6}) {
			t.Errorf("got %+v", r)
		}
	})
}

func TestSteppedClockDropsSoftwareStamps(t *testing.T) {
	for step, want := range map[record.Stamp]record.Stamp{0: 1e9, 1e6: record.Missing, -1e9: record.Missing} {
		offset := realtimeOffset() - step
		s := stamping{offset: offset, live: new(live.Loop), devIn: make([]record.Stamp, 2)}
		sent := []record.Stamp{offset + 1e9, record.Missing}
		var notices record.Notices
		s.settle(record.Columns{{Place: record.Place{Point: record.DevOut}, Stamps: sent}}, 0, &notices)
		if time.Duration(sent[0]-want).Abs() > offsetTolerance || sent[1] != record.Missing ||
			(notices.Warnings == nil) != (step == 0) {
			t.Errorf("a step of %d gives %v and %q", step, sent, notices.Warnings)
		}
	}
}

// standIn is an adapter's timestamping ioctls.
type standIn struct {
	filters uint32
	config  unix.HwTstampConfig
	refusal error
}

func (s *standIn) abilities() (*unix.EthtoolTsInfo, error) {
	return &unix.EthtoolTsInfo{So_timestamping: 0x5f, Rx_filters: s.filters}, nil
}
func (s *standIn) get() (*unix.HwTstampConfig, error) { return new(s.config), nil }
func (s *standIn) set(config *unix.HwTstampConfig) error {
	if s.refusal == nil {
		s.config = *config
	}
	return s.refusal
}

func TestAdapterIsOnlyWidenedAndThenRestored(t *testing.T) {
	const all, ptp = unix.HWTSTAMP_FILTER_ALL, unix.HWTSTAMP_FILTER_PTP_V2_EVENT
	oneStep := unix.HwTstampConfig{Tx_type: unix.HWTSTAMP_TX_ONESTEP_SYNC, Rx_filter: ptp}
	for was, during := range map[unix.HwTstampConfig]unix.HwTstampConfig{
		{}:      {Tx_type: unix.HWTSTAMP_TX_ON, Rx_filter: all},
		oneStep: {Tx_type: unix.HWTSTAMP_TX_ONESTEP_SYNC, Rx_filter: all},
	} {
		device := &standIn{filters: 1 << all, config: was}
		adapter := stampingAdapter{name: "eth9", device: device}
		must(t, adapter.enable())
		if device.config != during {
			t.Errorf("%+v became %+v", was, device.config)
		}
		must(t, adapter.restore())
		if device.config != was {
			t.Errorf("%+v was left as %+v", was, device.config)
		}
	}

	device := &standIn{filters: 1 << all}
	adapter := stampingAdapter{name: "eth9", device: device}
	must(t, adapter.enable())
	device.config = oneStep // ptp4l starts meanwhile
	must(t, adapter.restore())
	if device.config != oneStep {
		t.Errorf("another program's setting became %+v", device.config)
	}

	for says, device := range map[string]*standIn{"only PTP packets": {filters: 1 << ptp},
		"CAP_NET_ADMIN": {filters: 1 << all, refusal: unix.EPERM}} {
		if err := (&stampingAdapter{name: "eth9", device: device}).enable(); err == nil ||
			!strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

// The kernel is real and the adapter is not, so its columns must stay empty.
func TestAskingForHardwareStampsKeepsTheSoftwareOnes(t *testing.T) {
	testenv.Root(t)
	host, err := netlab.NewHost()
	must(t, err)
	defer host.Close()
	adapters["lo"] = &stampingAdapter{name: "lo", device: &standIn{}}
	for _, layer := range []probe.Layer{Eth{}, UDP{}, TCP{}} {
		var prober, reflector probe.Endpoint
		must(t, host.Do(func() error { prober, reflector = connectedWith(t, layer, 7, record.SourceHardware); return nil }))
		near, far := batchOf(record.Prober, 50), batchOf(record.Reflector, 50)
		near.Stamps, far.Stamps, near.Pause = record.SourceHardware, record.SourceHardware, time.Millisecond
		stop := reflecting(t, reflector, far)
		must(t, run(prober, near))
		stop()
		for _, column := range slices.Concat(near.Columns, far.Columns) {
			ofAdapter := column.Point == record.NICIn || column.Point == record.NICOut
			if stamped := slices.Max(column.Stamps) != record.Missing; stamped == ofAdapter {
				t.Errorf("%s: %+v is %v", layer.Name(), column.Place, column.Stamps)
			}
		}
	}
}
