// Package cause finds why exchanges were slow, from the events that their hosts recorded and from
// the periods at which they recur. docs/reference/explain.md gives the rule and its reasons.
package cause

import (
	"cmp"
	"time"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Cause is what made an exchange slow. docs/reference/explain.md has the rule.
type Cause string

// The causes.
const (
	Task           Cause = "task"
	Throttled      Cause = "throttled"
	Stopped        Cause = "stopped"
	WakeUp         Cause = "wake-up"
	Interrupt      Cause = "interrupt"
	Timer          Cause = "timer"
	Softirq        Cause = "softirq"
	PageFault      Cause = "page-fault"
	Steal          Cause = "steal"
	Retransmission Cause = "retransmission"
	Periodic       Cause = "periodic" // it keeps to one of the series' Periods, and no event shows why
	OffHost        Cause = "off-host"
	Unexplained    Cause = "unexplained"
)

// The causes that only a traced program has. docs/reference/trace.md explains them.
const (
	Turnaround      Cause = "turnaround"
	OtherConnection Cause = "other-connection"
	Nagle           Cause = "nagle"
	ReceiveWindow   Cause = "receive-window"
	SendBuffer      Cause = "send-buffer"
	SenderPause     Cause = "sender-pause"
)

var causeOf = map[record.EventKind]Cause{
	record.EventTask: Task, record.EventThrottled: Throttled, record.EventStopped: Stopped,
	record.EventWakeUp: WakeUp, record.EventInterrupt: Interrupt, record.EventTimer: Timer,
	record.EventSoftirq: Softirq, record.EventPageFault: PageFault, record.EventSteal: Steal,
	record.EventRetransmission: Retransmission,
}

// Culprit is a cause, with its host and the name of its task or interrupt where those are known.
type Culprit struct {
	Cause Cause
	Host  record.Role
	Name  string // anybody's text
}

func (c Culprit) compare(other Culprit) int {
	return cmp.Or(cmp.Compare(c.Cause, other.Cause), cmp.Compare(c.Host, other.Host), cmp.Compare(c.Name, other.Name))
}

// Share is the exchanges above p99 that have one culprit.
type Share struct {
	Cause     Cause        `json:"cause"`
	Host      *record.Role `json:"host"`
	Name      *string      `json:"name"`
	Exchanges int          `json:"exchanges"`
	// Share is theirs of the time above the median that all the exchanges above p99 took.
	Share float64 `json:"share"`
	// Excess is the mean of their times above the median.
	Excess stats.Nanos `json:"excess_ns"`
}

// Culprit returns the cause, host and name.
func (c Share) Culprit() Culprit {
	return Culprit{c.Cause, *cmp.Or(c.Host, new(record.Role)), *cmp.Or(c.Name, new(string))}
}

// Drop counts the probes that a host dropped in instrumented rounds, for one reason.
type Drop struct {
	Host record.Role `json:"host"`
	record.Drop
}

// SlowExchange is one exchange and why it was slow.
type SlowExchange struct {
	Culprit
	Offset, RTT time.Duration // Offset is from the start of the run
	// Lanes has what each host saw of the three slowest.
	Lanes []Lane
}

// Explanation is why the slow exchanges of a series were slow.
type Explanation struct {
	// Causes covers the exchanges of the instrumented rounds above their p99. It is
	// empty, like Drops, without --explain.
	Causes []Share `json:"causes"`
	// Periods is those at which slow exchanges recur, in rounds of either kind.
	Periods []Period `json:"periods"`
	Drops   []Drop   `json:"drops"`
	// EventsLost counts the events for which a host had no room.
	EventsLost int `json:"events_lost,omitempty"`
	// Slowest is at most 200 of the exchanges behind Causes, the slowest first.
	Slowest []SlowExchange `json:"-"`
}
