package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Warnings of watch.
const (
	WatchUnfinished record.Code = "watch-unfinished"
	RanksMissing    record.Code = "ranks-missing"
	FileUnreadable  record.Code = "file-unreadable"
	UDPUncounted    record.Code = "udp-uncounted"
	RanksUnwatched  record.Code = "ranks-unwatched"
	OtherNamespace  record.Code = "other-namespace"
	TooFewCores     record.Code = "too-few-cores"
)

// Advice of watch: what kept an MPI library off the link that was wanted.
const (
	PMLIgnoresBTL    record.Code = "pml-ignores-btl"
	PrefersMemory    record.Code = "prefers-shared-memory"
	RanksOnOneHost   record.Code = "ranks-on-one-host"
	LibraryChoseLink record.Code = "library-chose-link"
	FellBackFromRDMA record.Code = "fell-back-from-rdma"
	SpreadOverLinks  record.Code = "spread-over-links"
)
