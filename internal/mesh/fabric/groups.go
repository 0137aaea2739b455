package fabric

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Pairs of different groups must take this share longer than those within one.
	groupContrast = 0.1
	maxCuts       = 8 // that are tried
	noGroup       = -1
)

// Group is nodes that are nearer to each other than to the rest, as those of one leaf switch are.
type Group struct {
	Nodes   []int         `json:"nodes"`
	Within  time.Duration `json:"within_ns"`  // the median over its own pairs
	Outward time.Duration `json:"outward_ns"` // and over those that leave it
	// Distant is set if leaving it takes notably longer than leaving others, and not for want of a CPU.
	Distant bool `json:"-"`
}

// link is what clustering needs of a pair. It goes through them by distance, and pairs are not stored in that order.
type link struct {
	a, b     int32
	distance float64
}

// linksOf returns the shortest first.
func linksOf(pairs []*Pair, distance view) []link {
	links := make([]link, len(pairs))
	for i, p := range pairs {
		links[i] = link{p.Client, p.Server, distance(p)}
	}
	sortByTime(links, func(l link) float64 { return l.distance })
	return links
}

// forest is a union-find over nodes.
type forest []int32

func newForest(nodes int) forest {
	f := make(forest, nodes)
	for i := range f {
		f[i] = int32(i)
	}
	return f
}

func (f forest) root(node int32) int32 {
	for f[node] != node {
		f[node] = f[f[node]]
		node = f[node]
	}
	return node
}

// join keeps the lower root, and reports whether the two were apart.
func (f forest) join(l link) bool {
	a, b := f.root(l.a), f.root(l.b)
	f[max(a, b)] = min(a, b)
	return a != b
}

// cluster returns each node's group, or nil if there are none. It is single
// linkage, which suits distances that err only upwards: the minimum spanning
// tree is cut at each of its widest jumps in length, the lowest first, until
// the pieces are clearly apart. Groups of two or three also arise by chance, so
// they are accepted only if no higher cut gives larger ones.
func cluster(links []link, nodes int) []int {
	tree := keep(links, newForest(nodes).join)
	var cuts []int
	for i := 2; i < len(tree); i++ {
		cuts = append(cuts, i)
	}
	jump := func(i int) float64 { return tree[i].distance / tree[i-1].distance }
	slices.SortStableFunc(cuts, func(a, b int) int { return cmp.Compare(jump(b), jump(a)) })
	cuts = cuts[:min(len(cuts), maxCuts)]
	slices.Sort(cuts)
	cutAt := func(length float64) []int {
		pieces := newForest(nodes)
		for _, l := range keep(tree, func(l link) bool { return l.distance < length }) {
			pieces.join(l)
		}
		return number(pieces)
	}
	var tentative []int
	for _, cut := range cuts {
		groupOf := cutAt(tree[cut].distance)
		if !apart(groupOf, links) {
			continue
		}
		// The lowest cut may leave out a group's slower members.
		if wider := cutAt(halfway(groupOf, links)); apart(wider, links) {
			groupOf = wider
		}
		if !tiny(groupOf) {
			return groupOf
		}
		if tentative == nil {
			tentative = groupOf
		}
	}
	return tentative
}

// tiny reports whether the groups have under four nodes on average.
func tiny(groupOf []int) bool {
	members := 0
	for _, group := range groupOf {
		if group != noGroup {
			members++
		}
	}
	return members < 4*(slices.Max(groupOf)+1)
}

// halfway returns the distance midway between the pairs within groups and the nearest pairs across groups.
func halfway(groupOf []int, links []link) float64 {
	var near, far []float64
	for _, l := range links {
		switch a, b := groupOf[l.a], groupOf[l.b]; {
		case a == noGroup || b == noGroup:
		case a == b:
			near = append(near, l.distance)
		default:
			far = append(far, l.distance)
		}
	}
	return (quantile(near, 0.5) + quantile(far[:min(len(far), len(near))], 0.5)) / 2
}

// number gives the pieces of two nodes or more their numbers, in the order of their first nodes.
func number(pieces forest) []int {
	sizes := make([]int, len(pieces))
	for node := range pieces {
		sizes[pieces.root(int32(node))]++
	}
	groupOf, groups := make([]int, len(pieces)), 0
	for node := range pieces {
		switch root := pieces.root(int32(node)); {
		case sizes[root] < 2:
			groupOf[node] = noGroup
		case int(root) == node:
			groupOf[node] = groups
			groups++
		default:
			groupOf[node] = groupOf[root]
		}
	}
	return groupOf
}

