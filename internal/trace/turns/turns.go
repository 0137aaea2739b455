// Package turns makes a run of the events in trace files. It cuts each connection
// into turns, joins the two hosts' views of a turn by its bytes, and hands the
// result to the analysis as series and rounds. docs/reference/trace.md has the rules.
//
// Whether a connection can be split is known only at its end, so the files are read several times:
// for their connections (source.go), for a census of the turns, for the rounds, and for where a command's time went.
package turns

import (
	"cmp"
	"errors"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Trace is one trace file, or two that join.
type Trace struct {
	sources [2]*source // of the clients and of the servers; one source may be both
	census  *census
	plan    *plan
	costs   costs
	drift   drift

	swapped  bool    // the server was named first
	stranger *source // a far end that has none of the connections
}

// ErrApart is the error for several files that are not two traces with a connection in common.
var ErrApart = errors.New("the traces have no connection in common")

// Open reads one trace file, or a client's and a server's.
func Open(paths ...string) (*Trace, error) {
	if len(paths) > 2 {
		return nil, ErrApart
	}
	var sources []*source
	for _, path := range paths {
		found, err := survey(path)
		if err != nil && len(paths) > 1 {
			return nil, ErrApart // reading the file alone shows why
		} else if err != nil {
			return nil, err
		}
		sources = append(sources, found...)
	}
	t := &Trace{census: newCensus()}
	if len(sources) == 0 || len(sources) > 2 {
		return nil, ErrApart
	}
	a, b := sources[0], sources[len(sources)-1]
	forth, back := a.madeTo(b), b.madeTo(a)
	switch {
	case a != b && forth+back == 0 && len(paths) > 1:
		return nil, ErrApart
	case a != b && forth+back == 0:
		t.stranger, b = b, a
	case a != b && forth == 0 && !a.ofJob() && !b.ofJob():
		a, b, t.swapped = b, a, true
	}
	t.sources = [2]*source{a, b}
	if err := join(t.sources, t.census); err != nil {
		return nil, err
	}
	t.census.keepBusiest()
	t.plan = newPlan(t.census, a.ofJob() || b.ofJob())
	t.costs, t.drift = costsOf(t.sources), t.census.clocks.drift()
	if a.sharesKernel(b) { // and so a clock, unless they are clones of one virtual machine, which the turns then show
		t.drift.uncertainty = 0
	}
	return t, nil
}

// Run gives handle the entries of a run whose exchanges are the turns. It may be called again.
func (t *Trace) Run(handle func(record.Entry) error) error { return t.deal(newDealer(t, handle)) }

func (t *Trace) deal(d *dealer) error {
	if err := d.handle(record.Entry{Header: t.header()}); err != nil {
		return err
	}
	if err := join(t.sources, d); err != nil {
		return err
	}
	if err := d.endRound(); err != nil {
		return err
	}
	a, b := t.sources[client].trailer, t.sources[server].trailer
	if a == nil || b == nil {
		return nil
	}
	return d.handle(record.Entry{Trailer: &record.Trailer{Ended: a.Ended, Stopped: cmp.Or(a.Stopped, b.Stopped)}})
}

func (t *Trace) header() *record.Header {
	own := &t.sources[client].header
	h := &record.Header{
		Format: own.Format, Kind: record.KindRun, Version: own.Version, Started: own.Started, Trace: own.Trace,
		Label: cmp.Or(own.Label, t.sources[server].header.Label),
		Plan:  record.Plan{Stamps: record.SourceEBPF, Explain: t.explains()},
	}
	for _, s := range t.plan.series {
		h.Series = append(h.Series, s.Series)
	}
	onlyServer := t.alone() && t.has(fromServer) && !t.has(fromBoth) && !t.has(fromClient)
	for end, role := range []record.Role{record.Prober, record.Reflector} {
		host := t.sources[end].host
		host.Role, host.Stamps = role, record.SourceEBPF
		if end == client && !onlyServer || end == server && (!t.alone() || t.has(fromBoth) || t.has(fromServer)) {
			h.Hosts = append(h.Hosts, host)
		} else if end == server && t.has(fromClient) { // known only by name, like any peer that runs no rawlat
			h.Hosts = append(h.Hosts, record.Host{Role: role, Name: t.plan.series[0].server.Addr().String()})
		}
	}
	t.warn(h)
	t.note(h)
	return h
}

// alone reports whether there is only one host's trace.
func (t *Trace) alone() bool { return t.sources[client] == t.sources[server] }

func (t *Trace) has(v view) bool {
	for _, s := range t.plan.series {
		if s.view == v && s.reading == forward {
			return true
		}
	}
	return false
}

func (t *Trace) distinctSources() []*source {
	if t.alone() {
		return t.sources[:1]
	}
	return t.sources[:]
}
