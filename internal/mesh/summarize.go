package mesh

import (
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Summarize is rawlat.Server's Summarize: it reduces one pair's run by the analysis that every run gets.
func Summarize(file *record.Reader) (pairs []record.Pair, warnings, notes []string, err error) {
	summary, err := analysis.Summarize(file)
	if err != nil {
		return nil, nil, nil, err
	}
	for _, series := range summary.Series {
		pair := pairOf(series)
		pair.Loopback = summary.Header.Hosts[0].Path.Loopback
		if pairs = append(pairs, pair); series.Caveat != "" {
			warnings = append(warnings, string(series.Layer)+": "+series.Caveat)
		}
	}
	for _, warning := range summary.Warnings {
		// What concerns one pair's figures or path is said of the whole mesh, by its report.
		if !strings.HasPrefix(warning, string(summary.Series[0].Layer)+" ") && !strings.HasPrefix(warning, "the traffic never left") {
			warnings = append(warnings, warning)
		}
	}
	return pairs, warnings, summary.Notes, nil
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
