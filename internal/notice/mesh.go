package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Warnings and notes of a mesh. It also passes on those of its pairs' runs.
const (
	SeriesGivenUp record.Code = "series-given-up"
	MostPairsLose record.Code = "most-pairs-lose"
	CrawlingPairs record.Code = "crawling-pairs"
	UnrankedPairs record.Code = "unranked-pairs"
	MixedStamps   record.Code = "mixed-stamp-sources"
	LoopbackPairs record.Code = "loopback-pairs"
	CrowdedHosts  record.Code = "crowded-hosts"
	LayerCaveat   record.Code = "layer-caveat"
	RDMAPort      record.Code = "rdma-port"
)

// Why a node of a mesh is a gap.
const (
	NodeAbsent  record.Code = "node-absent"
	NodeEnded   record.Code = "node-ended"
	NodeSilent  record.Code = "node-silent"
	NodeFailing record.Code = "node-failing"
)
