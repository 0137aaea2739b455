package stage

import (
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// site is where a sample was taken.
type site struct {
	work
	call *record.Call
}

// chainSet shares the calls of a series' samples, and bounds their number.
type chainSet struct {
	calls map[record.Call]*record.Call
	sites map[site]bool
	limit int
}

func newChainSet(limit int) chainSet {
	return chainSet{map[record.Call]*record.Call{}, map[site]bool{}, limit}
}

// siteOf returns a sample's site. Once there is no room, a new chain is cut short, and in the end only
// its stage is kept. The common chains have come long before that.
func (s chainSet) siteOf(w work, c chain) site {
	found := site{work: w}
	for _, f := range slices.Backward(c) {
		call := record.Call{Function: f.name, Caller: found.call}
		if s.calls[call] == nil && len(s.calls) >= s.limit {
			break
		} else if s.calls[call] == nil {
			s.calls[call] = &call
		}
		found.call = s.calls[call]
	}
	if s.sites[found] || len(s.sites) < s.limit {
		s.sites[found] = true
		return found
	}
	const namedStages = 64 // of programs and modules, beyond the limit
	found = site{work: work{stage: w.stage}}
	if !s.sites[found] && !slices.Contains(Order[:], w.stage) && len(s.sites) >= s.limit+namedStages {
		found.stage = Other
	}
	s.sites[found] = true
	return found
}

// weights is the time that some samples stand for.
type weights struct {
	sites  []site // in the order in which they came, so that sums come out the same each time
	bySite map[site]float64
	total  float64
	// squares has the sum of the squared weights by stage, which is the variance of their sum.
	squares map[Name]float64
	hooks   float64 // which is in none of the above
}

func (w *weights) add(at site, weight float64) {
	if w.bySite == nil {
		w.bySite, w.squares = map[site]float64{}, map[Name]float64{}
	}
	if w.bySite[at] == 0 {
		w.sites = append(w.sites, at)
	}
	w.bySite[at] += weight
	w.squares[at.stage] += weight * weight
	w.total += weight
}
