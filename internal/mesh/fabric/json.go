package fabric

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

type seriesID struct {
	Layer     record.Layer     `json:"layer"`
	Operation record.Operation `json:"operation,omitempty"`
	Size      record.Size      `json:"size_bytes"`
	Rail      string           `json:"rail,omitempty"`
}

type nodeDocument struct {
	record.Node
	Rank int     `json:"rank"`
	Gap  *string `json:"gap"` // why it is out of the whole mesh
}

type seriesDocument struct {
	seriesID
	Measured  int                      `json:"measured"`
	Failed    int                      `json:"failed"`
	OverPairs map[string]time.Duration `json:"median_rtt_over_pairs_ns"`
	Groups    []Group                  `json:"groups"`
	SlowNodes []SlowNode               `json:"slow_nodes"`
	Outliers  []slowPairDocument       `json:"outliers"`
	Slowest   []slowPairDocument       `json:"slowest"`
	Together  nullable                 `json:"concurrent_rtt_ns"`
	Apart     nullable                 `json:"isolated_rtt_ns"`
}

type slowPairDocument struct {
	Client  int32         `json:"client"`
	Server  int32         `json:"server"`
	RTT     time.Duration `json:"rtt_ns"`
	Usual   time.Duration `json:"usual_ns"`
	Alone   nullable      `json:"alone_ns"`
	Lost    int32         `json:"lost"`
	Cause   Cause         `json:"cause,omitzero"`
	Verdict Verdict       `json:"verdict,omitempty"`
}

type pairDocument struct {
	Client int32 `json:"client"`
	Server int32 `json:"server"`
	seriesID
	RTT       *statsDocument         `json:"rtt_ns"`
	Error     *string                `json:"error"`
	Sent      int32                  `json:"sent"`
	Lost      int32                  `json:"lost"`
	Resent    int32                  `json:"retransmitted,omitempty"`
	Bound     string                 `json:"network_within,omitempty"`
	Stamps    string                 `json:"stamp_source,omitempty"`
	Typical   record.Split           `json:"typical_ns,omitzero"`
	Bandwidth float32                `json:"bits_per_second,omitempty"`
	Loopback  bool                   `json:"loopback,omitempty"`
	Alone     *statsDocument         `json:"alone_rtt_ns,omitempty"`
	Counters  []record.CounterChange `json:"counters,omitempty"`
}

type statsDocument struct {
	Min  nullable `json:"min"`
	P50  nullable `json:"p50"`
	P99  nullable `json:"p99"`
	P999 nullable `json:"p999"`
	Max  nullable `json:"max"`
	Mean nullable `json:"mean"`
}

type nullable = *time.Duration

func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

func statsOf(p *Pair) *statsDocument {
	if p == nil || p.Failure() != "" {
		return nil
	}
	s := p.RTT
	return &statsDocument{orNull(s.Min), orNull(s.P50), orNull(s.P99), orNull(s.P999), orNull(s.Max), orNull(s.Mean)}
}

func (s *Series) id() seriesID { return seriesID{s.Layer, s.Operation, s.Size, s.Rail} }

func (s *Series) document() seriesDocument {
	slowPairs := func(pairs []SlowPair) []slowPairDocument {
		documents := []slowPairDocument{}
		for _, p := range pairs {
			d := slowPairDocument{p.Client, p.Server, p.Median(), p.Usual, nil, p.Lost, p.Cause, p.Verdict}
			if alone := s.Alone(p.Pair); alone != nil {
				d.Alone = new(alone.Median())
			}
			documents = append(documents, d)
		}
		return documents
	}
	d := seriesDocument{
		seriesID: s.id(), Measured: len(s.Pairs) - s.Failed, Failed: s.Failed,
		Groups: append([]Group{}, s.Groups...), SlowNodes: append([]SlowNode{}, s.SlowNodes...),
		Outliers: slowPairs(s.Outliers), Slowest: slowPairs(s.Slowest), Together: orNull(s.Together),
		Apart: orNull(s.Apart),
	}
	if len(s.Distribution) > 0 {
		d.OverPairs = map[string]time.Duration{
			"min": s.Quantile(0), "p10": s.Quantile(0.1), "p50": s.Quantile(0.5), "p90": s.Quantile(0.9),
			"max": s.Quantile(1),
		}
	}
	return d
}

// WriteJSON writes the document of --json, a pair a line. Half a million pairs are too many to hold as text.
func (m *Mesh) WriteJSON(out io.Writer) error {
	plan := m.Header.Mesh
	nodes, series := []nodeDocument{}, []seriesDocument{}
	for rank, node := range plan.Nodes {
		nodes = append(nodes, nodeDocument{Node: node, Rank: rank})
	}
	for _, gap := range m.Gaps {
		if gap.Layer == "" {
			nodes[gap.Node].Gap = &gap.Reason
		}
	}
	for _, s := range m.Series {
		series = append(series, s.document())
	}
	header := m.Header
	header.Mesh = &record.Mesh{
		Launcher: plan.Launcher, Isolated: plan.Isolated, Sample: plan.Sample, Pairs: plan.Pairs, Wait: plan.Wait,
	}
	opening, err := json.MarshalIndent(struct {
		Partial bool             `json:"partial"`
		Series  []seriesDocument `json:"series"`
		Gaps    []record.Gap     `json:"gaps"`
		record.Notices
		Header record.Header  `json:"header"`
		Nodes  []nodeDocument `json:"nodes"`
	}{
		m.Partial, series, append([]record.Gap{}, m.Gaps...),
		m.Notices, header, nodes,
	}, "", "  ")
	if err != nil {
		return err
	}
	w := bufio.NewWriter(out) // keeps its first error for Flush
	_, _ = w.Write(bytes.TrimSuffix(opening, []byte("\n}")))
	_, _ = w.WriteString(",\n  \"pairs\": [")
	separator := "\n    "
	for _, s := range m.Series {
		for i := range s.Pairs {
			p := &s.Pairs[i]
			line, err := json.Marshal(pairDocument{
				p.Client, p.Server, s.id(), statsOf(p), orNull(p.Failure()), p.Sent, p.Lost, p.Retransmitted, p.Bound(),
				p.Stamps(), p.Typical, p.Bandwidth, p.Loopback, statsOf(s.Alone(p)), p.Counters(),
			})
			if err != nil {
				return err
			}
			_, _ = w.WriteString(separator)
			_, _ = w.Write(line)
			separator = ",\n    "
		}
	}
	_, _ = w.WriteString("\n  ]\n}\n")
	return w.Flush()
}

// MarshalJSON is for a report on several files, in which a mesh is one element.
func (m *Mesh) MarshalJSON() ([]byte, error) {
	var document bytes.Buffer
	err := m.WriteJSON(&document)
	return document.Bytes(), err
}
