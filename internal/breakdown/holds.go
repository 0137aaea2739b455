package breakdown

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A stretch is network only if no other software of an end host lies in it. The hosts say what does.

// componentSet has a bit for each of AllComponents.
type componentSet uint8

func setOf(components ...Component) (set componentSet) {
	for _, c := range components {
		if i := slices.Index(AllComponents[:], c); i >= 0 {
			set |= 1 << i
		}
	}
	return set
}

// maxHolds bounds the names in one segment's, which come from the file.
const maxHolds = 8

// holdsIn returns the end hosts' software that lies in the segment between some marks.
func (l *Layout) holdsIn(segment Segment, covered []int, ends []Mark) (held []record.Unstamped) {
	stops := l.Path.Stops
	for _, i := range covered {
		// Where a peer gave no stamps, the segment is named after all of that host already.
		if !stops[i].InReply || slices.ContainsFunc(ends, func(end Mark) bool { return end.Index == i }) {
			held = append(held, stops[i].Holds...)
		}
	}
	// What a host names for a whole batch lies between its own clock and the next.
	if len(ends) > 2 {
		named := l.holds
		if segment.Component == Network {
			named = slices.Concat(named, l.doubted)
		}
		for _, end := range ends[:2] {
			edge := stops[end.Index]
			held = append(held, list.Where(named, func(u record.Unstamped) bool {
				return u.Host == edge.Host && edge.Clock == record.HostClock
			})...)
		}
	}
	held = list.Distinct(list.Where(held, func(u record.Unstamped) bool { return !u.Host.Observes() }))
	return held[:min(len(held), maxHolds)]
}

// holding returns the segment with some hosts' software in it, as in "network + reflector's XDP program".
func (s Segment) holding(held []record.Unstamped) Segment {
	for _, ofHost := range list.Groups(held, func(u record.Unstamped) record.Role { return u.Host }) {
		names := list.Map(ofHost, func(u record.Unstamped) string { return fmt.Sprintf("%.64s", u.Name) })
		s.Name += fmt.Sprintf(" + %.16s's %s", ofHost[0].Host, strings.Join(names, ", "))
		s.Component, s.holds = Unattributed, s.holds|setOf(Stack)
	}
	return s
}

// withFullSocket makes unattributed the segment in which messages wait for a program whose socket was full.
// That wait is not the program's doing, and what filled the socket may lie anywhere on the path.
func (l *Layout) withFullSocket(s Segment, ends []Mark) Segment {
	from, to := l.Path.Stops[ends[0].Index], l.Path.Stops[ends[1].Index]
	awaitsProgram := from.Point == record.Due || to.Host == record.Reflector && to.Point == record.UserRecv
	if awaitsProgram && slices.Contains(l.blocked, to.Host) {
		s.Name += " + wait for a full socket"
		s.Component, s.holds = Unattributed, s.holds|setOf(Network, Stack, Userspace)
	}
	return s
}

// boxLacks returns what the observed boxes' own times lack, which then counts as their links'.
func (l *Layout) boxLacks() []record.Unstamped {
	all := slices.Concat(l.holds, l.doubted)
	for _, stop := range l.Path.Stops {
		all = append(all, stop.Holds...)
	}
	return list.Where(all, func(u record.Unstamped) bool { return u.Host.Observes() })
}
