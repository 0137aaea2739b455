package local

import (
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/session/wire"

	"github.com/rawlat/rawlat/rawlat/record"
)

// usageMeter counts what a job's threads use. It keeps a steady batch's bare periods apart from the instrumented
// ones, whose hooks run on the same threads. The job's lock guards it.
type usageMeter struct {
	kind    periodKind
	used    [2]record.Usage // by kind, since it was last taken
	threads map[*loop]*cpu.Meter

	polling bool // the batch is of record.BusyPoll
	polled  int  // the host's count, when it was last read
}

type periodKind int

const (
	bare periodKind = iota
	instrumented
)

// beginPolls must come before the loops begin.
func (m *usageMeter) beginPolls(loops []*loop) {
	if m.polling = len(loops) > 0 && loops[0].batch.Wait == record.BusyPoll; m.polling {
		m.polled = host.BusyPolled()
	}
}

// enter is called on a loop's thread as the last thing before the loop, and leave as the first thing after it.
func (m *usageMeter) enter(l *loop) {
	if m.threads == nil {
		m.threads = map[*loop]*cpu.Meter{}
	}
	m.threads[l] = cpu.NewMeter()
}

func (m *usageMeter) leave(l *loop) {
	switch thread := m.threads[l]; {
	case l.batch.Usage != nil:
		m.add(*l.batch.Usage)
	case thread != nil:
		if l.batch.Live.Window == 0 { // a steady batch has been counted while it ran
			thread.SkipTo(l.batch.Live.Warm)
		}
		m.add(thread.Take())
	}
	delete(m.threads, l)
}

func (m *usageMeter) add(more record.Usage) { m.used[m.kind] = m.used[m.kind].Plus(more) }

// switchTo counts what has been used so far, and then goes on with a kind of period.
func (m *usageMeter) switchTo(kind periodKind) {
	for _, thread := range m.threads {
		m.add(thread.Take())
	}
	if m.polling {
		polled := host.BusyPolled()
		m.add(record.Usage{Polled: max(polled-m.polled, 0)})
		m.polled = polled
	}
	m.kind = kind
}

// takeUsage returns what was used in periods of the kind that is being collected. The lock must be held.
func (j *Job) takeUsage(request wire.Collect) (usage record.Usage) {
	m, kind := &j.usage, bare
	if request.Stamped {
		kind = instrumented
	}
	m.switchTo(m.kind)
	usage, m.used[kind] = m.used[kind], record.Usage{}
	if j.Steady() || usage.Wall == 0 {
		return usage
	}
	countable := true
	for pair, l := range j.loops {
		rows := request.Rows[pair]
		if m.polling {
			usage.Warmup += rows.From
		}
		switch {
		case l.batch.Live.Warm.At != 0:
			usage.Exchanges += rows.Len()
		case l.batch.Wait.Sleeps(): // its time includes the warm-up, and the wait before that cost nothing
			usage.Exchanges += rows.To
		default:
			countable = false
		}
	}
	if !countable {
		usage.Exchanges = 0
	}
	return usage
}
