package compose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/units"
)

// placedLosses returns the exchanges that are known to be lost in each direction.
func placedLosses(s *analysis.Series) (requests, replies int) {
	if d := s.Directions; d.Request.Lost != nil && d.Reply.Lost != nil {
		return *d.Request.Lost, *d.Reply.Lost
	}
	return 0, 0
}

func hasPlacedLosses(s *analysis.Series) bool {
	requests, replies := placedLosses(s)
	return requests+replies > 0
}

func meanExcess(s *analysis.Series) (request, reply analysis.Nanos) {
	return s.Directions.Request.Excess.At(analysis.Mean).Value, s.Directions.Reply.Excess.At(analysis.Mean).Value
}

// hasQueued reports whether a series' network time lies well above its floor, and not only for a few exchanges.
func hasQueued(s *analysis.Series) bool {
	const least = 20e3
	request, reply := s.Directions.Request.Excess.At(analysis.P50), s.Directions.Reply.Excess.At(analysis.P50)
	return request.Value+reply.Value > max(least, s.RTT.At(analysis.P50).Value/20)
}

// addDirections is detail, unless something was lost or stood in a queue.
func addDirections(d *document.Document, run *analysis.Summary) {
	shown := where(run.Series, func(s *analysis.Series) bool { return hasPlacedLosses(s) || hasQueued(s) })
	uneventful := len(shown) == 0
	if uneventful {
		shown = where(run.Series, func(s *analysis.Series) bool { return s.Directions.Request.Excess != nil })
	}
	t := document.Table{
		Name: "directions", Caption: "Each direction: losses, and " + crossed(shown...) +
			" time above its own floor, µs",
		Footnotes: caveats(shown...),
	}
	for _, s := range shown {
		add := func(name string, direction analysis.Direction) {
			excess := direction.Excess
			t.Add(words("series", nameOf(s)), words("direction", name),
				only(hasPlacedLosses(s), number("lost", units.Count(*cmp.Or(direction.Lost, new(0))))),
				only(excess != nil, noMargin(percentile(excess, analysis.P50))),
				only(excess != nil, noMargin(percentile(excess, analysis.P99))),
				only(excess != nil, noMargin(percentile(excess, analysis.Mean))))
		}
		add("request", s.Directions.Request)
		add("reply", s.Directions.Reply)
		if unplaced := s.Directions.Unplaced; unplaced > 0 {
			t.Footnotes = append(t.Footnotes,
				fmt.Sprintf("%s: the far end did not say how far %s got.", s.Name, counted(unplaced, "lost exchange")))
		}
	}
	d.Section("Each direction", "The clocks are not synchronised, so there is no one-way delay here: "+
		"only how far each direction rose above its own fastest packets, with the clocks' drift removed.")
	if uneventful {
		d.Add(document.Detail, t)
	} else {
		addIfRoom(d, t)
	}
}

// lossDirection follows the finding about loss.
func lossDirection(all []*analysis.Series) string {
	requests, replies := 0, 0
	for _, s := range all {
		out, back := placedLosses(s)
		requests, replies = requests+out, replies+back
	}
	_, lost := totals(all)
	return when(requests+replies > 0, fmt.Sprintf("Of the lost exchanges, %s lost the request and %s the reply%s.",
		units.Count(requests), units.Count(replies),
		when(lost > requests+replies, "; of the other "+units.Count(lost-requests-replies)+" it is not known")))
}

// queueDirection speaks of the series with the most excess.
func queueDirection(measured []*analysis.Series) string {
	queued := where(measured, hasQueued)
	if len(queued) == 0 {
		return ""
	}
	both := func(s *analysis.Series) analysis.Nanos {
		request, reply := meanExcess(s)
		return request + reply
	}
	s := slices.MaxFunc(queued, func(a, b *analysis.Series) int { return cmp.Compare(both(a), both(b)) })
	request, reply := meanExcess(s)
	if !both(s).Known() {
		return ""
	}
	return fmt.Sprintf("In %s, the %s takes on average %s more than its floor for the request, and %s for the reply.",
		s.Name, cmp.Or(when(hidingNetwork(s) != "", "segment "+hidingNetwork(s)), "network"), spelled(request),
		spelled(reply))
}

// crossed is what the time between the hosts' stamps may be called.
func crossed(all ...*analysis.Series) string {
	return cmp.Or(when(len(distinct(all, hidingNetwork)) > 0, "network and unattributed"), "network")
}
