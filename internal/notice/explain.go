package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Warnings and notes of --explain.
const (
	NotTraced     record.Code = "not-traced"
	NamesWithheld record.Code = "names-withheld"
	EventsLost    record.Code = "events-lost"
)

// NotSampled says that a host, a batch or a series has no stages, and why.
const NotSampled record.Code = "not-sampled"
