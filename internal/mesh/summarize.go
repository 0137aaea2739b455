package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Serve runs a server that also acts as a mesh's agent. For adjust, which may be nil, see agent.Options.
func Serve(
	ctx context.Context, server rawlat.Server, listener net.Listener, adjust func(json.RawMessage) ([]probe.Layer, error),
) error {
	return agent.Serve(ctx, server, listener, agent.Options{Summarize: summarize, Adjust: adjust})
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
	return outcomeOf(summary), nil
}

// inSomePairs words the warnings that quote one pair's figures so that they hold for a whole mesh.
var inSomePairs = map[record.Code]string{
	notice.NoReply:  "no reply came back",
	notice.Loss:     "exchanges got no reply",
	notice.Unsent:   "the client failed to send probes",
	notice.Outage:   "no reply came for a time",
	notice.OverLink: "the bandwidth exceeds the link's speed, so the traffic took another path",
}

// outcomeOf words its warnings and notes alike for all pairs, so that the coordinator can report each once.
func outcomeOf(summary *analysis.Summary) agent.Outcome {
	series := summary.Series[0]
	o := agent.Outcome{Pair: new(pairOf(series))}
	// Two RDMA ports of one host have the wire between them, though their addresses have loopback.
	ports := distinct(portOf(series, record.Prober), portOf(series, record.Reflector))
	o.Pair.Loopback = summary.Header.Hosts[0].Path.Loopback && len(ports) < 2
	if series.Caveat != "" {
		o.Warn(notice.LayerCaveat, string(series.Layer)+": "+series.Caveat)
	}
	for _, warning := range summary.Warnings {
		c := summary.Codes[warning]
		if general, ok := inSomePairs[c]; ok {
			warning = series.Name + ", in some pairs: " + general
		}
		if c != notice.SameHost && c != notice.WaitForCPU && c != notice.PortErrors { // the report counts those pairs itself
			o.Warn(c, warning)
		}
	}
	for _, note := range summary.Notes {
		c := summary.Codes[note]
		switch c {
		case notice.NotSplit:
			note = "Not split into components: " + series.Name + "."
		case notice.Drift, notice.TwoHumps, notice.PartlySplit: // a mesh has only each pair's median
			continue
		}
		o.Note(c, note)
	}
	if series.Conditions.Rail != "" {
		return o // its name says where it ran
	}
	for _, port := range ports {
		o.Notef(notice.RDMAPort, "Nodes ran %s on %s.", series.Layer, port)
	}
	return o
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
		Retransmitted: s.Retransmitted,
		Bandwidth:     s.Bandwidth, Stamps: record.Source(s.StampSource),
		RunQueue: float32(max(s.RunQueue[record.Prober], s.RunQueue[record.Reflector])),
	}
	if len(s.Counters) > 0 {
		pair.Counters = &s.Counters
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
	for _, segment := range s.Segments {
		if segment.MayHold(analysis.Network) {
			pair.Bound = segment.Name
		}
	}
	if j := s.Typical; j != nil {
		pair.Typical = record.Split{
			Network: whole(j.In(analysis.Network)), Stack: whole(j.In(analysis.Stack)),
			Userspace: whole(j.In(analysis.Userspace)), Unattributed: whole(j.In(analysis.Unattributed)),
		}
	}
	return pair
}
