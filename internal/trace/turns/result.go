package turns

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Result is the summary of a run, with what only a trace has.
type Result struct {
	*analysis.Summary
	// Elapsed is nil for a trace of a port.
	Elapsed *Elapsed `json:"elapsed_ns"`
	Causes  []Cause  `json:"causes"`
	// Turns has the slowest of AllTurns, in the order of time.
	Turns    []Turn `json:"turns"`
	AllTurns int    `json:"turn_count"`
	// Connections has the busiest of AllConnections.
	Connections    []Connection `json:"connections"`
	AllConnections int          `json:"connection_count"`
	LostEvents     int64        `json:"lost_events"`
	// ClockRate is by how many parts in a million the server's clock was found to run faster than the client's.
	ClockRate float64 `json:"clock_rate_ppm,omitempty"`

	command *record.Trace // that Elapsed is of
}

// Summarize analyses the turns.
func (t *Trace) Summarize() (*Result, error) {
	var d *dealer
	summary, err := analysis.SummarizeRun(func(handle func(record.Entry) error) error {
		d = newDealer(t, handle)
		return t.deal(d)
	})
	if err != nil {
		return nil, err
	}
	t.adapt(summary)
	r := &Result{
		Summary: summary, Causes: d.causes.named(), Turns: d.slowest.list(t), AllTurns: d.slowest.count,
		Connections: append([]Connection{}, t.census.busiest...), AllConnections: t.census.connections,
		ClockRate: t.drift.rate * 1e6,
	}
	for i := range r.Connections {
		r.Connections[i].finish(t)
		if d.unproven {
			r.Connections[i].Network = 0
		}
	}
	for _, s := range slices.Backward(t.distinctSources()) { // so that the client's command is the one that stays
		r.LostEvents += s.lost
		if elapsed, err := elapsedOf(s); err != nil {
			return nil, err
		} else if elapsed != nil {
			r.Elapsed, r.command = elapsed, s.header.Trace
			t.noteCommand(r, s)
		}
	}
	t.noteCost(r, d.setAside)
	return r, nil
}

// adapt takes from a summary what holds only for probes that rawlat itself sends.
func (t *Trace) adapt(summary *analysis.Summary) {
	summary.Header.Kind, summary.Header.Plan.Rounds = record.KindTrace, summary.Rounds
	summary.Fits = nil // a program's larger replies are other work, not more of the same
	// A program rests and answers when it likes, and every turn in a series had its reply.
	summary.Outages, summary.OutageCount = []analysis.Outage{}, 0
	summary.Withdraw(notice.Outage)
	summary.Concerns.Withdraw(notice.Outage)
	for i, s := range t.plan.series {
		found := summary.Series[i]
		found.JoinedShare = new(s.joinedShare())
		if s.view != fromBoth { // one end cannot tell when the bytes were at the other
			found.Bandwidth = 0
		}
		for k := 0; s.view == fromServer && k < len(found.Slowest); k++ {
			found.Slowest[k].Lanes = nil // those are drawn on the client's clock
		}
	}
}
