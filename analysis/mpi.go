package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/mpi/carrier"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Carriage is which way the messages of a series of MPI went, and what the library adds to that way.
type Carriage struct {
	CarriedBy []Carrier `json:"carried_by"` // the largest share first; empty if the evidence cannot tell
	// Library is the series' median less that of the Series of its one Carrier. Where it is nil, NoLibrary says why.
	Library   *Estimate `json:"library_ns"`
	NoLibrary string    `json:"no_library,omitempty"`
	// Verdict is set if a link was expected.
	Verdict findings.Verdict `json:"verdict,omitempty"`
	// Impossible shows that the expected link, or the one that the evidence names, cannot carry the figure.
	Impossible string `json:"impossible,omitempty"`
}

// Carrier is an interface, an RDMA device or shared memory, by the prober's name for it.
type Carrier struct {
	Via      string          `json:"via"`
	Share    float64         `json:"share"`
	Evidence record.Evidence `json:"evidence"`
	// Layer is rawlat's own that is like it, if there is one, and Series is that layer on the same link.
	Layer  *record.Layer   `json:"layer"`
	Series record.SeriesID `json:"series,omitempty"`
}

// Expectation is the verdict on all series of MPI together, and how to make the library take another link.
type Expectation struct {
	Expect  []string         `json:"expect,omitempty"`
	Verdict findings.Verdict `json:"verdict,omitempty"`
	Advice  *findings.Advice `json:"advice,omitempty"`
}

// Add takes in a further verdict. The worst stands, with its advice.
func (e *Expectation) Add(verdict findings.Verdict, advice *findings.Advice) {
	order := []findings.Verdict{findings.Expected, findings.Inconclusive, findings.Unexpected}
	switch worse := slices.Index(order, verdict) - slices.Index(order, e.Verdict); {
	case worse > 0:
		e.Verdict, e.Advice = verdict, cmp.Or(advice, e.Advice)
	case worse == 0:
		e.Advice = cmp.Or(e.Advice, advice)
	}
}

// ends is the roles of rank 0 and rank 1.
var ends = [2]record.Role{record.Prober, record.Reflector}

// tallies holds what each rank's library has sent by each link, for every series that has such evidence.
type tallies map[record.SeriesID]*[2]carrier.Tally

func (t tallies) add(round *record.Round) {
	for _, batch := range round.Batches {
		if batch.Transfers == nil {
			continue
		}
		if t[batch.Series] == nil {
			t[batch.Series] = new([2]carrier.Tally)
		}
		for rank, role := range ends {
			t[batch.Series][rank].Add(batch.Transfers[role])
		}
	}
}

// findCarriers needs the series' medians and the contrasts.
func (s *Summary) findCarriers(seen tallies) {
	h := &s.Header
	if len(h.MPI) != len(ends) || h.Host(record.Prober) == nil || h.Host(record.Reflector) == nil {
		return
	}
	s.MPI = &Expectation{Expect: h.MPI[0].Watch.Expect}
	for _, series := range s.Series {
		if series.Layer != record.MPI {
			continue
		}
		series.Carriage = &Carriage{CarriedBy: []Carrier{}, NoLibrary: "it made no exchange"}
		if series.Sent == 0 {
			continue
		}
		var ranks [2]carrier.Rank
		for rank, role := range ends {
			ranks[rank] = carrier.Rank{Host: *h.Host(role), MPIRank: h.MPI[rank]}
			ranks[rank].Watch.Transfers = cmp.Or(seen[series.ID], new([2]carrier.Tally))[rank]
		}
		found := carrier.Find(ranks, carrier.Traffic{Exchanges: int64(series.Sent), Size: series.Size})
		for _, c := range found.Carriers[0] {
			series.CarriedBy = append(series.CarriedBy, Carrier{Via: c.Via, Share: c.Share, Evidence: c.Evidence})
			if c.Layer != "" {
				series.CarriedBy[len(series.CarriedBy)-1].Layer = &c.Layer
			}
		}
		series.Verdict, series.NoLibrary = found.Verdict, s.takeLibrary(series, found)
		s.holdToLinkSpeed(series, found)
		s.MPI.Add(series.Verdict, found.Advice)
	}
	if s.MPI.Expect != nil && s.MPI.Verdict == "" {
		s.MPI.Verdict = findings.Inconclusive
	}
	s.warnOf(notice.OverLinkLimit, "the figure is impossible", func(series *Series) (string, bool) {
		if series.Carriage == nil {
			return "", false
		}
		return series.Impossible, series.Impossible != ""
	})
}

