// Package fabric analyses a mesh: which nodes are near each other, which nodes
// and pairs are slow, and whether they are slow alone too. docs/reference/mesh.md has the rules.
package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"
	"unique"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The limits of a mesh.
const (
	MaxNodes   = 8192
	MaxSeries  = 256
	MaxResults = 5_000_000 // pairs times series

	maxSentences = 100 // that are taken from a file, of warnings and of notes
)

// Mesh is the results of a mesh, and after Read its findings.
type Mesh struct {
	Header  record.Header
	Names   []string // of the nodes, with the rank where several share a name
	Series  []*Series
	Gaps    []record.Gap
	Partial bool
	Elapsed time.Duration // to the end of the last step
	record.Notices

	results int
}

// Series is every pair at one layer and size.
type Series struct {
	Layer     record.Layer
	Operation record.Operation
	Size      record.Size
	Rail      string // empty unless the mesh has every rail
	Pairs     []Pair
	alone     map[[2]int32]recheck
	Findings

	unjudged Findings // as survey left them
	surveyed int      // how many pairs those cover
}

// Name is a short label, such as "tcp 64".
func (s *Series) Name() string {
	name := string(s.Layer)
	if s.Operation != "" {
		name += " " + string(s.Operation)
	}
	if s.Size > 0 {
		name += " " + units.Size(s.Size)
	}
	if s.Rail != "" {
		name += " rail=" + s.Rail
	}
	return name
}

// Pair is a record.Pair made small, since there may be millions.
type Pair struct {
	Client, Server         int32
	Sent, Lost             int32
	Retransmitted          int32
	RTT                    record.Spread
	Typical                record.Split
	Bandwidth, RunQueue    float32
	failure, stamps, bound unique.Handle[string]
	Loopback               bool
	counters               *[]record.CounterChange
}

// Failure says why the pair has no figures, or is empty.
func (p *Pair) Failure() string { return p.failure.Value() }

// Stamps names the source of the pair's stamps.
func (p *Pair) Stamps() string { return p.stamps.Value() }

// Bound names the unattributed segment that holds the pair's network, or is empty.
func (p *Pair) Bound() string { return p.bound.Value() }

// Median is the median round trip. A pair with too few exchanges for one gets
// its fastest exchange instead, which is a lower bound.
func (p *Pair) Median() time.Duration { return max(p.RTT.P50, p.RTT.Min) }

func (p *Pair) ends() [2]int32 { return [2]int32{p.Client, p.Server} }

// recheck is a pair's measurements alone, one for each try. One that failed is nil.
type recheck []*Pair

// New returns a mesh with no results yet.
func New(header record.Header) (*Mesh, error) {
	if header.Kind != record.KindMesh || header.Mesh == nil {
		return nil, errors.New("the file is not the result of a mesh")
	}
	nodes := header.Mesh.Nodes
	if len(nodes) > MaxNodes {
		return nil, fmt.Errorf("the file has %d nodes, over the limit of %d", len(nodes), MaxNodes)
	}
	m := &Mesh{Header: header, Notices: record.NoNotices()}
	m.remember(header.Notices)
	uses := map[string]int{}
	for _, node := range nodes {
		uses[node.Name]++
	}
	for rank, node := range nodes {
		name := fmt.Sprintf("%.255s", node.Name)
		if uses[node.Name] > 1 {
			name += "#" + strconv.Itoa(rank)
		}
		m.Names = append(m.Names, name)
	}
	return m, nil
}

