package events

import (
	"fmt"
	"strings"
	"time"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Drop is one packet of a followed flow that this host dropped.
type Drop struct {
	Pair int `json:"pair"`
	// Sequence is the probe's, if Numbered. That of a TCP segment cannot be read.
	Sequence  uint32 `json:"sequence,omitempty"`
	Numbered  bool   `json:"numbered,omitempty"`
	Reason    string `json:"reason"`
	Interface string `json:"interface,omitempty"`
}

// Recorded is what has been drained.
type Recorded struct {
	Events   []record.Event
	Drops    []Drop
	Overflow int // of the kernel's ring, or of the limits here
}

// A Recorded holds no more than this.
const maxEvents, maxDrops = 1 << 17, 1 << 16

var softirqs = []string{"HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"}

// Drain adds what has happened since it was last called.
func (r *Recorder) Drain(into *Recorded) error {
	names := map[[32]byte]string{}
	err := r.ring.Drain(r.ring.Pending(), func(sample []byte) error {
		raw, _ := bpf.Decode[explainEvent](sample)
		name, known := names[raw.Name]
		if !known {
			name = unix.ByteSliceToString(raw.Name[:])
			names[raw.Name] = name
		}
		switch isDrop := explainKind(raw.Kind) == explainKindKIND_DROP; {
		case isDrop && len(into.Drops) < maxDrops:
			into.Drops = append(into.Drops, Drop{
				Pair: int(raw.Pair), Sequence: raw.Sequence, Numbered: raw.has(explainFlagFLAG_NUMBERED),
				Reason: r.reason(raw.Value), Interface: name,
			})
		case !isDrop && len(into.Events) < maxEvents:
			into.Events = append(into.Events, r.event(&raw, name))
		default:
			into.Overflow++
		}
		return nil
	})
	if err != nil {
		return err
	}
	before := r.overflow
	err = r.object.Maps["overflow"].Lookup(uint32(0), &r.overflow)
	into.Overflow += int(r.overflow - before)
	return err
}

func (e *explainEvent) has(flag explainFlag) bool { return explainFlag(e.Flags)&flag != 0 }

func (r *Recorder) event(raw *explainEvent, name string) record.Event {
	const noPair = 0xff
	e := record.Event{
		Kind:  record.EventKind(raw.Kind), // explain.c numbers them alike
		Start: r.clock.Stamp(raw.Start), End: r.clock.Stamp(max(raw.Start, raw.End)),
		Pair: int(raw.Pair), CPU: int(raw.Cpu), Name: name,
		Woken: raw.has(explainFlagFLAG_WOKEN), Receiving: raw.has(explainFlagFLAG_RECEIVING),
		EndedLate: raw.has(explainFlagFLAG_ENDED_LATE),
	}
	if raw.Pair == noPair {
		e.Pair = -1
	}
	switch {
	case e.Kind == record.EventSteal:
		e.Stolen = time.Duration(raw.Value)
	case e.Kind == record.EventSoftirq && raw.Value < uint64(len(softirqs)):
		e.Name = softirqs[raw.Value]
	case e.Kind == record.EventInterrupt && name == "arch_timer":
		e.Kind, e.Name = record.EventTimer, ""
	}
	return e
}

// dropReasons reads the names from the running kernel, because each release numbers them anew.
func dropReasons() map[uint64]string {
	names := map[uint64]string{}
	kernel, err := bpf.Types()
	if err != nil {
		return names
	}
	for _, enum := range []string{"qdisc_drop_reason", "skb_drop_reason"} {
		var reasons *btf.Enum
		if kernel.TypeByName(enum, &reasons) == nil {
			for _, reason := range reasons.Values {
				names[reason.Value] = strings.TrimPrefix(reason.Name, "SKB_DROP_REASON_")
			}
		}
	}
	return names
}

func (r *Recorder) reason(number uint64) string {
	if name, known := r.reasons[number]; known {
		return name
	}
	return fmt.Sprintf("%#x", number)
}
