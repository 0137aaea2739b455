//go:build !static

package verbs

import (
	"encoding/json"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// standInWire is WIRE_NS of testdata/standin.c, there and back.
const standInWire = 100 * time.Microsecond

func standInFlow(t testing.TB, library string, operation record.Operation, near, far string) *flow {
	t.Helper()
	nearSpec, farSpec := specs(operation, "192.0.2.1", "192.0.2.2")
	return connect(t,
		open(t, New(Config{library: library, Device: near}), nearSpec),
		open(t, New(Config{library: library, Device: far}), farSpec))
}

func TestCompletionTimestampsGiveTheWire(t *testing.T) {
	library := standIn(t)
	for _, device := range []string{"ib1", "wall"} {
		checkWire(t, standInFlow(t, library, UDSend, "ib0", device))
	}
}

func TestRealTimeAcrossASecond(t *testing.T) {
	for _, stamps := range [][]record.Stamp{{7<<32 | 999_999_900, record.Missing, 8<<32 | 100},
		{8<<32 - 100, record.Missing, 8<<32 + 100}} {
		fromRealTime(stamps)
		if stamps[2]-stamps[0] != 200 || stamps[1] != record.Missing {
			t.Errorf("got %v", stamps)
		}
	}
}

func checkWire(t *testing.T, f *flow) {
	near, far := f.batches(64, 150)
	far.Delay = 200 * time.Microsecond
	columns := f.run(t, near, far)
	outer := between(columns.At(record.Prober, record.Request, record.NICOut),
		columns.At(record.Prober, record.Reply, record.NICIn))
	inner := between(columns.At(record.Reflector, record.Request, record.NICIn),
		columns.At(record.Reflector, record.Reply, record.NICOut))
	if len(outer) != 150 || len(inner) != 150 {
		t.Fatalf("%d and %d timestamps", len(outer), len(inner))
	}
	for i := range outer {
		const ticks = 13 * time.Nanosecond // one of each clock, and rounding
		if wire := outer[i] - inner[i]; (wire-standInWire).Abs() > ticks || inner[i] < far.Delay {
			t.Fatalf("exchange %d spent %s on the wire and %s at the reflector", i, wire, inner[i])
		}
	}
	if traits := f.prober.Traits(); !traits.Bypass || traits.Caveat != "" ||
		setting(f.prober, "rate") != "100 Gbit/s" || traits.MaxSize != 4096 {
		t.Errorf("traits: %+v", traits)
	}
}

func TestOnlyDatagramsAreTimestamped(t *testing.T) {
	columns := standInFlow(t, standIn(t), RCSend, "ib0", "ib1").exchange(t, 64, 10)
	if columns.At(record.Prober, record.Request, record.NICOut) != nil ||
		columns.At(record.Reflector, record.Request, record.PollStart) == nil {
		t.Errorf("an RC SEND has the columns %v", columns)
	}
}

func TestAVirtualFunctionIsReachedAndNeedsNoTimestamps(t *testing.T) {
	library := standIn(t)
	for _, operation := range []record.Operation{RCSend, UDSend} {
		f := standInFlow(t, library, operation, "ib0", "vf")
		near, far := f.batches(64, 3)
		near.Patience = 5 * time.Second
		f.run(t, near, far)
		if got := setting(f.reflector, "completion timestamps"); strings.HasPrefix(got, "refused") != (operation == UDSend) {
			t.Errorf("%s has the completion timestamps %q", operation, got)
		}
	}
}

func TestHardwareStampsAreRefusedWhereThereAreNone(t *testing.T) {
	library := standIn(t)
	spec, _ := specs(UDSend, "192.0.2.1", "192.0.2.2")
	spec.Stamps = record.SourceHardware
	open(t, New(Config{library: library, Device: "ib0"}), spec)
	for device, operation := range map[string]record.Operation{"ib0": RCSend, "roce0": UDSend, "vf": UDSend} {
		spec.Operation = operation
		_, err := New(Config{library: library, Device: device}).Open(spec)
		wantError(t, err, device+" has no hardware timestamps", "--stamps auto")
	}
}

func TestTicksAcrossAWrap(t *testing.T) {
	const last = 1<<48 - 1
	left, came := []record.Stamp{last - 99, record.Missing, 300}, []record.Stamp{last - 199, 100, 400}
	toNanoseconds(ibv.Clock{KHz: 250_000, Mask: last}, left, came)
	if got := between(left, came); got[0] != -400 || got[2] != 400 || left[1] != record.Missing || came[1]-left[0] != 800 {
		t.Errorf("got %v and %v", left, came)
	}
}

func TestSchedulesOnADevice(t *testing.T) {
	library := standIn(t)
	for _, operation := range []record.Operation{RCSend, UDSend} {
		checkSchedules(t, standInFlow(t, library, operation, "ib0", "ib1"), 200)
	}
}

func TestDamagedPayloadFailsTheBatch(t *testing.T) {
	f := standInFlow(t, standIn(t), RCSend, "roce0", "roce1")
	wantError(t, f.try(f.batches(666, 3)), "payload differs")
}

func TestLateAndLostDatagrams(t *testing.T) {
	f := standInFlow(t, standIn(t), UDSend, "roce0", "roce1")
	near, far := f.batches(64, 3)
	near.Timeout, near.Pause = standInWire/2, 100*time.Millisecond
	must(t, f.try(near, far))
	if near.Late < 2 { // the last is lost, unless the prober was held up
		t.Errorf("%d replies were late, want 2 or 3", near.Late)
	}

	near, _ = f.batches(64, 1000)
	near.Timeout, near.Patience = time.Millisecond, 50*time.Millisecond
	wantError(t, f.prober.Run(near), probe.ErrSilent.Error(), "roce0 port 1", "192.0.2.2")
	if sent := near.Columns.At(record.Prober, record.Request, record.UserSend); sent[999] != record.Missing {
		t.Error("the prober outlasted its patience")
	}
}

func TestChoice(t *testing.T) {
	library := standIn(t)
	for _, c := range []struct {
		config                    Config
		local, device, gid, cause string
	}{
		{Config{}, "192.0.2.2", "roce1", "3 (192.0.2.2, RoCE v2)", "the route to the peer"},
		{Config{}, "::ffff:192.0.2.1", "roce0", "3 (192.0.2.1, RoCE v2)", "the route to the peer"},
		{Config{}, "198.51.100.1", "ib0", "0 (fe80::100, InfiniBand)", "first active port"},
		{Config{Device: "roce0"}, "192.0.2.2", "roce0", "3 (192.0.2.1, RoCE v2)", "flags"},
		{Config{Device: "roce0", Port: 1, GIDIndex: new(uint8(0))}, "192.0.2.1", "roce0", "0 (fe80::1, RoCE v1)", "flags"},
	} {
		spec, _ := specs(RCSend, c.local, "192.0.2.7")
		c.config.library = library
		end := open(t, New(c.config), spec)
		if got, want := []string{setting(end, "device"), setting(end, "GID"),
			setting(end, "chosen by")}, []string{c.device, c.gid, c.cause}; !slices.Equal(got, want) {
			t.Errorf("from %s with %+v: got %q, want %q", c.local, c.config, got, want)
		}
		if caveat := end.Traits().Caveat; strings.Contains(caveat, "another network") != (c.cause == "first active port") {
			t.Errorf("chosen by %s, it has the caveat %q", c.cause, caveat)
		}
	}
}

func TestProbersSettingsHoldForBothEnds(t *testing.T) {
	library := standIn(t)
	near, far := specs(RCSend, "192.0.2.1", "192.0.2.2")
	near.DSCP = 46
	config := Config{library: library, MTU: 512, ServiceLevel: 3, Inline: new(record.Size(20))}
	f := connect(t, open(t, New(config), near), open(t, New(Config{library: library}), far))
	for name, want := range map[string]string{"MTU": "512", "service level": "3", "traffic class": "184",
		"inline bytes": "20"} {
		if setting(f.prober, name) != want || setting(f.reflector, name) != want {
			t.Errorf("%s is %s and %s, want %s", name, setting(f.prober, name), setting(f.reflector, name), want)
		}
	}
	if caveat := standInFlow(t, library, RCSend, "ib0", "ib0").prober.Traits().Caveat; !strings.Contains(caveat,
		"one port") {
		t.Errorf("two ends on one port have the caveat %q", caveat)
	}
}

func TestFaultsOfOneHost(t *testing.T) {
	library := standIn(t)
	for _, c := range []struct {
		config    Config
		operation record.Operation
		want      []string
	}{
		{Config{library: "libabsent.so.1"}, RCSend, []string{"cannot be loaded", "install rdma-core"}},
		{Config{library: "libm.so.6"}, RCSend, []string{"too old", "rdma-core 32"}},
		{Config{Device: "iwarp"}, RCSend, []string{"iwarp is an iWARP device", "tcp", "ib_send_lat -R"}},
		{Config{Device: "ib0,absent"}, RCSend, []string{`no RDMA device "absent"`, "ib0, ib1"}},
		{Config{Device: "ib0", PKey: 0x8001}, RCSend, []string{"not in the partition 0x8001", "0xffff"}},
		{Config{Device: "down"}, RCSend, []string{"down port 1 is down", "cable"}},
		{Config{Device: "nomanager"}, RCSend, []string{"no subnet manager", "opensm"}},
		{Config{Device: "nogid"}, RCSend, []string{"no RoCE v2 GID", "IP address", "1 (fe80::, RoCE v2)"}},
		{Config{Device: "roce0", GIDIndex: new(uint8(7))}, RCSend, []string{"no GID at index 7", "3 (192.0.2.1, RoCE v2)"}},
		{Config{Device: "ib0", Port: 2}, RCSend, []string{"no port 2", "1 to 1"}},
		{Config{Device: "ib0"}, RCFetchAdd, []string{"no atomic operations", "--operations"}},
		{Config{Device: "ib0"}, "rc-swap", []string{"no RDMA operation"}},
		{Config{MTU: 1500}, RCSend, []string{"not an RDMA MTU", "1024"}},
	} {
		if c.config.library == "" {
			c.config.library = library
		}
		spec, _ := specs(c.operation, "192.0.2.1", "192.0.2.2")
		_, err := New(c.config).Open(spec)
		wantError(t, err, c.want...)
	}
}

func TestFaultsOfTwoHosts(t *testing.T) {
	library := standIn(t)
	near, far := specs(RCSend, "192.0.2.1", "192.0.2.2")
	reflector := open(t, New(Config{library: library}), far)
	for want, config := range map[string]Config{
		"is InfiniBand and the peer's is RoCE v2": {Device: "ib0"},
		"choose GIDs of one kind":                 {Device: "roce0", GIDIndex: new(uint8(2))},
		"more than the 1024":                      {MTU: 4096},
		"at most 128 bytes inline":                {Inline: new(record.Size(200))},
	} {
		config.library = library
		wantError(t, open(t, New(config), near).Connect(t.Context(), reflector.Address()), want)
	}
	for key, value := range map[string]string{
		"mtu": "0", "qpn": "1", "psn": "16777216", "gid": `"224.0.0.1"`, "type": "3", "reads": "-1",
		"wishes": `{"service_level":16}`,
	} {
		var fields map[string]json.RawMessage
		must(t, json.Unmarshal(reflector.Address(), &fields))
		fields[key] = json.RawMessage(value)
		damaged, err := json.Marshal(fields)
		must(t, err)
		wantError(t, reflector.Connect(t.Context(), damaged), "makes no sense")
	}
}

// FuzzConnect gives an end any address for its peer. What it accepts must be fit to send with.
func FuzzConnect(f *testing.F) {
	layer := New(Config{library: standIn(f)})
	near, far := specs(RCSend, "192.0.2.1", "192.0.2.2")
	reflector := open(f, layer, far).(*endpoint)
	f.Add(open(f, layer, near).Address())
	f.Add([]byte(`{"type":2,"gid":"192.0.2.1","mtu":4096,"qpn":2,"reads":300,"wishes":{"mtu":256,"inline":0,"traffic_class":255}}`))
	f.Fuzz(func(t *testing.T, peer []byte) {
		if reflector.Connect(t.Context(), peer) != nil {
			return
		}
		if e := reflector; e.Traits().PacketSize < 256 || e.MTU > e.own.MTU || e.inline < 0 || int(e.inline) > e.pair.Inline {
			t.Errorf("it accepted the MTU %d and %d bytes inline", e.MTU, e.inline)
		}
	})
}

func TestOneBufferOfASessionIsOpenToThePeer(t *testing.T) {
	layer := New(Config{library: standIn(t)})
	window := func(session probe.Token, role record.Role, operation record.Operation) ibv.Remote {
		spec, _ := specs(operation, "192.0.2.1", "192.0.2.2")
		spec.Session, spec.Role = session, role
		var own address
		must(t, json.Unmarshal(open(t, layer, spec).Address(), &own))
		return own.Window
	}
	write := window(1, record.Reflector, RCWrite)
	if write == (ibv.Remote{}) || window(1, record.Reflector, RCRead) != write ||
		window(2, record.Reflector, RCRead) == write {
		t.Error("a session's one-sided flows must share a window, and no other session may have it")
	}
	if window(1, record.Reflector, RCSend) != (ibv.Remote{}) || window(1, record.Prober, RCRead) != (ibv.Remote{}) {
		t.Error("a flow that needs no window offers one")
	}
}

// allocations counts those that a batch makes per exchange, beyond what a short one makes.
func allocations(long int, run func(count int)) float64 {
	count := func(exchanges int) float64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		run(exchanges)
		runtime.ReadMemStats(&after)
		return float64(after.Mallocs - before.Mallocs)
	}
	const short = 20
	return (count(long) - count(short)) / float64(long-short)
}

