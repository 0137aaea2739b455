package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// findings speaks only of series without a caveat, unless the run has no others.
func findings(s *analysis.Summary) []string {
	sentences := []string{
		when(s.Partial && s.Runs == 0, fmt.Sprintf("This result is partial: it holds %s of %s planned.",
			counted(s.Rounds, "round"),
			cmp.Or(when(s.Header.Plan.Duration > 0, "the "+s.Header.Plan.Duration.String()),
				units.Count(s.Header.Plan.Rounds)))),
	}
	sentences = append(sentences, outageFindings(s)...)
	measured := quotable(s)
	if len(measured) == 0 {
		sentences = append(sentences, fmt.Sprintf("No series has the %d answered exchanges that a median needs.",
			analysis.P50.Needs()), lossFinding(s))
	} else {
		lead := leadOf(measured)
		sentences = append(sentences, withCaveat(headline(s, lead), lead.Caveat), shares(lead), stageFinding(lead),
			tail(lead), causeFinding(lead), periodFinding(lead))
		sentences = append(sentences, layerCosts(s, measured, lead)...)
		sentences = append(sentences, peakBandwidth(measured))
		for _, c := range conditions {
			sentences = append(sentences, c.finding(measured))
		}
		sentences = append(sentences, slowestFinding(s), scheduleFinding(s.Series), loadFinding(s.Series),
			lossFinding(s))
		sentences = append(sentences, lossDirection(s.Series), retransmissionFinding(s.Series), flowFinding(s.Series),
			queueDirection(measured))
	}
	return where(sentences, isSet)
}

// quotable returns the series that have a median and no caveat or, if there are none, those with one.
func quotable(run *analysis.Summary) seriesList {
	measured := where(run.Series, hasMedian)
	if sound := where(measured, func(s *analysis.Series) bool { return s.Caveat == "" }); len(sound) > 0 {
		return sound
	}
	return measured
}

// leadOf picks the series that a reader is most likely to have come for, under its plainest conditions.
func leadOf(measured []*analysis.Series) *analysis.Series {
	for _, transport := range []record.Transport{record.OverRDMA, record.OverUDP, record.OverTCP} {
		if i := slices.IndexFunc(measured, func(s *analysis.Series) bool { return s.Transport == transport }); i >= 0 {
			return measured[i]
		}
	}
	return measured[0]
}

// layerOf is a layer as a sentence has it.
func layerOf(s *analysis.Series) string {
	return s.Title + when(s.Conditions.Operation != "", " "+string(s.Conditions.Operation))
}

// setting words the conditions that are not the plain ones.
func setting(s *analysis.Series) string {
	var phrases []string
	for _, c := range conditions {
		if value := c.value(s.Conditions); value > c.value(record.Conditions{}) {
			phrases = append(phrases, c.phrase(value))
		}
	}
	return when(phrases != nil, " with "+listed(phrases))
}

func headline(run *analysis.Summary, s *analysis.Series) string {
	p50, p99 := s.RTT.P50, s.RTT.P99
	sentence := "The median " + layerOf(s) + " round trip" + when(s.Size > 0, " of "+bytesOf(s.Size)) + setting(s) +
		when(s.Conditions.Pause > 0, ", after a pause of "+spelled(analysis.Nanos(s.Conditions.Pause))+",") +
		" takes " + spelled(p50.Value) + aside(run.Runs, p50)
	if p99.Known() {
		sentence += ", and 1 in 100 takes over " + spelled(p99.Value)
	}
	if s.RTT.Withheld(analysis.P999) == stats.Lost {
		sentence += "; that is of the answered exchanges, and " + units.Percent(s.LostShare()) + " were lost"
	}
	return sentence
}

func shares(s *analysis.Series) string {
	j := s.Typical
	if j == nil || j.RTT <= 0 {
		return ""
	}
	present := where(components, func(p part) bool { return p.stats(s) != nil })
	slices.SortStableFunc(present, func(a, b part) int { return cmp.Compare(b.in(j), a.in(j)) })
	var phrases []string
	for _, p := range present {
		phrases = append(phrases, units.Percent(float64(p.in(j)/j.RTT))+" "+p.phrase)
	}
	sentence := "Of that, " + strings.Replace(listed(phrases), "% ", "% is ", 1) + "."
	if asStamped(s) {
		sentence = "With stamps on, it takes " + spelled(j.RTT) + ": " + listed(phrases) + "."
	}
	if bound := networkBound(s); bound != "" {
		sentence += " The " + bound + "."
	}
	if s.Switch != nil {
		sentence += switchSentence(s)
	}
	return sentence
}

func tail(s *analysis.Series) string {
	most, ok := tailSource(s)
	if !ok {
		return ""
	}
	sentence := cmp.Or(when(asStamped(s), "A stamped"), "An") + " exchange near p99 takes " +
		spelled(s.Tail.RTT-s.Typical.RTT) + " longer than a typical one, "
	sentence += shareOf(most.share) + " " + most.phrase
	if most.segmentShare < 1.0/3 {
		return sentence + ", spread over its segments."
	}
	return sentence + ", where the segment “" + s.Tail.Steps[most.step].Name + "” grows most."
}

// shareOf words a share of a difference, which exceeds the whole where other parts shrank.
func shareOf(share float64) string {
	if share > 0.995 {
		return "all of it"
	}
	return wholePercent(share) + " of it"
}