// takeLibrary sets the library's part of a series, or says why there is no such figure.
func (s *Summary) takeLibrary(series *Series, found carrier.Finding) (whyNot string) {
	near, far := found.Carriers[0], found.Carriers[1]
	switch {
	case found.Doubt != "":
		return "the messages may have gone a way that was not counted, since " + found.Doubt
	case len(near) > 1 || len(far) > 1:
		return "MPI used several links at once, and each of rawlat's layers uses one"
	case near[0].Layer == "":
		return "rawlat has no layer over " + near[0].Via + " to set it against"
	}
	under := s.seriesOver(series, [2]carrier.Carrier{near[0], far[0]})
	if under == nil {
		return fmt.Sprintf("the run has no series of %s at that size on %s to set it against", near[0].Layer, near[0].Via)
	}
	series.CarriedBy[0].Series = under.ID
	if waitedForCPU(series) || waitedForCPU(under) {
		return "the ranks waited for a CPU for so much of the time that this might pass for it"
	}
	// The figure is the medians' difference, so that the parts add up. Rounds taken in pairs give the better interval.
	library := difference(series.RTT.At(P50), under.RTT.At(P50))
	if !library.Known() {
		return "there are too few exchanges for both medians"
	}
	for _, c := range s.Contrasts {
		if c.A == under.ID && c.B == series.ID && c.Paired {
			library.Low, library.High = min(c.Difference.Low, library.Value), max(c.Difference.High, library.Value)
		}
	}
	series.Library = &library
	return ""
}

// waitedForCPU reports whether a series' median includes such waiting. A few long waits leave the median alone: they
// raise the mean by as much as they last, so that an end still runs for a whole median in each exchange.
func waitedForCPU(s *Series) bool {
	const leastRunning = 0.75 // of the median
	waiting, mean, median := max(s.RunQueue[record.Prober], s.RunQueue[record.Reflector]), s.RTT.At(Mean), s.RTT.At(P50)
	return waiting > contendedSpinning && mean.Known() && median.Known() &&
		(1-waiting)*float64(mean.Value) < leastRunning*float64(median.Value)
}

// seriesOver finds the series that is most like one of MPI: it has the same size and
// conditions, and at both ends the carrier's link.
func (s *Summary) seriesOver(mpi *Series, carriers [2]carrier.Carrier) *Series {
	onLink := func(other *Series, rank int) bool {
		if other.Layer == record.Verbs {
			return rail.Setting(&other.Series, ends[rank], "device") == carriers[rank].Via
		}
		return s.Header.Host(ends[rank]).Path.Interface == carriers[rank].Via
	}
	// A datagram holds one packet, so larger messages have only a reliable send to be set against.
	for _, operation := range []record.Operation{carriers[0].Operation, carrier.ReliableSend} {
		conditions := mpi.Conditions
		conditions.Operation = operation
		for _, other := range s.Series {
			alike := other.Layer == carriers[0].Layer && other.Size == mpi.Size && other.Conditions == conditions
			if alike && onLink(other, 0) && onLink(other, 1) {
				return other
			}
		}
	}
	return nil
}

// holdToLinkSpeed calls a figure impossible whose payload alone is more than the links carry. Those are the
// expected ones first, since a figure that they cannot carry settles what the evidence may have left open.
func (s *Summary) holdToLinkSpeed(series *Series, found carrier.Finding) {
	exceeds := func(names []string) bool {
		speed := carrier.Speed(s.Header.MPI[0].Watch.Links, names)
		if speed > 0 && series.Bandwidth > speed {
			series.Impossible = fmt.Sprintf("2 x %s bytes in %s is %s, and %s can carry %s",
				units.Count(int64(series.Size)), units.Time(series.RTT.P50.Value.Duration()),
				units.BitRate(series.Bandwidth), strings.Join(names, " with "), units.BitRate(speed))
		}
		return series.Impossible != ""
	}
	if exceeds(s.MPI.Expect) {
		series.Verdict = findings.Unexpected
	} else if found.Doubt == "" {
		exceeds(list.Map(series.CarriedBy, func(c Carrier) string { return c.Via }))
	}
}
