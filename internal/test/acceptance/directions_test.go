package acceptance

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func TestLossIsPlacedInItsDirection(t *testing.T) {
	t.Parallel()
	for _, replies := range []bool{false, true} {
		n, _ := rig.Serving(t)
		n.DropComingIn(map[bool]*netlab.Host{false: n.Reflector, true: n.Prober}[replies], "meta l4proto udp numgen inc mod 20 == 13")
		for _, flags := range []string{"--count 200 --rounds 2", "--count 2400 --rate 2k --stamps socket", "--count 600 --rate 2k --stamps none"} {
			run := n.Run("--wait block --layers udp --detail", flags).Expect(0, "Each direction")
			s := run.Summary().Series[0]
			there, other := *s.Directions.Request.Lost, *s.Directions.Reply.Lost
			if replies {
				there, other = other, there
			}
			if s.Lost < s.Sent/25 || there != s.Lost || other != 0 || s.Directions.Unplaced != 0 {
				t.Errorf("%s, replies dropped %v: of %d lost, %d are placed there and %d in the other direction", flags, replies, s.Lost, there, other)
			}
		}
	}
}

func TestAQueueIsPlacedInItsDirection(t *testing.T) {
	testenv.Slow(t)
	n, _ := rig.Serving(t)
	rig.Must(t, n.Prober.Sysctl("ipv4/tcp_congestion_control", "reno")) // BBR lets a queue run empty
	n.Shell(n.Middle, "tc qdisc add dev "+netlab.ReflectorPort+" root tbf rate 20mbit burst 3k limit 30k")
	loaded := n.Measure("--wait block --layers udp --load=0,1 --rate 500 --count 600").Series[1]
	request, reply := p50(loaded.Directions.Request.Excess), p50(loaded.Directions.Reply.Excess)
	if request < 500*time.Microsecond || reply > request/10 {
		t.Errorf("a queue towards the reflector gives the request %v and the reply %v", request, reply)
	}
}
