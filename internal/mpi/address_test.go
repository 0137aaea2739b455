package mpi

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/rawlat/rawlat/internal/mpi/carrier"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestTheOtherLayersTakeMPIsLinkFirst(t *testing.T) {
	at := func(iface, prefix string) address { return address{iface, netip.MustParsePrefix(prefix)} }
	own := []address{at("docker0", "172.17.0.1/16"), at("eth0", "10.0.0.1/24"), at("ens1", "10.1.0.1/24")}
	far := []address{at("docker0", "172.17.0.1/16"), at("tun0", "10.8.0.2/24"), at("eth0", "10.0.0.2/24"),
		at("ens2", "10.1.0.2/24")}
	apart := [2]carrier.Rank{{Host: record.Host{BootID: "a"}}, {Host: record.Host{BootID: "b"}}}
	roce := carrier.Carrier{Via: "mlx5_0", Link: record.Link{Over: []string{"ens2"}}}
	for name, c := range map[string]struct {
		ranks    [2]carrier.Rank
		carriers [2][]carrier.Carrier
		want     string
	}{
		"TCP":      {apart, [2][]carrier.Carrier{{{Peer: far[3].Prefix.Addr()}}}, "[10.1.0.2 10.0.0.2 10.8.0.2]"},
		"RoCE":     {apart, [2][]carrier.Carrier{{roce}, {roce}}, "[10.1.0.2 10.0.0.2 10.8.0.2]"},
		"unknown":  {apart, [2][]carrier.Carrier{}, "[10.0.0.2 10.1.0.2 10.8.0.2]"},
		"one host": {want: "[127.0.0.1]"},
	} {
		if got := fmt.Sprint(waysTo(c.ranks, carrier.Finding{Carriers: c.carriers}, far, own)); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}