// layerCosts compares neighbouring layers at the lead's size and conditions.
func layerCosts(run *analysis.Summary, measured []*analysis.Series, lead *analysis.Series) (sentences []string) {
	at := func(transport record.Transport) *analysis.Series {
		i := slices.IndexFunc(measured, func(s *analysis.Series) bool {
			c := s.Conditions
			c.Operation, c.Rail = lead.Conditions.Operation, lead.Conditions.Rail
			return s.Transport == transport && s.Size == lead.Size && c == lead.Conditions
		})
		if i < 0 {
			return nil
		}
		return measured[i]
	}
	for _, pair := range [][2]record.Transport{
		{record.OverUDP, record.OverRDMA}, {record.OverTCP, record.OverUDP}, {record.OverUDP, record.OverEthernet},
	} {
		if upper, lower := at(pair[0]), at(pair[1]); upper != nil && lower != nil {
			sentences = append(sentences, layerCost(run.Runs, upper, lower, contrastOf(run, upper, lower)))
		}
	}
	return sentences
}

func layerCost(runs int, upper, lower *analysis.Series, cost analysis.Estimate) string {
	gap := cost.Value
	switch {
	case !cost.Bounded():
		return ""
	case cost.Low <= 0 && cost.High >= 0:
		return fmt.Sprintf("These figures cannot tell %s from %s: their medians differ by %s%s.", layerOf(upper),
			layerOf(lower), spelled(gap), aside(runs, cost))
	case gap < 0:
		cost = analysis.Estimate{Value: -gap, Low: -cost.High, High: -cost.Low}
		return fmt.Sprintf("%s takes %s less than %s%s%s.", layerOf(upper), spelled(-gap), layerOf(lower),
			aside(runs, cost), attribution(lower, upper, -gap))
	}
	return fmt.Sprintf("%s costs %s more than %s%s%s.", layerOf(upper), spelled(gap), layerOf(lower),
		aside(runs, cost), attribution(upper, lower, gap))
}

// attribution names the component that holds most of a gap. It needs both
// series cut alike, and says so where their stamped exchanges show another gap.
func attribution(slower, faster *analysis.Series, gap analysis.Nanos) string {
	if slower.Typical == nil || faster.Typical == nil ||
		!slices.EqualFunc(slower.Segments, faster.Segments, func(a, b analysis.Segment) bool {
			return a.Name == b.Name
		}) {
		return ""
	}
	growth := func(p part) analysis.Nanos { return p.in(slower.Typical) - p.in(faster.Typical) }
	most := slices.MaxFunc(components, func(a, b part) int { return cmp.Compare(growth(a), growth(b)) })
	stamped := slower.Typical.RTT - faster.Typical.RTT
	if stamped < gap/2 {
		return ""
	}
	share := shareOf(float64(growth(most)/stamped)) + " " + most.phrase
	if stamped < 0.8*gap || stamped > 1.25*gap {
		return "; between their " + cmp.Or(when(asStamped(slower), "stamped"), "typical") + " exchanges the gap is " +
			spelled(stamped) + ", " + share
	}
	return ", " + share
}

func peakBandwidth(measured []*analysis.Series) string {
	large := where(measured, func(s *analysis.Series) bool { return s.Size > bulk && s.Bandwidth > 0 })
	if len(large) == 0 {
		return ""
	}
	best := slices.MaxFunc(large, func(a, b *analysis.Series) int { return cmp.Compare(a.Bandwidth, b.Bandwidth) })
	return fmt.Sprintf("The highest bandwidth is %s, by %s with one message of %s at a time.",
		units.BitRate(best.Bandwidth), layerOf(best), bytesOf(best.Size))
}

func (c condition) finding(measured []*analysis.Series) string {
	sweeps := c.sweeps(measured)
	if len(sweeps) == 0 {
		return ""
	}
	lead := leadOf(slices.Concat(sweeps...))
	sweep := sweeps[slices.IndexFunc(sweeps, func(sweep []*analysis.Series) bool {
		return slices.Contains(sweep, lead)
	})]
	first, last := sweep[0], sweep[len(sweep)-1]
	sentence := fmt.Sprintf("From %s to %s, the %s median goes from %s to %s", c.phrase(c.value(first.Conditions)),
		c.phrase(c.value(last.Conditions)),
		layerOf(first), spelled(median(first).Value), spelled(median(last).Value))
	if a, b := median(first), median(last); a.Low <= b.High && b.Low <= a.High {
		sentence += " (their intervals overlap)"
	}
	if from, to := first.RTT.P99, last.RTT.P99; from.Known() && to.Known() {
		sentence += fmt.Sprintf(", and p99 from %s to %s", spelled(from.Value), spelled(to.Value))
	}
	return sentence + "."
}

func totals(all []*analysis.Series) (sent, lost int) {
	for _, s := range all {
		sent, lost = sent+s.Sent, lost+s.Lost
	}
	return sent, lost
}

func loss(all []*analysis.Series) string {
	sent, lost := totals(all)
	if lost == 0 {
		return when(sent > 0, "No exchange was lost.")
	}
	worst := slices.MaxFunc(all, func(a, b *analysis.Series) int { return cmp.Compare(a.Lost, b.Lost) })
	return fmt.Sprintf("%s of the exchanges got no reply: %s of %s%s.", units.Percent(float64(lost)/float64(sent)),
		units.Count(lost), units.Count(sent),
		when(len(all) > 1, ", "+units.Count(worst.Lost)+" of them in "+worst.Name))
}

func retransmissions(all []*analysis.Series) (count int) {
	for _, s := range all {
		count += s.Retransmitted
	}
	return count
}

func retransmissionFinding(all []*analysis.Series) string {
	count := retransmissions(all)
	return when(count > 0, "In "+counted(count, "exchange")+" a message was sent again. "+
		"That wait is in the round trips, and is unattributed.")
}
