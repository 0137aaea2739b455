package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const guestTimeout = "IN_VM_TIMEOUT=540"

// mostBoots allows for QEMU 7, which now and then crashes a guest that patches its own code, as attaching a hook does.
const mostBoots = 8

var passedTest = regexp.MustCompile(`(?m)^--- PASS: (\w+) `)

func script(name string) string { return filepath.Join(Module(), "scripts", name) }

// Kernels lists the Debian kernels that guest tests run on.
var Kernels = []string{"6.1", "6.12"}

// RealTimeKernel is built with PREEMPT_RT. Only an Exhaustive run boots it.
const RealTimeKernel = "6.12-rt"

const guestVariable, kernelsVariable = "RAWLAT_TEST_GUEST", "RAWLAT_TEST_KERNELS"

// Exhaustive reports whether every guest test is to run on every kernel, which is more than CI has time for.
func Exhaustive() bool { return os.Getenv(kernelsVariable) == "all" }

// InGuest reports whether this test binary was started by RunInGuests.
func InGuest() bool { return os.Getenv(guestVariable) != "" }

// The names of the tests that package acceptance runs in a guest start with one of these.
const (
	KernelTests = "TestKernel"
	DriverTests = "TestOnRealDrivers"
)

// OnlyInGuest skips a test on the host, because a guest runs it. It fails one whose name no guest would pick.
func OnlyInGuest(t testing.TB) {
	t.Helper()
	if InGuest() {
		return
	}
	picked := strings.HasPrefix(t.Name(), KernelTests) || strings.HasPrefix(t.Name(), DriverTests)
	if !picked || filepath.Base(packageDir) != "acceptance" {
		t.Fatalf("no guest runs this test: put it in package acceptance as %s... or %s...", KernelTests, DriverTests)
	}
	t.Skip("a guest runs this test")
}

// RunInGuests runs the tests of this binary that match pattern as root on each
// of Kernels under QEMU, one boot a kernel. That is Slow, so guests are always
// in strict mode. A test that only makes sense there can be its own launcher:
//
//	if !testenv.InGuest() {
//		testenv.RunInGuests(t, "^"+t.Name()+"$")
//		return
//	}
func RunInGuests(t *testing.T, pattern string) {
	t.Helper()
	RunOnKernels(t, pattern, Kernels...)
}

// RunOnKernels is RunInGuests for some of Kernels.
func RunOnKernels(t *testing.T, pattern string, kernels ...string) {
	t.Helper()
	runGuests(t, pattern, kernels, nil)
}

// runGuests gives scripts/in-vm and the tests further environment variables.
func runGuests(t *testing.T, pattern string, kernels, variables []string) {
	t.Helper()
	Slow(t)
	for _, program := range []string{"qemu-system-x86_64", "busybox", "cpio", "depmod", "apt-cache"} {
		Program(t, program)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	binary := Binary(t)
	for _, kernel := range kernels {
		t.Run("linux-"+kernel, func(t *testing.T) {
			passed := "^$"
			boot := func() ([]byte, error) {
				cmd := exec.Command(script("in-vm"), slices.Concat(
					[]string{"--kernel", kernel, "--share", t.TempDir(), "env"}, variables,
					[]string{kernelsVariable + "=" + os.Getenv(kernelsVariable), guestVariable + "=" + kernel,
						"RAWLAT_TEST_STRICT=1", binaryVariable + "=" + binary},
					[]string{self, "-test.v", "-test.run", pattern, "-test.skip", passed})...)
				cmd.Env = slices.Concat(os.Environ(), variables, []string{guestTimeout})
				return cmd.CombinedOutput()
			}
			out, err := boot()
			for boots := 1; boots < mostBoots && err != nil &&
				strings.Contains(string(out), "in-vm: the emulator failed"); boots++ {
				t.Logf("booting again after a fault of the emulator:\n%s", out)
				// The next boot goes on with the tests that have not passed.
				for _, test := range passedTest.FindAllSubmatch(out, -1) {
					passed += "|^" + string(test[1]) + "$"
				}
				out, err = boot()
			}
			if err != nil || !strings.Contains(string(out), "--- PASS") {
				t.Fatalf("in the guest: %v\n%s", err, out)
			}
			t.Logf("%s", out)
		})
	}
}

const stampnicVariable, nicsVariable = "RAWLAT_TEST_STAMPNIC", "IN_VM_NICS"

// Stampnic returns the path of the test driver in a guest of RunWithNICs, and "" anywhere else.
func Stampnic() string { return os.Getenv(stampnicVariable) }

// RunWithNICs is RunInGuests for one boot of the newest kernel, with the adapters of rig.OnDriver.
func RunWithNICs(t *testing.T, pattern string) {
	t.Helper()
	Slow(t)
	Program(t, "gcc-12")
	kernel, dir := Kernels[len(Kernels)-1], t.TempDir()
	if out, err := exec.Command(script("build-stampnic"), kernel, dir).CombinedOutput(); err != nil {
		t.Fatalf("building stampnic: %v\n%s", err, out)
	}
	runGuests(t, pattern, []string{kernel}, []string{
		nicsVariable + "=virtio-net-pci e1000e", stampnicVariable + "=" + filepath.Join(dir, "stampnic.ko"),
	})
}

// RunOnKernelWithNICs is RunOnKernels with a pair of adapters for each of some QEMU models, and without stampnic.
func RunOnKernelWithNICs(t *testing.T, pattern, kernel, models string) {
	t.Helper()
	runGuests(t, pattern, []string{kernel}, []string{nicsVariable + "=" + models})
}

// HasNICs reports whether this is a guest with adapters.
func HasNICs() bool { return os.Getenv(nicsVariable) != "" }

// RunOnArm64 runs a shell script as root in an arm64 guest that has busybox and
// a rawlat built from this checkout, and returns what the guest printed.
func RunOnArm64(t *testing.T, commands string) string {
	t.Helper()
	Slow(t)
	for _, program := range []string{"qemu-system-aarch64", "cpio", "depmod", "apt-cache"} {
		Program(t, program)
	}
	binary := filepath.Join(t.TempDir(), "rawlat")
	// With the flags of "make dist", so that one of the two finds the packages compiled.
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", binary, "./cmd/rawlat")
	build.Dir, build.Env = Module(), append(os.Environ(), "CGO_ENABLED=0", "GOARCH=arm64")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building rawlat for arm64: %v\n%s", err, out)
	}
	guest := exec.Command(script("in-arm64"), binary, commands)
	guest.Env = append(os.Environ(), guestTimeout)
	out, err := guest.CombinedOutput()
	if err != nil {
		t.Fatalf("in the guest: %v\n%s", err, out)
	}
	return string(out)
}
