package analysis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// A breakdown of fewer exchanges than this may not be like the whole.
	enoughStamped = 0.99
	// Past this share of run-queue wait, waiting for a CPU reaches into p99 and the mean.
	contended = 0.05
	// An open loop that achieves less of its rate than this has fallen behind.
	keptUp = 0.9
)

// warn adds whatever may make a figure misleading.
func (s *Summary) warn(trailer *record.Trailer) {
	if trailer == nil {
		s.warnf("partial result: the file was cut short, and holds %d whole rounds", s.Rounds)
	} else if trailer.Stopped != "" {
		s.warnf("partial result: the run stopped after %d rounds: %s", s.Rounds, trailer.Stopped)
	}
	s.warnOf("no reply came back", func(series *Series) (string, bool) {
		return "", series.Sent > 0 && series.Lost == series.Sent
	})
	s.warnOf("the breakdown covers only part of the exchanges, as the rest lack a stamp or have stamps out of order",
		func(series *Series) (string, bool) {
			return units.Percent(series.StampedShare), series.Unstamped+series.OutOfOrder > 0 && series.StampedShare < enoughStamped
		})
	s.warnOf("measuring threads spent part of the time waiting for a CPU, which can be taken for network latency; use idle cores (--cpu) or fewer pairs",
		func(series *Series) (string, bool) {
			share := max(series.RunQueue[record.Prober], series.RunQueue[record.Reflector])
			return units.Percent(share), share > contended
		})
	s.warnOf("the open loop fell behind its rate, so its round trips include the backlog", func(series *Series) (string, bool) {
		asked := series.Conditions.Rate * float64(max(1, series.Conditions.Pairs))
		answered := float64(series.Sent-series.Lost) / float64(series.Sent)
		return units.Count(int(series.Rate)) + "/s", series.Rate < keptUp*asked*answered
	})
	s.warnOf("the median drifted during the run", func(series *Series) (string, bool) {
		return "by " + units.Time(series.Drift.Duration()), series.Drift != 0
	})
	s.warnOf("the round trips have two humps, which no one figure describes", func(series *Series) (string, bool) {
		if series.Humps == nil {
			return "", false
		}
		return units.Time(series.Humps[0].Duration()) + " and " + units.Time(series.Humps[1].Duration()), true
	})
	if link := s.linkSpeed(); link > 0 {
		s.warnOf("the bandwidth exceeds the link's "+units.BitRate(link)+", so the traffic took another path", func(series *Series) (string, bool) {
			// An RDMA adapter need not be the interface that the path describes.
			return units.BitRate(series.Bandwidth), series.Layer != record.Verbs && series.Bandwidth > link
		})
	}
}

func (s *Summary) warnf(format string, args ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
}

// warnOf adds one warning for all the series that it applies to, each with its own detail.
func (s *Summary) warnOf(warning string, applies func(*Series) (detail string, ok bool)) {
	var names []string
	for _, series := range s.Series {
		if detail, ok := applies(series); ok && detail != "" {
			names = append(names, series.Name+" ("+detail+")")
		} else if ok {
			names = append(names, series.Name)
		}
	}
	if names != nil {
		s.warnf("%s: %s", listNames(names), warning)
	}
}

// linkSpeed is that of the slower end's physical link, or 0 where neither has one.
func (s *Summary) linkSpeed() (speed record.BitRate) {
	for _, host := range s.Header.Hosts {
		path := host.Path
		if host.Role != record.Observer && path.Speed > 0 && !path.Virtual && !path.Loopback && (speed == 0 || path.Speed < speed) {
			speed = path.Speed
		}
	}
	return speed
}

// note adds what a reader needs in order to take the figures rightly.
func (s *Summary) note() {
	s.Notes = []string{}
	if lab := s.Header.Lab; lab != nil {
		note := map[string]string{
			"switched": "The lab's switch is a Linux bridge, and its links are veth pairs.",
			"routed":   "The lab's switch is a Linux router, and its links are veth pairs.",
			"direct":   "The lab has no switch: one veth pair joins its hosts.",
			"loopback": "The lab has no switch and no link: it ran over loopback.",
		}[lab.Topology]
		if len(lab.Injected) > 0 {
			note += " Injected into each crossing: " + strings.Join(lab.Injected, ", ") + "."
		}
		if note != "" {
			s.Notes = append(s.Notes, strings.TrimSpace(note))
		}
	}
	if slices.ContainsFunc(s.Series, func(series *Series) bool {
		return series.Components.Network != nil && !series.Bypass && series.Segments.Named("wire + switch") == nil
	}) {
		s.Notes = append(s.Notes, "With software stamps, network is driver + NIC + wire + switch.")
	}
	if slices.ContainsFunc(s.Series, func(series *Series) bool { return series.Bypass && series.Components.Network != nil }) {
		s.Notes = append(s.Notes, "A polled kernel-bypass adapter has no stack component; its network includes both NICs.")
	}
	s.Notes = append(s.Notes, s.Header.Notes...)
}
