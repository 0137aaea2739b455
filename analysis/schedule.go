package analysis

import (
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/timeline"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Schedule is how well an open loop kept to its rate. Its round trips count from
// when each probe was due, so they include Lag.
type Schedule struct {
	// Asked and Sent are probes a second, of all pairs together.
	Asked float64 `json:"asked_per_second"`
	Sent  float64 `json:"sent_per_second"`
	// Lag is how late rawlat itself sent the probes.
	Lag *Stats `json:"lag_ns"`
	// OnTime is the share of the probes that left within a tenth of their interval.
	OnTime float64 `json:"on_time_share"`
}

const (
	enoughOnTime = 0.95
	// Lag under this share of the median round trip changes no figure by much.
	harmlessLag = 0.1
)

func (g *gatherer) countOnTime(batch *record.Batch, exchanges []timeline.Exchange) {
	if g.Conditions.Rate == 0 || batch.Disturbed {
		return
	}
	tolerance := timeline.Gap(g.Conditions) / 10
	for _, e := range exchanges {
		if e.Unsent() {
			continue
		}
		g.onTime.tries++
		if e.Sent-e.Due <= tolerance {
			g.onTime.hits++
		}
	}
}

func (g *gatherer) finishSchedule() {
	lag := g.Spans.Named(points.SendLag)
	if g.Conditions.Rate > 0 && g.elapsed > 0 && g.Sent > 0 && lag != nil {
		g.Schedule = &Schedule{
			Asked: g.Conditions.Rate * float64(max(1, g.Conditions.Pairs)), Sent: float64(g.Sent) / g.elapsed.Seconds(),
			Lag: lag, OnTime: float64(g.onTime.hits) / float64(max(g.onTime.tries, 1)),
		}
	}
}

func (s *Summary) warnOfLateSends() {
	warning := "rawlat itself sent late, and the round trips include that, as they count from when a probe was due"
	if s.Has(notice.NoSpareCore) || s.Header.Has(notice.NoSpareCore) {
		warning += "; the prober has no spare core, so collecting the stamps delays probes"
	}
	s.warnOf(notice.LateSends, warning, func(series *Series) (string, bool) {
		schedule := series.Schedule
		if schedule == nil || series.fellBehind() { // which has a warning of its own
			return "", false
		}
		harmless := harmlessLag * series.AllRTT.At(P50).Value
		if median := schedule.Lag.P50.Value; median > harmless {
			return "by " + units.Time(median.Duration()) + " at the median", true
		}
		high := schedule.Lag.P99.Value
		if !high.Known() {
			high = schedule.Lag.Max
		}
		return units.Percent(1-schedule.OnTime) + " by over a tenth of the interval", schedule.OnTime < enoughOnTime &&
			high > harmless
	})
}

// fellBehind reports whether an open loop could not keep its rate.
func (s *Series) fellBehind() bool {
	asked := s.Conditions.Rate * float64(max(1, s.Conditions.Pairs))
	answered := 1 - s.FailedShare()
	// A short Poisson schedule may be slow by chance, but then no send is late.
	late := float64(s.Spans.Named(points.SendLag).At(Mean).Value)*s.Conditions.Rate > 1e9
	return late && s.Rate < keptUp*asked*answered
}
