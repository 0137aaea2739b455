//go:build !static

package verbs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// BenchmarkFigureAgainstPerftest reports rawlat's median RC SEND on rxe over
// that of ib_send_lat. The guest's CPU is emulated, so it is only a rough check.
func BenchmarkFigureAgainstPerftest(b *testing.B) {
	const unit = "emulated-ratio"
	testenv.Program(b, "ib_send_lat")
	if testenv.InGuest() {
		target.Show(b, unit, ratioToPerftest(b))
		return
	}
	testenv.Program(b, "qemu-system-x86_64")
	self, err := os.Executable()
	must(b, err)
	for _, kernel := range testenv.Kernels {
		guest := exec.Command(filepath.Join(testenv.Module(), "scripts", "in-vm"), "--kernel", kernel, "--share", b.TempDir(),
			"env", "RAWLAT_TEST_GUEST="+kernel, self, "-test.run", "^$", "-test.bench", b.Name(), "-test.benchtime", "1x")
		guest.Env = append(os.Environ(), "IN_VM_TIMEOUT=600")
		target.Show(b, "linux-"+kernel+"-"+unit, figure(b, guest, `([\d.]+) `+unit))
	}
}

func ratioToPerftest(b *testing.B) float64 {
	const pairs, count = 7, 500
	shell(b, filepath.Join(testenv.Module(), "scripts", "rxe-pair"))
	runtime.LockOSThread()
	spec, _ := specs(RCSend, rxe0, rxe1)
	f := rxeFlow(b, Config{}, spec)
	var ratios []float64
	for i := range pairs {
		perftest := fmt.Sprintf("ib_send_lat -F -x 1 -s 64 -n %d -p %d", count, 19000+i)
		script := fmt.Sprintf(`%[1]s -d rxe1 >/dev/null & until ss -Hltn | grep -q :%[2]d; do sleep 0.1; done; %[1]s -d rxe0 127.0.0.1; wait`, perftest, 19000+i)
		// The columns are bytes, iterations, then the least, greatest and typical half round trip.
		half := figure(b, exec.Command("sh", "-c", script), `(?m)^\s*64\s+\d+\s+\S+\s+\S+\s+(\S+)`)
		near, far := f.batches(64, count)
		near.Stamps, far.Stamps = record.SourceNone, record.SourceNone
		ratios = append(ratios, float64(median(roundTrips(f.run(b, near, far))))/(2*half*float64(time.Microsecond)))
	}
	b.Logf("ratios: %.2f", ratios)
	return median(ratios)
}

// figure runs a command and reads the number that a pattern finds in its output.
func figure(b *testing.B, cmd *exec.Cmd, pattern string) float64 {
	out, err := cmd.CombinedOutput()
	match := regexp.MustCompile(pattern).FindSubmatch(out)
	if err != nil || match == nil {
		b.Fatalf("%v\n%s", err, out)
	}
	if testing.Verbose() {
		b.Logf("%s", out)
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	must(b, err)
	return value
}
