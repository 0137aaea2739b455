package rail

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/rawlat/rawlat/rawlat/record"
)

func randomHost(random *rand.Rand, number byte) (h Host) {
	for i := range random.IntN(7) {
		p := Port{
			Device: fmt.Sprint("mlx5_", i), Number: 1, Kind: []Kind{InfiniBand, InfiniBand, RoCE, EFA}[random.IntN(4)],
			Rate: record.BitRate(random.IntN(3)) * 100e9, Bus: fmt.Sprint(random.IntN(9)), LID: uint16(random.IntN(9)),
			GID: netip.AddrFrom16([16]byte{0xfe, 0x80, 14: number, 15: byte(i)}), Bridge: random.IntN(6) == 0,
			Named: random.IntN(9) == 0, OnRoute: random.IntN(6) == 0, Keys: []Key{Key(random.IntN(2)<<15 | 1 + random.IntN(2))},
		}
		if random.IntN(6) == 0 {
			p.Fault = "down"
		}
		h.Ports = append(h.Ports, p)
	}
	return h
}

func TestEveryLinkThatIsOfferedCanWork(t *testing.T) {
	random, offered := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		near, far := randomHost(random, 1), randomHost(random, 2)
		best, err := Choose(near, far, 0)
		all, _ := All(near, far, 0)
		if (err == nil) != (len(best) > 0) {
			t.Fatalf("%d links, with the error %v", len(best), err)
		} else if err != nil {
			continue
		}
		for _, links := range [][]Link{best, Fallbacks(best), all} {
			used := map[netip.Addr]bool{}
			for _, l := range links {
				a, b := l.Near, l.Far
				if a.Bridge || b.Bridge || used[a.GID] || used[b.GID] ||
					l.Fault == nil && (!a.Usable() || !b.Usable() || a.Kind != b.Kind || !a.Keys[0].Reaches(b.Keys[0])) {
					t.Fatalf("between %+v and %+v: %+v", near, far, l)
				}
				used[a.GID], used[b.GID], offered = a.GID.IsValid(), b.GID.IsValid(), offered+1
			}
		}
	}
	if offered < 1000 {
		t.Errorf("only %d links were offered", offered)
	}
}

func TestRoCERailsArePairedBySubnet(t *testing.T) {
	host := func(last byte, subnets ...byte) (h Host) {
		for i, subnet := range subnets {
			gid := netip.AddrFrom4([4]byte{10, subnet, 0, last})
			h.Ports = append(h.Ports, Port{
				Device: fmt.Sprint("mlx5_", i), Number: 1, Kind: RoCE, Rate: 400e9, GID: gid,
				Subnet: netip.PrefixFrom(gid, 16).Masked(),
			})
		}
		return h
	}
	links, err := All(host(1, 1, 2, 3), host(2, 3, 1, 2), 0)
	for _, l := range links {
		if l.Near.Subnet != l.Far.Subnet || l.Fault != nil {
			t.Errorf("%+v", l)
		}
	}
	if len(links) != 3 {
		t.Errorf("%d rails: %v", len(links), err)
	}
}
