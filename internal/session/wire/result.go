package wire

import (
	"encoding/json"
	"sync"
	"syscall"

	"github.com/klauspost/compress/zstd"

	"github.com/rawlat/rawlat/internal/host/events"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Result is one host's answer to a Collect.
type Result struct {
	Source   record.Source          `json:"source"`
	CPU      *record.Scheduled      `json:"cpu,omitempty"`
	Usage    record.Usage           `json:"usage,omitzero"`
	Pairs    []PairResult           `json:"pairs"`
	Activity *Activity              `json:"activity,omitempty"`
	Counters []record.CounterChange `json:"counters,omitempty"`
	Hooks    []record.Hook          `json:"hooks,omitempty"`
	Veth     *Veth                  `json:"veth,omitempty"` // if the host's interface is one
	Sampled
}

// Veth is the index of a virtual Ethernet device, and that of its other end in the namespace of that end.
type Veth struct {
	Index int `json:"index"`
	Peer  int `json:"peer"`
}

// PairResult holds the rows that were asked for of one pair.
type PairResult struct {
	Own record.Columns `json:"own"` // the endpoint's stamps
	Report
	Watched probe.Stamps   `json:"watched"`           // by the host's source of stamps
	Further []probe.Stamps `json:"further,omitempty"` // by the plugins' stampers
	// Saw has a bit for each request that a reflector answered.
	Saw     []byte        `json:"saw,omitempty"`
	Resends []live.Resend `json:"resends,omitempty"`
	// Blocked means that some of the rows waited for the loop while its socket was full.
	Blocked bool `json:"blocked,omitempty"`

	// Only the prober has these.
	First            uint32          `json:"-"` // the sequence number of the first row
	Cookies          []uint64        `json:"-"` // of each handshake's socket
	Errnos           []syscall.Errno `json:"-"` // by row; nil if no exchange met an error
	Late, Duplicates int             `json:"-"`
}

// Report is what an endpoint says of a batch as a whole.
type Report struct {
	record.Notices
	Holds     []record.Unstamped `json:"holds,omitempty"`
	Placement record.Placement   `json:"placement,omitzero"`
	Transfers []record.Transfer  `json:"transfers,omitempty"`
}

// Activity is a record.Activity on its way to the prober, which alone knows whether a dropped probe was lost.
type Activity struct {
	record.Activity
	Dropped []events.Drop `json:"dropped,omitempty"`
}

// relabel gives a box's stamps its place on the path. Every box calls itself record.Observer, and only
// the prober knows that it is the second or the third.
func (r *Result) relabel(role record.Role) {
	rename := func(host *record.Role) {
		if *host == record.Observer {
			*host = role
		}
	}
	for _, pair := range r.Pairs {
		for _, stamps := range append(pair.Further, pair.Watched) {
			for i := range stamps.Columns {
				rename(&stamps.Columns[i].Host)
			}
			for i := range stamps.Holds {
				rename(&stamps.Holds[i].Host)
			}
		}
	}
}

var (
	packer = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil,
			zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
	})
	unpacker = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxResponse))
	})
)

// Pack moves the response's Result into Packed.
func (r *Response) Pack() error {
	encoder, err := packer()
	if err != nil {
		return err
	}
	text, err := json.Marshal(r.Result)
	r.Result, r.Packed = nil, encoder.EncodeAll(text, nil)
	return err
}

func (r *Response) unpack() error {
	decoder, err := unpacker()
	if err != nil {
		return err
	}
	text, err := decoder.DecodeAll(r.Packed, nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, &r.Result)
}