// Read analyses the rest of a mesh's result file.
func Read(file *record.Reader) (*Mesh, error) {
	m, err := New(file.Header)
	for err == nil {
		var entry record.Entry
		if entry, err = file.Next(); err == nil && entry.Step != nil {
			err = m.Add(entry.Step)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	m.Partial = file.Partial()
	m.boundDoubtedNetwork()
	for _, s := range m.Series {
		s.analyse(len(m.Names), m.oneAtATime())
	}
	m.warn(file.Trailer)
	return m, nil
}

// Add takes in one step, which may come from a damaged file.
func (m *Mesh) Add(step *record.Step) error {
	known := func(node int) bool { return node >= 0 && node < len(m.Names) }
	if m.results += len(step.Pairs) + len(step.Gaps); m.results > MaxResults+MaxResults/10 {
		return fmt.Errorf("the file has more than %s results, which is the limit", units.Count(MaxResults))
	}
	for _, gap := range step.Gaps {
		if !known(gap.Node) {
			return fmt.Errorf("the file is corrupt: it has a gap at node %d of %d", gap.Node, len(m.Names))
		}
		m.Gaps = append(m.Gaps, gap)
		m.Codes.Add(step.Codes[gap.Reason], gap.Reason)
	}
	for _, r := range step.Pairs {
		if !known(r.Client) || !known(r.Server) || r.Client == r.Server {
			return fmt.Errorf("the file is corrupt: it pairs nodes %d and %d of %d", r.Client, r.Server, len(m.Names))
		}
		s, err := m.seriesOf(r)
		if err != nil {
			return err
		}
		s.add(compact(r), step.Recheck)
	}
	for _, skip := range step.Skipped {
		if len(m.Warnings) < maxSentences {
			m.Warnf(notice.SeriesGivenUp, "a series of %s was given up: %s", skip.Layer, skip.Reason)
		}
	}
	m.remember(step.Notices)
	m.Elapsed = step.Offset + step.Elapsed
	return nil
}

func (m *Mesh) seriesOf(r record.Pair) (*Series, error) {
	for _, s := range m.Series {
		if s.Size == r.Size && s.Layer == r.Layer && s.Operation == r.Operation && s.Rail == r.Rail {
			return s, nil
		}
	}
	if len(m.Series) == MaxSeries {
		return nil, fmt.Errorf("the file has more than %d series, which is the limit", MaxSeries)
	}
	s := &Series{Layer: r.Layer, Operation: r.Operation, Size: r.Size, Rail: r.Rail, alone: map[[2]int32]recheck{}}
	m.Series = append(m.Series, s)
	return s, nil
}

func compact(r record.Pair) Pair {
	const fastest = 1e18 // what a float32 holds with room to spare
	p := Pair{
		Client: int32(r.Client), Server: int32(r.Server), Sent: int32(r.Sent), Lost: int32(r.Lost),
		Retransmitted: int32(r.Retransmitted), bound: unique.Make(r.Bound),
		RunQueue: r.RunQueue, Loopback: r.Loopback, stamps: unique.Make(string(r.Stamps)),
	}
	if r.RTT == nil || r.RTT.Min <= 0 || r.RTT.P50 < 0 {
		r.Error = cmp.Or(r.Error, "it has no round trip")
	}
	if r.Counters != nil {
		p.counters = new(counter.Add(nil, *r.Counters...))
	}
	p.failure = unique.Make(r.Error)
	if r.Error == "" {
		p.RTT, p.Typical, p.Bandwidth = *r.RTT, r.Typical, float32(min(max(r.Bandwidth, 0), fastest))
	}
	return p
}

func (s *Series) add(p Pair, again bool) {
	if !again {
		s.Pairs = append(s.Pairs, p)
		return
	}
	try := new(p)
	if p.Failure() != "" {
		try = nil
	}
	if tries := s.alone[p.ends()]; len(tries) < MaxTries {
		s.alone[p.ends()] = append(tries, try)
	}
}

func (p *Pair) betterThan(other *Pair) bool {
	if lossy(p) != lossy(other) {
		return lossy(other)
	}
	return p.Median() < other.Median()
}

// Alone returns a pair's best measurement with no other running, or nil. Disturbances only ever add time.
func (s *Series) Alone(p *Pair) (best *Pair) {
	for _, try := range s.alone[p.ends()] {
		if try != nil && (best == nil || try.betterThan(best)) {
			best = try
		}
	}
	return best
}

// remember adds a file's warnings and notes, up to maxSentences of each.
func (m *Mesh) remember(notices record.Notices) {
	notices.Warnings = notices.Warnings[:min(len(notices.Warnings), max(0, maxSentences-len(m.Warnings)))]
	notices.Notes = notices.Notes[:min(len(notices.Notes), max(0, maxSentences-len(m.Notes)))]
	m.Merge(notices)
}
