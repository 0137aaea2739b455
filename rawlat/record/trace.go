package record

import "net/netip"

// KindTrace is the kind of a file that "rawlat trace" wrote.
const KindTrace Kind = "trace"

// traceFormat is the version of those files, whose lines a reader of FormatVersion does not know.
const traceFormat = 2

func formatOf(kind Kind) int {
	if kind == KindTrace {
		return traceFormat
	}
	return FormatVersion
}

// Trace says what a trace followed.
type Trace struct {
	Port uint16 `json:"port,omitempty"`
	// Program is the name of the command. Its arguments are not kept, since they may hold what it sends.
	Program string `json:"program,omitempty"`
	Rank    *Rank  `json:"rank,omitempty"`
	// Launcher means that the command starts the ranks of a job, as mpirun does.
	Launcher bool `json:"launcher,omitempty"`
}

// Events is a stretch of what one host's kernel reported to a trace.
type Events struct {
	Host int `json:"host,omitempty"` // an index into Header.Hosts
	// Clock is the host's clock as the trace began or ended. Only a host's first and last stretch have it.
	Clock Stamp `json:"clock_ns,omitempty"`
	// Lost counts the events that are missing between the previous stretch and this one.
	Lost uint32 `json:"lost,omitempty"`
	// Unfollowed counts the times that there was no room for another connection.
	Unfollowed uint32 `json:"unfollowed,omitempty"`

	Opened []Connection `json:"opened,omitempty"`
	// Packed holds the events, as docs/result-file.md specifies.
	Packed []byte `json:"packed,omitempty"`
	// Activity is what else the host did, with Plan.Explain. The Pair of each of its events is a thread's id.
	Activity *Activity `json:"activity,omitempty"`
}

// Connection is one end of a TCP connection.
type Connection struct {
	ID    uint32         `json:"id"` // what the events of its host call it
	Local netip.AddrPort `json:"local"`
	Peer  netip.AddrPort `json:"peer"`
	// Key is a digest of the two initial sequence numbers, and so is equal at both ends.
	Key uint64 `json:"key,string"`
	// Connected means that this end made the connection, and the other accepted it.
	Connected bool `json:"connected,omitempty"`
	// Sent and Received are the bytes from before the trace took it up.
	Sent     int64 `json:"sent,omitempty"`
	Received int64 `json:"received,omitempty"`
}
