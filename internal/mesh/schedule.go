package mesh

import (
	"iter"
	"math/rand/v2"
	"slices"
)

// pairing is two nodes, by index, and who probes whom.
type pairing struct{ client, server int }

// schedule is a round-robin tournament by the circle method: in each round
// every node meets another, but for one that sits out when their number is odd.
type schedule struct {
	nodes  []int // in their places on the circle
	rounds []int
}

// newSchedule covers every pair once. With a sample it has only so many rounds,
// and both they and the nodes' places are drawn at random, so that a node's
// peers do not follow from the numbering.
func newSchedule(nodes, sample int, seed uint64) schedule {
	rounds := nodes - 1 + nodes%2
	if sample == 0 || sample >= rounds {
		return schedule{upTo(nodes), upTo(rounds)}
	}
	random := rand.New(rand.NewPCG(seed, 0))
	return schedule{random.Perm(nodes), random.Perm(rounds)[:sample]}
}

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func (s schedule) pairs() int { return len(s.rounds) * (len(s.nodes) / 2) }

func (s schedule) round(r int) (pairs []pairing) {
	circle := len(s.nodes) - 1 + len(s.nodes)%2
	add := func(a, b int, swap bool) {
		if swap { // so that every node probes about as often as it reflects
			a, b = b, a
		}
		pairs = append(pairs, pairing{s.nodes[a], s.nodes[b]})
	}
	if circle < len(s.nodes) {
		add(r, circle, r%2 == 1) // the last node stands in the middle
	}
	for k := 1; k <= circle/2; k++ {
		add((r+k)%circle, (r-k+circle)%circle, k%2 == 1)
	}
	return pairs
}

// steps yields the pairs that are measured at the same time.
func (s schedule) steps(isolated bool) iter.Seq[[]pairing] {
	return func(yield func([]pairing) bool) {
		together := len(s.nodes)
		if isolated {
			together = 1
		}
		for _, r := range s.rounds {
			for step := range slices.Chunk(s.round(r), together) {
				if !yield(step) {
					return
				}
			}
		}
	}
}
