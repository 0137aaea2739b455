package acceptance

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
)

// hooksOn counts the tcx programs, clsact qdiscs and their filters on a host's interface.
func hooksOn(t *testing.T, host *netlab.Host) (count int) {
	t.Helper()
	rig.Must(t, host.Do(func() error {
		device, err := netlink.LinkByName(netlab.HostInterface)
		if err != nil {
			return err
		}
		for _, attach := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
			if found, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: attach}); err == nil {
				count += len(found.Programs)
			}
		}
		in, inErr := netlink.FilterList(device, netlink.HANDLE_MIN_INGRESS)
		out, outErr := netlink.FilterList(device, netlink.HANDLE_MIN_EGRESS)
		qdiscs, err := netlink.QdiscList(device)
		for _, qdisc := range qdiscs {
			if qdisc.Type() == "clsact" {
				count++
			}
		}
		count += len(in) + len(out)
		return errors.Join(inErr, outErr, err)
	}))
	return count
}

func TestKernelNothingStaysAttached(t *testing.T) {
	n, _ := rig.Serving(t)
	wantNone := func(after string) {
		t.Helper()
		rig.Eventually(t, "the hooks to go after "+after, func() bool { return hooksOn(t, n.Prober)+hooksOn(t, n.Reflector) == 0 })
	}
	hooked := func() *rig.Process {
		// Its first round, which is instrumented, lasts five seconds.
		run := n.Run("--layers udp --wait block --pause 10ms --count 10000")
		rig.Eventually(t, "the hooks to go on", func() bool { return hooksOn(t, n.Prober) >= 2 && hooksOn(t, n.Reflector) >= 2 })
		return run
	}
	run := hooked()
	run.Send(syscall.SIGINT)
	run.Expect(1, "interrupted")
	wantNone("Ctrl-C")
	// The signal may come before the first exchange or after it.
	if file := run.File(); file != "" && rig.Summarize(t, file).Series[0].Sent == 0 {
		t.Error("a run that measured nothing left a file")
	}

	hooked().Kill()
	rig.Eventually(t, "the server to let go", func() bool { return hooksOn(t, n.Reflector) == 0 })
	n.Measure(brief, "--layers udp")
	wantNone("kill -9 and another run")
}

func TestKernelSwitchingHooksLosesNoProbe(t *testing.T) {
	n, _ := rig.Serving(t)
	if s := n.Measure("--layers udp --wait block --rate 300 --count 1200 --every 500ms").Series[0]; s.Lost+s.Unsent > 0 {
		t.Errorf("%d of %d were lost, and %d not sent", s.Lost, s.Sent, s.Unsent)
	}
}

// neighbour attaches somebody else's filter, which counts packets and lets no later one see them.
func neighbour(t *testing.T, host *netlab.Host) (seen func() uint64) {
	counter, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	rig.Must(t, err)
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMapValue(asm.R1, counter.FD(), 0), asm.Mov.Imm(asm.R2, 1), asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_OK)), asm.Return(),
	}})
	rig.Must(t, err)
	t.Cleanup(func() { _, _ = program.Close(), counter.Close() })
	rig.Must(t, host.Do(func() error {
		device, err := netlink.LinkByName(netlab.HostInterface)
		if err != nil {
			return err
		}
		return netlink.FilterAdd(&netlink.BpfFilter{Fd: program.FD(), Name: "neighbour", DirectAction: true, FilterAttrs: netlink.FilterAttrs{
			LinkIndex: device.Attrs().Index, Parent: netlink.HANDLE_MIN_INGRESS, Protocol: unix.ETH_P_ALL, Priority: 1}})
	}))
	return func() (packets uint64) {
		rig.Must(t, counter.Lookup(uint32(0), &packets))
		return packets
	}
}

func TestKernelCoexistsWithOtherProgramsAndRuns(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Serve(n.Reflector, "--listen :19000")
	n.Shell(n.Prober, "tc qdisc add dev lab0 clsact")
	seen := neighbour(t, n.Prober)
	const flags = layers + " --wait block --rounds 4 --count 200 --pause 1ms"
	first := n.Run(flags)
	second := rig.Start(t, n.Prober, rig.Rawlat(t, "run", n.ReflectorAddress.String()+":19000", flags))
	for _, run := range []*rig.Process{first, second} {
		for _, s := range run.Expect(0).Summary().Series {
			wantSplit(t, s)
		}
	}
	if replies := uint64(2 * 4 * 200); seen() < replies {
		t.Errorf("the other program saw %d packets of at least %d", seen(), replies)
	}
	if left := n.Shell(n.Prober, "tc filter show dev lab0 ingress"); !strings.Contains(left, "neighbour") || strings.Contains(left, "rawlat") {
		t.Errorf("the filters left are:\n%s", left)
	}
}
