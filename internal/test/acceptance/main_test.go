// Package acceptance drives the built program over real sockets and real hooks.
// Tests named TestKernel... also run on Debian's kernels under QEMU.
package acceptance

import (
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The newer kernel lies between the older one and the host's, so it runs only the tests that attach the stamper and the tracer.
func TestOnDebianKernels(t *testing.T) {
	testenv.RunOnKernels(t, "^TestKernel", testenv.Kernels[0])
	pattern := "^TestKernel(SegmentsAddUp|Coexists|Traces)"
	if testenv.Exhaustive() {
		pattern = "^TestKernel"
	}
	testenv.RunOnKernels(t, pattern, testenv.Kernels[1:]...)
}

// Most runs block, so that they do not depend on two idle cores, and are short.
const (
	layers = "--layers eth,udp,tcp,handshake"
	brief  = "--wait block --rounds 2 --count 200"
	// endless is stopped by its test.
	endless = "--wait block --rounds 5000 --count 1M"
)

var socketLayers = []record.Layer{record.Eth, record.UDP, record.TCP, record.Handshake}

// unit is a delay that stands well clear of noise, which in a guest is large.
func unit() time.Duration {
	if testenv.InGuest() {
		return 4 * time.Millisecond
	}
	return 500 * time.Microsecond
}

func p50(stats *analysis.Stats) time.Duration {
	if stats == nil {
		return 0
	}
	return stats.P50.Value.Duration()
}

// least is the figure to use where a busy machine could move the median: noise only ever adds.
func least(stats *analysis.Stats) time.Duration { return stats.Min.Duration() }

func near(t *testing.T, what string, got, want, tolerance time.Duration) {
	t.Helper()
	if (got - want).Abs() > tolerance {
		t.Errorf("%s is %v, want %v within %v", what, got, want, tolerance)
	}
}

// wantSplit checks that nearly every exchange of a series is split into the three components.
func wantSplit(t *testing.T, s *analysis.Series) {
	t.Helper()
	if wantComponents(t, s); s.StampSource != "ebpf" || s.StampedShare < 0.98 {
		t.Errorf("%s: source %q, share %v (%d unstamped, %d out of order)",
			s.ID, s.StampSource, s.StampedShare, s.Unstamped, s.OutOfOrder)
	}
}

// wantComponents checks that a series has the three components, and that only a last ACK is unattributed.
func wantComponents(t *testing.T, s *analysis.Series) {
	t.Helper()
	c, lastACK := s.Components, s.Segments.Named("prober last ACK") != nil
	if c.Network == nil || c.Stack == nil || c.Userspace == nil || (c.Unattributed != nil) != lastACK {
		t.Errorf("%s: the components are %+v", s.ID, c)
	}
}

func hasLayers(summary *analysis.Summary, want ...record.Layer) bool {
	return !slices.ContainsFunc(want, func(layer record.Layer) bool {
		return !slices.ContainsFunc(summary.Series, func(s *analysis.Series) bool { return s.Layer == layer })
	})
}
