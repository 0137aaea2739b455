package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Straggler is a pair that fell far behind the others of its series, or stopped answering. A batch that ends on
// time has few exchanges of such a pair, so the series' percentiles and its share of loss make light of it.
type Straggler struct {
	Pair     int   `json:"pair"` // from 1
	Sent     int   `json:"sent"`
	Lost     int   `json:"lost"`
	P50      Nanos `json:"p50_ns"`    // as it ran; unknown without a reply
	MostSent int   `json:"most_sent"` // by any pair
	Silent   bool  `json:"silent"`    // it got no more replies, though another pair did
}

func (s Straggler) String() string {
	if s.Silent {
		return fmt.Sprintf("pair %d stopped answering", s.Pair)
	}
	said := fmt.Sprintf("pair %d made %s exchanges to another's %s", s.Pair, units.Count(s.Sent), units.Count(s.MostSent))
	if s.P50.Known() {
		said += ", with a median of " + units.Time(s.P50.Duration())
	}
	if s.Lost > 0 {
		said += " and " + units.Percent(float64(s.Lost)/float64(s.Sent)) + " lost"
	}
	return said
}

// Straggles reports whether the series has Stragglers.
func (s *Series) Straggles() bool { return len(s.Stragglers) > 0 }

// pairGatherer follows each pair of a series.
type pairGatherer struct {
	pairs []*pairSample
	// brief means that the latest batch was over soon. If the run ends with it, it may have been cut off before
	// every pair was through its warm-up.
	brief bool
}

// slowerBy tells a pair that is always somewhat slow, and one that now and then waits long, from a noisy host.
var slowerBy = [...]float64{farBehind, 10 * farBehind, 100 * farBehind}

const farBehind = 4

type pairSample struct {
	sent, lost int
	lostInARow int // since its latest reply
	// lacks is how many more exchanges the foremost pair made, over the batches in which this one was far behind.
	lacks, lacksInLatest int
	rtts                 stats.Histogram
	// slow counts, for each of slowerBy, the exchanges that were lost or took that many times the foremost's pace.
	slow [len(slowerBy)]frequency
	// crawled means that in a batch in which it fell behind, most of its exchanges were slow.
	crawled bool
}

func (g *pairGatherer) add(whole breakdown.Interval, batch *record.Batch) {
	const brief, several = 100 * time.Millisecond, 5
	if batch.PairRows == nil {
		return
	}
	pairs := batch.Pairs()
	foremost := slices.MaxFunc(pairs, func(a, b record.Rows) int { return cmp.Compare(a.Len(), b.Len()) })
	usual := pace(whole, foremost)
	g.brief = batch.Elapsed < brief
	for i, rows := range pairs {
		if i == len(g.pairs) {
			g.pairs = append(g.pairs, &pairSample{})
		}
		p := g.pairs[i]
		p.sent, p.lacksInLatest = p.sent+rows.Len(), 0
		if rows.Len()*farBehind < foremost.Len() || pace(whole, rows) > farBehind*usual {
			p.lacksInLatest = max(foremost.Len()-rows.Len()-1, 0) // equal shares may differ by one
			p.lacks += p.lacksInLatest
		}
		slowBefore := p.slow[0].hits
		if rows.Len() == 0 { // it spent the whole batch in its warm-up
			p.count(math.Inf(1), usual)
		}
		for row := rows.From; row < rows.To; row++ {
			if !whole.Stamped(row) {
				p.count(math.Inf(1), usual)
				p.lost, p.lostInARow = p.lost+1, p.lostInARow+1
				continue
			}
			p.lostInARow = 0
			p.count(float64(whole.At(row)), usual)
			p.rtts.Add(max(whole.At(row), 0))
		}
		slow := p.slow[0].hits - slowBefore
		p.crawled = p.crawled || p.lacksInLatest > 0 && slow >= several && 2*slow > rows.Len()
	}
}

func (p *pairSample) count(took, usual float64) {
	for i, factor := range slowerBy {
		p.slow[i].tries++
		if took > factor*usual {
			p.slow[i].hits++
		}
	}
}

// worseThan reports whether a pair is slow far more often than another. On a path that loses evenly, each pair in
// turn falls behind for a batch, and the exchanges that it then lacks would have been like any other's.
func (p *pairSample) worseThan(best *pairSample) bool {
	for i := range slowerBy {
		evidence, own, other := evidenceOfCut([]frequency{p.slow[i], best.slow[i]}, 1)
		if evidence > beyondChance && own > farBehind*other {
			return true
		}
	}
	return p.crawled && !best.crawled
}

// pace returns the mean time from one send of a pair to its next, or 0 if there are not two.
func pace(whole breakdown.Interval, rows record.Rows) float64 {
	if whole.From == nil || rows.Len() < 2 {
		return 0
	}
	return float64(whole.From[rows.To-1]-whole.From[rows.From]) / float64(rows.Len()-1)
}

// silent reports whether the pair ended in more losses than its earlier ones make likely.
func (p *pairSample) silent() bool {
	const fewest, byChance = 3, 1e-5
	earlier := float64(p.lost-p.lostInARow) / float64(p.sent-p.lostInARow+1)
	return p.lostInARow >= fewest && math.Pow(earlier, float64(p.lostInARow)) < byChance
}

func (g *pairGatherer) stragglers() (all []Straggler) {
	total, best := 0, &pairSample{}
	for _, p := range g.pairs {
		if total += p.sent; p.sent > best.sent {
			best = p
		}
	}
	// If none is still answered, the whole series is in an outage.
	goesOn := slices.ContainsFunc(g.pairs, func(p *pairSample) bool { return p.lostInARow == 0 })
	for i, p := range g.pairs {
		lacks := p.lacks
		if g.brief {
			lacks -= p.lacksInLatest
		}
		s := Straggler{Pair: i + 1, Sent: p.sent, Lost: p.lost, P50: stats.Unknown, MostSent: best.sent}
		s.Silent = goesOn && p.silent()
		if p.sent > p.lost {
			s.P50 = Nanos(p.rtts.Quantile(0.5))
		}
		if s.Silent || P99.ReachedBy(float64(lacks)/float64(max(total, 1))) && p.worseThan(best) {
			all = append(all, s)
		}
	}
	return all
}

func (s *Summary) warnOfStragglers() {
	const mostNamed = 3
	s.warnOf(notice.Stragglers, "not every pair kept up, and the figures are mostly of those that did",
		func(series *Series) (string, bool) {
			named := list.Map(series.Stragglers[:min(len(series.Stragglers), mostNamed)], Straggler.String)
			if more := len(series.Stragglers) - len(named); more > 0 {
				named = append(named, fmt.Sprintf("%d more", more))
			}
			return strings.Join(named, "; "), series.Straggles()
		})
}
