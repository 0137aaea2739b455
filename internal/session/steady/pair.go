package steady

import (
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// pair reads one timed loop's rings while it runs. A stamp that is not there yet, or no longer, is record.Missing.
type pair struct {
	*probe.Batch
	sends, replies []record.Stamp
	written        int // the first row that is not yet written
}

func newPair(b *probe.Batch) *pair {
	return &pair{
		Batch: b, written: b.Warmup,
		sends:   b.Columns.At(record.Prober, record.Request, record.UserSend),
		replies: b.Columns.At(record.Prober, record.Reply, record.UserRecv),
	}
}

// next returns the row that the loop will send next.
func (p *pair) next() int { return int(p.Live.Begun.Load()) }

func (p *pair) sentAt(row int) record.Stamp { return live.Peek(&p.Live, p.sends, row) }

func (p *pair) repliedAt(row int) record.Stamp { return live.Peek(&p.Live, p.replies, row) }

func (p *pair) answered(row int) bool { return p.repliedAt(row) != record.Missing }

// lastHeard returns when the loop got its latest reply, or record.Missing.
func (p *pair) lastHeard() record.Stamp { return record.Stamp(p.Live.Heard.Load()) }

// crowded reports whether unwritten rows take up most of the rings. The loop stops sending when they take up all.
func (p *pair) crowded() bool { return p.next()-p.written > p.Live.Window*3/4 }
