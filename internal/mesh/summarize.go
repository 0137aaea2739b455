package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// AsAgent returns a context under which a rawlat.Server also acts as a mesh's agent.
// For adjust, which may be nil, see agent.Options.
func AsAgent(ctx context.Context, adjust func(json.RawMessage) ([]probe.Layer, error)) context.Context {
	return agent.WithOptions(ctx, agent.Options{Summarize: summarize, Adjust: adjust})
}

// summarize reduces one pair's run, round by round, by the analysis that every run gets.
func summarize(run agent.Run) (agent.Outcome, error) {
	summary, err := analysis.SummarizeRun(run)
	if err != nil {
		return agent.Outcome{}, err
	}
	if len(summary.Series) != 1 {
		return agent.Outcome{}, errors.New("a pair's run must have one series")
	}
	var warnings, notes []string
	series := summary.Series[0]
	pair := pairOf(series)
	// Two RDMA ports of one host have the wire between them, though their addresses have loopback.
	ports := distinct(portOf(series, record.Prober), portOf(series, record.Reflector))
	pair.Loopback = summary.Header.Hosts[0].Path.Loopback && len(ports) < 2
	if series.Caveat != "" {
		warnings = append(warnings, string(series.Layer)+": "+series.Caveat)
	}
	// A remark stands for the whole mesh, so it must hold no figure of one pair.
	for _, warning := range summary.Warnings {
		_, general, _ := strings.Cut(warning, ": ")
		switch {
		case strings.Contains(warning, "never left"), strings.Contains(warning, "waiting for a CPU"): // the report counts these pairs
		case strings.HasPrefix(warning, series.Name):
			warnings = append(warnings, series.Name+", in some pairs: "+strings.Replace(general, "bare ", "", 1))
		default:
			warnings = append(warnings, warning)
		}
	}
	for _, note := range summary.Notes {
		if strings.HasPrefix(note, "Not split") {
			note = "Not split into components: " + series.Name + "."
		}
		notes = append(notes, note)
	}
	for _, port := range ports {
		notes = append(notes, fmt.Sprintf("Nodes ran %s on %s.", series.Layer, port))
	}
	return agent.Outcome{Pair: &pair, Warnings: warnings, Notes: notes}, nil
}

// portOf names the RDMA port that one end chose, if it chose one.
func portOf(series *analysis.Series, role record.Role) string {
	settings := map[string]string{}
	for _, fact := range series.Settings[role] {
		settings[fact.Name] = fact.Value
	}
	if settings["device"] == "" {
		return ""
	}
	return settings["device"] + " port " + settings["port"]
}

func distinct(names ...string) []string {
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

func pairOf(s *analysis.Series) record.Pair {
	pair := record.Pair{
		Layer: s.Layer, Operation: s.Conditions.Operation, Size: s.Size, Sent: s.Sent, Lost: s.Lost,
		Bandwidth: s.Bandwidth, Stamps: record.Source(s.StampSource),
		RunQueue: float32(max(s.RunQueue[record.Prober], s.RunQueue[record.Reflector])),
	}
	if s.RTT == nil {
		pair.Error = "no reply came back"
		return pair
	}
	whole := func(n analysis.Nanos) time.Duration {
		if !n.Known() {
			return 0
		}
		return n.Duration()
	}
	pair.RTT = &record.Spread{
		Min: whole(s.RTT.Min), P50: whole(s.RTT.P50.Value), P99: whole(s.RTT.P99.Value), P999: whole(s.RTT.P999.Value),
		Max: whole(s.RTT.Max), Mean: whole(s.RTT.Mean.Value),
	}
	if s.Rate > 0 {
		pair.Elapsed = time.Duration(float64(s.Sent-s.Lost) / s.Rate * float64(time.Second))
	}
	if j := s.Typical; j != nil {
		pair.Typical = record.Split{
			Network: whole(j.In(analysis.Network)), Stack: whole(j.In(analysis.Stack)),
			Userspace: whole(j.In(analysis.Userspace)), Unattributed: whole(j.In(analysis.Unattributed)),
		}
	}
	return pair
}
