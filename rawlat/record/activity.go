package record

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Activity is what else a host did during one batch of a run with Plan.Explain.
type Activity struct {
	// Traced is false on a host that had only the counters that any user may read.
	Traced bool `json:"traced,omitempty"`
	// Events and Names are coded: see SetEvents and Decode.
	Events []string `json:"events,omitempty"`
	Names  []string `json:"names,omitempty"`
	// Overflow counts the events for which there was no room.
	Overflow int    `json:"overflow,omitempty"`
	Drops    []Drop `json:"drops,omitempty"`
	// Throttled is how long the CPU quota of the host's cgroup held it back.
	Throttled time.Duration `json:"throttled_ns,omitempty"`
}

// Drop counts the probes that a host's kernel dropped for one reason.
type Drop struct {
	Reason    string `json:"reason"` // the kernel's name, such as NETFILTER_DROP
	Interface string `json:"interface"`
	Count     int    `json:"count"`
}

// EventKind says what an Event is. Files hold these numbers.
type EventKind int

// The kinds of event.
const (
	EventTask           EventKind = iota // the thread waited while the named task had its CPU
	EventThrottled                       // its cgroup was out of quota
	EventStopped                         // by a signal, a debugger or the freezer
	EventWakeUp                          // it was woken, and waited for an idle CPU
	EventInterrupt                       // a hard one, by name
	EventTimer                           // the timer's interrupt
	EventSoftirq                         // by name
	EventPageFault                       // only its start is known
	EventSteal                           // the hypervisor took Stolen, somewhere between Start and End
	EventRetransmission                  // by TCP, at Start
)

// Event is something that happened on a host, by its HostClock.
type Event struct {
	Kind       EventKind
	Start, End Stamp
	// Pair is that of the thread or flow concerned. It is -1 for an interrupt on a CPU without a measuring thread.
	Pair int
	CPU  int
	Name string // anybody's text
	// Woken marks a wait that began with a wake-up, and Receiving an interrupt of a CPU that was receiving packets.
	Woken, Receiving bool
	// EndedLate marks a wait whose end the kernel did not report: the thread was back at some time before End.
	EndedLate bool
	Stolen    time.Duration
}

// The limits of one Activity. The events of a round take up at most maxEventText.
const (
	maxEvents     = 1 << 17
	eventsPerText = 1 << 12
	maxEventText  = 12 << 20
	maxNames      = 250
	maxNameLength = 64
	maxDrops      = 32
	eventFields   = 8
)

// SetEvents codes events, which it sorts. Past the limits it keeps the longest, and leaves out names.
func (a *Activity) SetEvents(events []Event) {
	if over := len(events) - maxEvents; over > 0 {
		slices.SortFunc(events, func(a, b Event) int { return int((b.End - b.Start) - (a.End - a.Start)) })
		events, a.Overflow = events[:maxEvents], a.Overflow+over
	}
	slices.SortStableFunc(events, func(a, b Event) int { return int(a.Start - b.Start) })
	a.Events, a.Names = nil, nil
	previous := Stamp(0)
	for some := range slices.Chunk(events, eventsPerText) {
		var text []byte
		for _, e := range some {
			name := slices.Index(a.Names, e.Name) + 1
			if name == 0 && e.Name != "" && len(a.Names) < maxNames {
				a.Names, name = append(a.Names, e.Name), len(a.Names)+1
			}
			flags := 0
			if e.Woken {
				flags |= 1
			}
			if e.Receiving {
				flags |= 2
			}
			if e.EndedLate {
				flags |= 4
			}
			text = fmt.Appendf(text, "%d %d %d %d %d %d %d %d;",
				e.Kind, e.Pair, e.CPU, name, flags, int64(e.Stolen), e.Start-previous, e.End-e.Start)
			previous = e.Start
		}
		a.Events = append(a.Events, string(text))
	}
}

var errEvents = errors.New("its events are damaged, or past the limits")

// Decode returns the events, in the order of their starts. Their kinds may be newer than this package.
func (a *Activity) Decode() (events []Event, err error) {
	const longest = 1 << 60
	start := Stamp(0)
	for _, text := range a.Events {
		for coded := range strings.SplitSeq(strings.TrimSuffix(text, ";"), ";") {
			var f [eventFields]int64
			for i := range f {
				var field string
				field, coded, _ = strings.Cut(coded, " ")
				if f[i], err = strconv.ParseInt(field, 10, 64); err != nil || f[i] < -1 || f[i] > longest {
					return nil, errEvents
				}
			}
			start += Stamp(f[6])
			if min(f[3], f[5], f[6], f[7]) < 0 || f[3] > int64(len(a.Names)) || start > longest || len(events) == maxEvents {
				return nil, errEvents
			}
			e := Event{
				Kind: EventKind(f[0]), Pair: int(f[1]), CPU: int(f[2]), Woken: f[4]&1 != 0, Receiving: f[4]&2 != 0,
				EndedLate: f[4]&4 != 0, Stolen: time.Duration(f[5]), Start: start, End: start + Stamp(f[7]),
			}
			if f[3] > 0 {
				e.Name = shorten(a.Names[f[3]-1])
			}
			events = append(events, e)
		}
	}
	return events, nil
}

func shorten(name string) string {
	return strings.ToValidUTF8(name[:min(len(name), maxNameLength)], "?")
}

// BoundActivity cuts what the hosts reported down to what one line of a file
// holds beside the stamps. The events that it leaves out count as overflow.
func (r *Round) BoundActivity() {
	var all []*Activity
	for _, batch := range r.Batches {
		for _, a := range batch.Activity {
			all = append(all, a)
		}
	}
	// The smaller ones leave their spare room to the larger.
	size := func(texts []string) (bytes int) {
		for _, text := range texts {
			bytes += len(text)
		}
		return bytes
	}
	slices.SortFunc(all, func(a, b *Activity) int { return size(a.Events) - size(b.Events) })
	room := maxEventText
	for i, a := range all {
		a.Names, a.Drops = a.Names[:min(len(a.Names), maxNames)], a.Drops[:min(len(a.Drops), maxDrops)]
		for k, name := range a.Names {
			a.Names[k] = shorten(name)
		}
		for k, drop := range a.Drops {
			a.Drops[k].Reason, a.Drops[k].Interface = shorten(drop.Reason), shorten(drop.Interface)
		}
		kept, share := 0, room/(len(all)-i)
		for ; kept < len(a.Events) && len(a.Events[kept]) <= min(share, maxString/2); kept++ {
			share, room = share-len(a.Events[kept]), room-len(a.Events[kept])
		}
		for _, text := range a.Events[kept:] {
			a.Overflow += strings.Count(text, ";")
		}
		a.Events = a.Events[:kept]
	}
}