func TestNoAllocationPerExchange(t *testing.T) {
	library := standIn(t)
	for name, f := range map[string]*flow{
		"RC":                 standInFlow(t, library, RCSend, "ib0", "ib1"),
		"UD with timestamps": standInFlow(t, library, UDSend, "ib0", "ib1"),
		"roce-emu":           emulatedFlow(t, "127.0.0.1", record.Spin),
		"blocking roce-emu":  emulatedFlow(t, "127.0.0.1", record.Block),
	} {
		if each := allocations(220, func(count int) { must(t, f.try(f.batches(64, count))) }); each > 0.25 {
			t.Errorf("%s allocates %.2f times an exchange", name, each)
		}
	}
}

// BenchmarkTargetVerbsOverhead alternates rawlat's loop with the same loop in
// C, on a device that completes at once, and reports medians over the pairs.
func BenchmarkTargetVerbsOverhead(b *testing.B) {
	const pairs, count = 21, 200_000
	library := standIn(b)
	loop, f := compile(b, "loop.c", library), standInFlow(b, library, RCSend, "echo", "echo")
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, mode := range []struct {
		name, stamps string
		source       record.Source
	}{{"bare", "2", record.SourceNone}, {"stamped", "4", record.SourceUser}} {
		var inC, above []float64
		for range pairs {
			out, err := exec.Command(loop, strconv.Itoa(count), mode.stamps).Output()
			must(b, err)
			c, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
			must(b, err)
			batch, _ := f.batches(64, count)
			batch.Stamps, batch.Ready = mode.source, runtime.GC
			must(b, f.prober.Run(batch))
			elapsed := batch.Columns.At(record.Prober, record.Reply,
				record.UserRecv)[count-1] - batch.Columns.At(record.Prober, record.Request, record.UserSend)[0]
			inC, above = append(inC, c), append(above, float64(elapsed)/count-c)
		}
		target.Show(b, mode.name+"-C-ns", median(inC))
		target.AtMost(b, mode.name+"-above-C-ns", median(above), 200)
	}
	each := allocations(count, func(count int) {
		batch, _ := f.batches(64, count)
		must(b, f.prober.Run(batch))
	})
	target.AtMost(b, "allocs/exchange", each, 0.001) // the runtime's own threads may make a few
}
