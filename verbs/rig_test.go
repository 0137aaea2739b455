package verbs

import (
	"cmp"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError requires an error that says all of the given things.
func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

// compile builds one of testdata's C files.
func compile(t testing.TB, source string, flags ...string) string {
	t.Helper()
	cc := testenv.Compiler(t, cmp.Or(os.Getenv("CC"), "cc"), "infiniband/verbs.h")
	output := filepath.Join(t.TempDir(), strings.TrimSuffix(source, ".c"))
	args := append([]string{"-O2", "-Wall", "-Werror", "-o", output, filepath.Join("testdata", source)}, flags...)
	if out, err := exec.Command(cc, args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return output
}

func standIn(t testing.TB) string { return compile(t, "standin.c", "-shared", "-fPIC") }

// specs returns both ends' Spec of a flow between two addresses.
func specs(operation record.Operation, prober, reflector string) (near, far probe.Spec) {
	near = probe.Spec{
		Role: record.Prober, Operation: operation, Local: netip.MustParseAddr(prober), Peer: netip.MustParseAddr(reflector),
		Path: record.Path{MTU: 1500}, Token: 0x5eed, MaxSize: 1024, Wait: record.Spin, Stamps: record.SourceUser,
	}
	return near, mirror(near)
}

func mirror(spec probe.Spec) probe.Spec {
	spec.Role, spec.Local, spec.Peer = record.Reflector, spec.Peer, spec.Local
	return spec
}

func open(t testing.TB, layer probe.Layer, spec probe.Spec) probe.Endpoint {
	t.Helper()
	end, err := layer.Open(spec)
	must(t, err)
	t.Cleanup(func() {
		if err := end.Close(); err != nil {
			t.Error(err)
		}
	})
	return end
}

// flow drives two endpoints as the runner does.
type flow struct {
	prober, reflector probe.Endpoint
	sequence          uint32
}

func connect(t testing.TB, prober, reflector probe.Endpoint) *flow {
	t.Helper()
	must(t, prober.Connect(t.Context(), reflector.Address()))
	must(t, reflector.Connect(t.Context(), prober.Address()))
	return &flow{prober, reflector, 1<<32 - 3} // the sequence number wraps in the first batch
}

func (f *flow) batches(size record.Size, count int) (near, far *probe.Batch) {
	schedule := probe.Schedule{Size: size, First: f.sequence, Count: count, Patience: 20 * time.Second}
	f.sequence += uint32(count)
	return &probe.Batch{Schedule: schedule, Role: record.Prober, Stamps: record.SourceUser, Timeout: 10 * time.Second,
			Ready: func() {}},
		&probe.Batch{Schedule: schedule, Role: record.Reflector, Stamps: record.SourceUser}
}

func (f *flow) try(near, far *probe.Batch) error {
	ready, done := make(chan struct{}), make(chan error, 1)
	far.Ready = func() { close(ready) }
	go func() {
		runtime.LockOSThread()
		done <- f.reflector.Run(far)
	}()
	select {
	case <-ready:
	case err := <-done:
		return err
	}
	err := f.prober.Run(near)
	far.Stop.Store(true)
	err = cmp.Or(err, <-done)
	for _, b := range []*probe.Batch{near, far} {
		if b.Live.Settle != nil {
			b.Live.Settle(b.Columns, 0, &b.Notices)
		}
	}
	return err
}

// run requires every exchange to be answered once, and returns both ends' stamps.
func (f *flow) run(t testing.TB, near, far *probe.Batch) record.Columns {
	t.Helper()
	must(t, f.try(near, far))
	columns := slices.Concat(near.Columns, far.Columns)
	for _, column := range columns {
		if i := slices.Index(column.Stamps[near.Warmup:], record.Missing); i >= 0 {
			t.Fatalf("size %d: exchange %d has no stamp at %v", near.Size, near.Warmup+i, column.Place)
		}
	}
	if near.Duplicates > 0 || slices.Min(roundTrips(columns)) <= 0 {
		t.Fatalf("%d duplicates; the least round trip is %s", near.Duplicates, slices.Min(roundTrips(columns)))
	}
	return columns
}

func (f *flow) exchange(t testing.TB, size record.Size, count int) record.Columns {
	t.Helper()
	near, far := f.batches(size, count)
	return f.run(t, near, far)
}

func between(from, to []record.Stamp) (spans []time.Duration) {
	for i := range from {
		spans = append(spans, time.Duration(to[i]-from[i]))
	}
	return spans
}

func roundTrips(columns record.Columns) []time.Duration {
	return between(columns.At(record.Prober, record.Request, record.UserSend),
		columns.At(record.Prober, record.Reply, record.UserRecv))
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

func setting(end probe.Endpoint, name string) string {
	for _, fact := range end.Traits().Settings {
		if fact.Name == name {
			return fact.Value
		}
	}
	return ""
}

// checkSchedules holds a flow to the ways in which a batch can be paced.
func checkSchedules(t *testing.T, f *flow, size record.Size) {
	t.Helper()
	const step = 2 * time.Millisecond
	sends := func(columns record.Columns) []record.Stamp {
		return columns.At(record.Prober, record.Request, record.UserSend)
	}

	near, far := f.batches(size, 4)
	near.Pause = step
	columns := f.run(t, near, far)
	if least := slices.Min(between(columns.At(record.Prober, record.Reply, record.UserRecv)[:3],
		sends(columns)[1:])); least < step {
		t.Errorf("paused for %s, want %s", least, step)
	}

	near, far = f.batches(size, 4)
	near.Delay, far.Delay = step, step
	want := 2 * step
	if f.prober.Traits().Answerer == record.ByAdapter {
		want = step
	}
	if least := slices.Min(roundTrips(f.run(t, near, far))); least < want {
		t.Errorf("a delayed round trip took %s, want %s", least, want)
	}

	// All but the last of an open loop's exchanges fall due at once.
	near, far = f.batches(size, 2+40)
	near.Warmup, near.Due, far.Delay = 2, append(make([]time.Duration, 39), step), step
	columns = f.run(t, near, far)
	due := columns.At(record.Prober, record.Request, record.Due)[2:]
	if due[38] != due[0] || time.Duration(due[39]-due[0]) != step || slices.Min(between(due, sends(columns)[2:])) < 0 {
		t.Errorf("due at %v, sent at %v", due, sends(columns)[2:])
	}
	if reply := columns.At(record.Prober, record.Reply, record.UserRecv)[2:]; want > step &&
		slices.Max(between(sends(columns)[3:], reply)) < 0 {
		t.Errorf("the open loop always waited for its replies: sent at %v, answered at %v", sends(columns)[2:], reply)
	}

	near, far = f.batches(size, 4)
	near.Stamps, far.Stamps = record.SourceNone, record.SourceNone
	columns = f.run(t, near, far)
	if len(columns) != 2 {
		t.Errorf("a bare batch has %d columns, want 2", len(columns))
	}
}
