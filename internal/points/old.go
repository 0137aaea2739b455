package points

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// firstLayers describes the layers of the first release, whose files do not. Headers leaves out IP.
var firstLayers = map[record.Layer]record.Series{
	record.Eth:       {Title: "raw Ethernet", Transport: record.OverEthernet},
	record.UDP:       {Title: "UDP", Transport: record.OverUDP, Headers: 8},
	record.TCP:       {Title: "TCP", Transport: record.OverTCP, Headers: 32},
	record.Handshake: {Title: "TCP handshake", Headers: 40},
	record.Verbs:     {Title: "RDMA", Transport: record.OverRDMA, Headers: 24},
	record.RoCEEmu:   {Title: "emulated RoCE", Headers: 24},
}

// Layers lists the layers that are known without a file that describes them.
func Layers() []record.Layer { return slices.Sorted(maps.Keys(firstLayers)) }

// Describe returns the title and the transport of one of Layers.
func Describe(layer record.Layer) record.Series { return firstLayers[layer] }

// DescribeOld fills in what a series of an old file does not say of its path and its layer.
func DescribeOld(series *record.Series, header *record.Header) {
	if series.Paths == nil {
		series.Paths = For(series, []record.Role{record.Observer})
		for _, path := range series.Paths {
			addDoubts(path, header)
		}
	}
	series.Holds = uninspected(series, header)
	if series.Title != "" {
		return
	}
	old, known := firstLayers[series.Layer]
	series.Title = cmp.Or(old.Title, string(series.Layer))
	if !known {
		return
	}
	series.Transport, series.Headers = old.Transport, old.Headers
	if host := header.Host(record.Prober); old.Headers > 0 && host != nil && host.Path.Address.Unmap().Is6() {
		series.Headers += 40
	} else if old.Headers > 0 {
		series.Headers += 20
	}
}

// The codes of the doubts that an old file's path may have.
const (
	UnseenQueue  record.Code = "unseen-queue"
	UnseenDriver record.Code = "unseen-driver"
)

// addDoubts gives a path of the first release the doubts that the second wrote into its own.
func addDoubts(path *record.StampPath, header *record.Header) {
	for i := range path.Stops {
		stop := &path.Stops[i]
		link := cmp.Or(header.Host(stop.Host), &record.Host{}).Path
		switch {
		case link.Inspected:
		case stop.Point == record.DevOut && link.Queue != record.NoQueue:
			stop.StandInDoubt = &record.Doubt{Code: UnseenQueue}
		case stop.Point == record.DriverIn && hasRing(link):
			stop.StandInDoubt = &record.Doubt{Code: UnseenDriver}
		}
	}
}

// isFirst reports whether a link was described by the first release, which did not look for queues and rings.
func isFirst(link record.Path) bool { return link.Queue == "" && link.Interface != "" }

func hasRing(link record.Path) bool {
	return link.Ring || isFirst(link) && !link.Virtual && !link.Loopback
}

var (
	// stacked lists the drivers, as ethtool names them, whose devices lie on other devices.
	stacked = []string{"802.1Q VLAN Support", "bonding", "team", "bridge", "macvlan", "ipvlan", "vrf"}
	// ringWaits lists the facts that, where they have a concern, make packets wait in a receive ring.
	ringWaits = []string{"deferred interrupts", "threaded NAPI", "busy polling"}
)

// uninspected returns what an old file's header shows to lie between the hosts' stamps.
// Later hosts inspect themselves, and say so with each batch.
func uninspected(series *record.Series, header *record.Header) (held []record.Unstamped) {
	for _, host := range header.Hosts {
		add := func(applies bool, name string) {
			if applies && !host.Path.Inspected {
				held = append(held, record.Unstamped{Host: host.Role, Name: name})
			}
		}
		add(isFirst(host.Path) && host.Stamps == record.SourceEBPF &&
			slices.Contains(stacked, host.Path.Driver), "queue")
		for _, fact := range host.Facts {
			add(slices.Contains(ringWaits, fact.Name) && fact.Concern != "" && hasRing(host.Path), fact.Name)
		}
		// A TCP segment that never left its kernel gets its socket timestamp only after netfilter.
		tcp := cmp.Or(series.Transport, firstLayers[series.Layer].Transport) == record.OverTCP
		add(tcp && host.Stamps == record.SourceSocket && withinOneKernel(header), "IP input and firewall")
	}
	return held
}

func withinOneKernel(header *record.Header) bool {
	// A macvlan or ipvlan has an adapter under it, but hands packets for its siblings straight to them.
	onAdapter := func(path record.Path) bool {
		return !path.Virtual && !path.Loopback && path.Driver != "macvlan" && path.Driver != "ipvlan"
	}
	near, far := header.Host(prober), header.Host(reflector)
	return near != nil && far != nil && near.BootID != "" && near.BootID == far.BootID &&
		(!onAdapter(near.Path) || !onAdapter(far.Path))
}