// apart reports whether the groups are clearly separate. links must be sorted by distance.
func apart(groupOf []int, links []link) bool {
	groups := slices.Max(groupOf) + 1
	if groups < 2 {
		return false
	}
	var within, between []float64
	measured, outward := make([]bool, len(groupOf)), make([][]float64, groups)
	for _, l := range links {
		measured[l.a], measured[l.b] = true, true
		a, b := groupOf[l.a], groupOf[l.b]
		if a == b && a != noGroup {
			within = append(within, l.distance)
			continue
		}
		between = append(between, l.distance)
		for _, group := range []int{a, b} {
			if group != noGroup {
				outward[group] = append(outward[group], l.distance)
			}
		}
	}
	sizes, strays, members := make([]int, groups), 0, 0
	for node, group := range groupOf {
		if group != noGroup {
			sizes[group]++
			members++
		} else if measured[node] {
			strays++
		}
	}
	possible := 0
	for _, size := range sizes {
		possible += size * (size - 1) / 2
	}
	// The pairs that built the groups are near by construction, so further pairs must confirm them.
	confirmed := len(within) >= min(possible, 2*(members-groups)) &&
		(len(within) > members-groups || 4*len(links) >= members*(members-1))
	near, nearSigma := centre(within)
	if !confirmed || 3*strays > members || len(between) == 0 {
		return false
	}
	contrast := groupContrast
	if len(within) < fewestInBlock { // too few to show their spread
		contrast = notable
	}
	// Each group must be apart from its nearest others, or a switch cut in two would pass beside a distant one.
	for group, far := range outward {
		closest := quantile(far[:min(len(far), sizes[group]*2)], 0.5)
		if len(far) > 0 && closest-near < max(contrast*near, nearSigma) {
			return false
		}
	}
	far, farSigma := centre(between)
	noise := nearSigma + farSigma
	if len(within) >= 2*(members-groups) || len(within) >= 2*fewestInBlock {
		// There are enough pairs within groups to trust their spread. The spread between
		// groups may come from a second level of switches, and not from noise.
		noise = min(noise, 2*nearSigma+groupContrast*near)
	}
	return quantile(within, 0.75) < quantile(between, 0.1) && far-near > 3*noise
}

// nearestGroup returns a node's distances to that group, and to all others.
func nearestGroup(groupOf []int, node int, pairs []*Pair, distance view) (best int, own, others []float64) {
	toGroup := make([][]float64, slices.Max(groupOf)+1)
	for _, p := range pairs {
		if group := groupOf[p.peerOf(node)]; group != noGroup {
			toGroup[group] = append(toGroup[group], distance(p))
		}
	}
	for group, values := range toGroup {
		if len(values) > 0 && (own == nil || median(values) < median(own)) {
			best, own, values = group, values, own
		}
		others = append(others, values...)
	}
	slices.Sort(others)
	return best, own, others
}

// adopt puts a slow node, which would have blurred the groups, into the one that it is clearly nearest to.
func adopt(groupOf []int, node int, pairs []*Pair, distance view) {
	group, own, others := nearestGroup(groupOf, node, pairs, distance)
	if near, sigma := centre(own); len(own) > 1 && len(others) > 0 && quantile(others, 0.25)-near > 3*sigma {
		groupOf[node] = group
	}
}

func describeGroups(groupOf []int, sound []*Pair, distance view) []Group {
	groups := make([]Group, slices.Max(groupOf)+1)
	within, outward := make([][]*Pair, len(groups)), make([][]*Pair, len(groups))
	for _, p := range sound {
		a, b := groupOf[p.Client], groupOf[p.Server]
		for _, group := range []int{a, b} {
			if group != noGroup && a == b {
				within[group] = append(within[group], p)
			} else if group != noGroup {
				outward[group] = append(outward[group], p)
			}
		}
	}
	for node, group := range groupOf {
		if group != noGroup {
			groups[group].Nodes = append(groups[group].Nodes, node)
		}
	}
	rtts, distances := make([]float64, len(groups)), make([]float64, len(groups))
	for i := range groups {
		rtts[i], distances[i] = median(view(byMedian).of(outward[i])), median(distance.of(outward[i]))
		groups[i].Within, groups[i].Outward = time.Duration(median(view(byMedian).of(within[i]))),
			time.Duration(rtts[i])
	}
	usualRTT, usualDistance := median(slices.Clone(rtts)), median(slices.Clone(distances))
	for i := range groups {
		groups[i].Distant = len(groups) > 3 && rtts[i] > (1+notable)*usualRTT &&
			distances[i] > (1+notable)*usualDistance
	}
	return groups
}
