package analysis

import (
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stage"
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
	names := func(has func(*Series) bool) string {
		return list.Names(list.Map(list.Where(s.Series, has), func(series *Series) string { return series.Name }))
	}
	note := func(split bool, why string) {
		without := names(func(series *Series) bool {
			return len(series.Stages) == 0 && len(series.Segments) > 0 == split
		})
		if s.Header.Plan.Stages && without != "" && !s.Header.Has(notice.NotSampled) {
			s.Notef(notice.NotSampled, "There are no stages of %s: %s.", without, why)
		}
	}
	note(false, "only a round trip that the stamps split has any")
	note(true, "too few exchanges were both sampled and split, or the segments have no mean")
	if short := names(func(series *Series) bool { return series.SamplesLost > 0 }); short != "" {
		s.Notef(notice.NotSampled, "Some samples of %s found no room, so the stages rest on fewer exchanges.", short)
	}
}
