package analysis

import (
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/stats"
)

// The types of a run with Plan.Stages.
type (
	// Profile holds the Stages of a series' segments, and the HostStages that they add up to.
	Profile = stage.Profile
	// Stage is the Mean time that one part of a Host's kernel takes in an exchange, with its Name and Functions.
	Stage = stage.Stage
)

// noteStages says which series lack stages or samples. The header says so of the hosts.
func (s *Summary) noteStages() {
	names := func(some []*Series) string {
		return list.Names(list.Map(some, func(series *Series) string { return series.Name }))
	}
	if s.Header.Plan.Stages && !s.Header.Has(notice.NotSampled) {
		without := list.Where(s.Series, func(series *Series) bool { return len(series.Stages) == 0 })
		for _, alike := range list.Groups(without, whyNoStages) {
			s.Notef(notice.NotSampled, "There are no stages of %s: %s.", names(alike), whyNoStages(alike[0]))
		}
	}
	short := names(list.Where(s.Series, func(series *Series) bool { return series.SamplesLost > 0 }))
	if short != "" {
		s.Notef(notice.NotSampled, "Some samples of %s found no room, so the stages rest on fewer exchanges.", short)
	}
}

func whyNoStages(s *Series) string {
	switch {
	case len(s.Segments) == 0:
		return "only a round trip that the stamps split has any"
	case s.StampedRTT.Withheld(Mean) == stats.Unsplit:
		return "they divide the mean, and the exchanges that were not split would change it; measure for longer"
	}
	return "too few exchanges were both sampled and split; measure for longer"
}
