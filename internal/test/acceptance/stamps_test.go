package acceptance

import (
	"fmt"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// On a veth the last ACK crosses the bridge inside connect(), so the bridge's time could pass for the prober's.
func TestTheBridgeDoesNotMoveTheHandshakesStack(t *testing.T) {
	testenv.Root(t)
	const crossing = 7 * time.Microsecond
	type floor struct{ stack, network time.Duration }
	lower := func(f *floor, delay time.Duration) {
		s := rig.Lab(t, "--layers handshake --wait block --rounds 2 --count 2000 --inject switch="+
			fmt.Sprint(delay.Nanoseconds(), "ns")).Expect(0).Summary().Series[0]
		f.stack, f.network = min(f.stack, least(s.Components.Stack)), min(f.network, least(s.Components.Network))
	}
	// Further labs bring a floor down to the truth, never past it. An idle injector is in both.
	idle, delayed := floor{time.Hour, time.Hour}, floor{time.Hour, time.Hour}
	for tries := 10; ; tries-- {
		lower(&idle, time.Nanosecond)
		lower(&delayed, crossing)
		stack, network := delayed.stack-idle.stack, delayed.network-idle.network
		t.Logf("the stack grew by %v and the network by %v", stack, network)
		if stack.Abs() < crossing/4 && (network-2*crossing).Abs() < crossing/4 {
			return
		}
		if tries == 0 {
			t.Fatalf("want no more stack, and two crossings of %v more network", crossing)
		}
	}
}
