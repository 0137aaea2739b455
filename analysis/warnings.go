package analysis

import (
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/timeline"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// Background work keeps a spinning thread off its CPU for a few percent of
	// the time. A blocking one is also on the run queue during every wake-up.
	contendedSpinning, contendedBlocking = 0.10, 0.20
	// An open loop that achieves less of its rate than this has fallen behind.
	keptUp = 0.99
)

// warn adds what went wrong in the run.
func (s *Summary) warn(trailer *record.Trailer) {
	if trailer == nil {
		s.Warnf(notice.Partial, "partial result: the file was cut short, and holds %d whole rounds", s.Rounds)
	} else if trailer.Stopped != "" {
		s.Warnf(notice.Partial, "partial result: the run stopped after %d rounds: %s", s.Rounds, trailer.Stopped)
	}
	s.warnOfOutages()
	s.warnOfRDMA()
	s.warnOfPlacement()
	s.warnOf(notice.NotMeasured, "no probe was sent before the run ended; measure for longer, or fewer series",
		func(series *Series) (string, bool) {
			return "", series.Sent+series.Unsent == 0 && !s.Partial && s.Header.Plan.Duration > 0
		})
	s.warnOf(notice.NoReply, "no reply came back", func(series *Series) (string, bool) {
		return "", series.Sent > 0 && series.Lost == series.Sent
	})
	s.warnOf(notice.Loss, "exchanges got no reply", func(series *Series) (string, bool) {
		return units.Percent(series.LostShare()) + " lost", P99.ReachedBy(series.LostShare()) &&
			series.Lost < series.Sent
	})
	s.warnOf(notice.Unsent, "this host failed to send probes, which are not counted as lost",
		func(series *Series) (string, bool) {
			return fmt.Sprintf("%s: %.200s", units.Count(series.Unsent), series.sendError), series.Unsent > 0
		})
	s.warnOfFlows()
	s.warnOfStragglers()
	s.warnOf(notice.WaitForCPU,
		"the round trips include waiting for a CPU, which is not the network's doing; "+s.adviceOnWaiting(),
		func(series *Series) (string, bool) {
			share := max(series.RunQueue[record.Prober], series.RunQueue[record.Reflector])
			return units.Percent(share) + " of the time", share > contendedBlocking ||
				share > contendedSpinning && !series.Conditions.Wait.Sleeps()
		})
	s.warnOf(notice.BehindRate, "the open loop fell behind its rate, so its round trips include the backlog",
		func(series *Series) (string, bool) {
			return units.Count(int(series.Rate)) + "/s", series.fellBehind()
		})
	s.warnOfLateSends()
	if link := s.Header.LinkSpeed(); link > 0 {
		warning := "the bandwidth exceeds the link's " + units.BitRate(link) + ", so the traffic took another path"
		s.warnOf(notice.OverLink, warning, func(series *Series) (string, bool) {
			// An RDMA adapter, or MPI's link, need not be the interface that the path describes.
			onPath := series.Transport != record.OverRDMA && series.Layer != record.MPI
			return units.BitRate(series.Bandwidth), onPath && series.Bandwidth > link
		})
	}
}

// adviceOnWaiting names a CPU quota as the cause only where one spinning thread must spend it.
func (s *Summary) adviceOnWaiting() string {
	advice := "use idle cores (--cpu) or fewer pairs"
	if s.Header.MPI != nil {
		advice = "have the launcher bind each rank to an idle core"
	}
	spins := slices.ContainsFunc(s.Series, func(series *Series) bool { return series.Conditions.Wait.Spins() })
	for _, host := range s.Header.Hosts {
		switch quota := units.Cores(host.CPUQuota); {
		case host.CPUQuota <= 0 || host.Role.Observes():
		case spins && host.CPUQuota < 1:
			return fmt.Sprintf("spinning spends the %s's CPU quota of %s: raise it, or use --wait block", host.Role,
				quota)
		default:
			advice += fmt.Sprintf(", and see whether the %s spends its CPU quota of %s", host.Role, quota)
		}
	}
	return advice
}

// Warn adds a warning, which a comparison passes on.
func (s *Summary) Warn(c record.Code, warning string) {
	s.Notices.Warn(c, warning)
	s.Concerns.Warn(c, warning)
}

// Warnf is Warn in the manner of fmt.Sprintf.
func (s *Summary) Warnf(c record.Code, format string, args ...any) {
	s.Warn(c, fmt.Sprintf(format, args...))
}

// A condition tells whether something applies to a series, and may give a detail of it.
type condition func(*Series) (detail string, applies bool)

// namesWhere names the series to which a condition applies, each with its detail. It returns "" if there are none.
func (s *Summary) namesWhere(holds condition) string {
	var names []string
	for _, series := range s.Series {
		if detail, ok := holds(series); ok && detail != "" {
			names = append(names, series.Name+" ("+detail+")")
		} else if ok {
			names = append(names, series.Name)
		}
	}
	return list.Names(names)
}

// warnOf adds one warning for all the series that it applies to.
func (s *Summary) warnOf(c record.Code, warning string, holds condition) {
	if names := s.namesWhere(holds); names != "" {
		s.Notices.Warn(c, names+": "+warning)
		s.Concerns.Warn(c, warning)
	}
}

// warnOfOutages leaves a gap in mid-run to the list: it distorts no figure.
func (s *Summary) warnOfOutages() {
	silent := slices.DeleteFunc(slices.Clone(s.Outages), func(o Outage) bool {
		return o.Kind == OutageGap && !o.UntilEnd
	})
	if len(silent) == 0 {
		return
	}
	longest := slices.MinFunc(silent, timeline.LongestFirst)
	warning := fmt.Sprintf("an outage: %s for %s from %s", longest.What(), units.Length(longest.Length),
		units.Clock(longest.Start, s.Header.Started))
	if s.OutageCount > 1 {
		warning += ", and the run has " + units.Count(s.OutageCount-1) + " more"
	}
	if last := slices.IndexFunc(silent, func(o Outage) bool { return o.UntilEnd }); last >= 0 {
		warning += "; it ended " + silent[last].Ending()
	}
	const concern = "the run had an outage"
	s.Notices.Warn(notice.Outage, warning)
	s.Concerns.Warn(notice.Outage, concern)
}
