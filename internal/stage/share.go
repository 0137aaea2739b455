package stage

import (
	"math"
)

// z95 is how many standard errors a 95% interval reaches to each side.
const z95 = 1.96

// clustering is how much more the counts vary than those of independent samples. A sample holds
// the ping-pong up, which has some bearing on where the next one meets it.
const clustering = 1.5

// shares divides some time among sites. They add up to 1.
type shares struct {
	sites  []site
	bySite []float64
	// variance is that of each stage's share, as counting samples leaves it.
	variance map[Name]float64
}

// all gives everything to one stage, on no evidence but that nothing else was seen.
func all(stage Name) shares {
	return shares{[]site{{work: work{stage: stage}}}, []float64{1}, map[Name]float64{stage: 0}}
}

// usualShares divides the time of the exchanges that did not stall, of which each took mean without the sampler.
func (s *segment) usualShares(mean float64) shares {
	t := &s.usual
	whole := mean * float64(t.exchanges)
	seen := t.moving.total + t.fetching.total
	// So many samples would have come if a CPU had worked on each message throughout. Fewer come by
	// chance, and because interrupts take their part unseen.
	expected := mean * t.chances
	const unseenShare, chance = 0.1, 3
	waits := expected > 0 && seen < whole*(1-unseenShare-chance/math.Sqrt(expected))
	// The samples also stand for the time in which they halted the CPU.
	whole /= 1 - t.halts/float64(t.exchanges)
	if waits || s.wakes && expected > 0 && seen < whole {
		return t.divide(whole, whole-seen, s.rest)
	}
	if seen == 0 {
		return all(s.unsampled)
	}
	return t.divide(whole, 0, s.rest)
}

// stalledShares divides the time of stalls.
func (s *segment) stalledShares() shares {
	t := &s.stalled
	seen := t.moving.total + t.fetching.total
	if seen == 0 {
		return all(s.rest)
	}
	return t.divide(t.time, max(t.time-seen-t.moving.hooks-t.fetching.hooks, 0), s.rest)
}

// divide shares out the whole time of the tally's exchanges, of which unseen goes to the stage rest.
func (t *tally) divide(whole, unseen float64, rest Name) shares {
	// Where one segment holds both the kernel's work and the thread's, the thread polls in vain during the first.
	fetching := 1.0
	if t.moving.total > 0 && t.fetching.total > 0 {
		fetching = min(max(whole-t.moving.total, 0)/t.fetching.total, 1)
	}
	total := t.moving.total + fetching*t.fetching.total + unseen
	var divided shares
	byStage, squares, allSquares := map[Name]float64{}, map[Name]float64{}, 0.0
	add := func(at site, weight float64) {
		divided.sites, divided.bySite = append(divided.sites, at), append(divided.bySite, weight/total)
		byStage[at.stage] += weight / total
	}
	addAll := func(w *weights, factor float64) {
		counted := map[Name]bool{}
		for _, at := range w.sites {
			add(at, factor*w.bySite[at])
			if !counted[at.stage] {
				square := w.squares[at.stage] * factor * factor / (total * total)
				counted[at.stage], squares[at.stage], allSquares = true, squares[at.stage]+square, allSquares+square
			}
		}
	}
	addAll(&t.moving, 1)
	if fetching > 0 {
		addAll(&t.fetching, fetching)
	}
	if unseen > 0 {
		add(site{work: work{stage: rest}}, unseen)
	}
	// One sample more or less keeps the interval of a share of 0 or 1 from being empty.
	one := min(float64(t.exchanges)/t.chances/total, 0.5)
	divided.variance = map[Name]float64{}
	for stage, share := range byStage {
		own, others := squares[stage], max(allSquares-squares[stage], 0)
		switch {
		case unseen == 0: // a ratio of two counts
			divided.variance[stage] = (1-share)*(1-share)*own + share*share*others + one*one
		case stage == rest: // what the others leave
			divided.variance[stage] = others + one*one
		default:
			divided.variance[stage] = own + one*one
		}
	}
	return divided
}
