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
			AddDoubts(path, header)
		}
	}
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
