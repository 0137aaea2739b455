package bpf

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func tracing(tracepoint string, body ...asm.Instruction) *ebpf.ProgramSpec {
	return &ebpf.ProgramSpec{
		Type: ebpf.Tracing, AttachType: ebpf.AttachTraceRawTp, AttachTo: tracepoint,
		SectionName: "tp_btf/" + tracepoint,
		License:     "GPL", Instructions: append(body, asm.Mov.Imm(asm.R0, 0), asm.Return()),
	}
}

// sample has a program that works, some that cannot, and one that writes its argument to a ring.
func sample() *ebpf.CollectionSpec {
	return &ebpf.CollectionSpec{
		Maps: map[string]*ebpf.MapSpec{"ring": {Type: ebpf.RingBuf, MaxEntries: 1 << 16}},
		Programs: map[string]*ebpf.ProgramSpec{
			"sound":     tracing("net_dev_start_xmit"),
			"no hook":   tracing("never_was"),
			"no helper": tracing("net_dev_start_xmit", asm.FnSkbVlanPop.Call()),
			"emit": {Type: ebpf.RawTracepoint, License: "GPL", Instructions: asm.Instructions{
				asm.LoadMem(asm.R1, asm.R1, 0, asm.DWord), asm.StoreMem(asm.RFP, -8, asm.R1, asm.DWord),
				asm.LoadMapPtr(asm.R1, 0).WithReference("ring"), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, -8),
				asm.Mov.Imm(asm.R3, 4), asm.Mov.Imm(asm.R4, 0), asm.FnRingbufOutput.Call(), asm.Return(),
			}},
		},
	}
}

func loadSample(t *testing.T) *Object {
	t.Helper()
	testenv.Root(t)
	o, err := Load(sample())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(o.Close)
	return o
}

func wantCause(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "MEMLOCK") {
		t.Errorf("got %v, want %q", err, cause)
	}
}

// without runs work on a thread that has lost some capabilities, and then ends.
func without(work func() error, capabilities ...int) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		err := unix.Capget(&header, &sets[0])
		for _, capability := range capabilities {
			sets[capability/32].Effective &^= 1 << (capability % 32)
		}
		result <- errors.Join(err, unix.Capset(&header, &sets[0]), work())
	}()
	return <-result
}

func TestARefusalNamesItsCause(t *testing.T) {
	o := loadSample(t)
	wantCause(t, o.Prepare("no hook"), "has no tracepoint never_was")
	wantCause(t, o.Prepare("no helper"), "lacks the eBPF helper SkbVlanPop")

	err := without(func() error { return o.Prepare("sound") }, unix.CAP_SYS_ADMIN, unix.CAP_PERFMON)
	wantCause(t, err, "needs CAP_PERFMON, which this root lacks")
	if notice.Of(err) != notice.Privilege {
		t.Errorf("its code is %s", notice.Of(err))
	}

	// The library probes for this flag, and takes a refusal for its absence.
	flagged := sample()
	flagged.Maps = map[string]*ebpf.MapSpec{
		"lazy": {Type: ebpf.Hash, KeySize: 4, ValueSize: 4, MaxEntries: 1, Flags: unix.BPF_F_NO_PREALLOC},
	}
	err = without(func() error { _, err := Load(flagged); return err }, unix.CAP_SYS_ADMIN, unix.CAP_BPF)
	if unprivileged, _ := os.ReadFile("/proc/sys/kernel/unprivileged_bpf_disabled"); string(unprivileged) != "0\n" {
		wantCause(t, err, "needs CAP_BPF")
	}

	huge := sample()
	huge.Maps["huge"] = &ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 1 << 20, MaxEntries: 1 << 30}
	_, err = Load(huge)
	wantCause(t, err, "raise the memory limit")
}

func TestAShortageOfDescriptorsIsNamedAndPasses(t *testing.T) {
	o := loadSample(t)
	var before unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &before); err != nil {
		t.Fatal(err)
	}
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: before.Max})
	err := o.Prepare("sound")
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &before)
	wantCause(t, err, "may have 3: raise that with ulimit -n")
	if err := o.Prepare("sound"); err != nil {
		t.Error(err)
	}
}

func TestAProgramIsAttachedOnceForAllItsUsers(t *testing.T) {
	o := loadSample(t)
	var first, second Links
	if first.Trace(o, "sound", "no hook") == nil || !first.Empty() || len(o.tracing) > 0 {
		t.Fatal("half of a set was attached")
	}
	err := errors.Join(first.Trace(o, "sound"), second.Trace(o, "sound"), first.Close())
	if err != nil || len(o.tracing) != 1 {
		t.Fatalf("with one user left, %d links: %v", len(o.tracing), err)
	}
	if err := second.Close(); err != nil || len(o.tracing) != 0 {
		t.Errorf("with no user left, %d links: %v", len(o.tracing), err)
	}
}

func TestDrainLeavesWhatComesMeanwhile(t *testing.T) {
	o := loadSample(t)
	program, loadErr := o.Program("emit")
	ring, ringErr := o.Ring("ring")
	if err := errors.Join(loadErr, ringErr); err != nil {
		t.Fatal(err)
	}
	defer ring.Close()
	emit := func(value uint32) error {
		_, err := program.Run(&ebpf.RunOptions{Context: []uint64{uint64(value)}})
		return err
	}
	var got []uint32
	err := errors.Join(emit(1), emit(2), emit(3), emit(4))
	err = errors.Join(err, ring.Drain(ring.Pending(), func(record []byte) error {
		got = append(got, binary.NativeEndian.Uint32(record))
		return emit(9)
	}))
	if err != nil || !slices.Equal(got, []uint32{1, 2, 3, 4}) || ring.Pending() == 0 {
		t.Errorf("drained %v, and left %d bytes: %v", got, ring.Pending(), err)
	}
}
