package turns

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Turn is one request and its reply.
type Turn struct {
	Start   time.Duration  `json:"start_ns"` // from that of the command, or else of the trace
	Client  netip.AddrPort `json:"client"`
	Server  netip.AddrPort `json:"server"`
	Request int64          `json:"request_bytes"`
	Reply   int64          `json:"reply_bytes"`
	RTT     time.Duration  `json:"rtt_ns"`
	// Components and Segments each add up to RTT.
	Components map[analysis.Component]time.Duration `json:"components_ns"`
	Segments   map[string]time.Duration             `json:"segments_ns"`
	// Between is from the client's read to its next send on that connection.
	Between time.Duration `json:"between_ns,omitempty"`
	// Cause is that of its longest wait, if that is a finding.
	Cause cause.Cause `json:"cause,omitempty"`
}

// slowestTurns keeps the turns that a result lists.
type slowestTurns struct {
	kept  []keptTurn
	least time.Duration // that a turn must take to be among them
	count int
}

type keptTurn struct {
	Turn
	dealt
	shape shape
	tally tally
}

func (s *slowestTurns) add(x *exchange, one *dealt, longest wait) {
	s.count++
	if x.time() <= s.least {
		return
	}
	t, tally := x.lead(), tallyOf(x)
	s.kept = append(s.kept, keptTurn{
		Turn{Client: x.client, Server: x.server, Request: t.request.size(), Reply: t.reply.size(),
			Cause: longest.cause},
		*one, shape{x.view, tally.longRequests}, tally,
	})
	if len(s.kept) == 2*listed {
		s.trim()
		s.least = s.kept[listed-1].tally.time
	}
}

func (s *slowestTurns) trim() {
	slices.SortStableFunc(s.kept, func(a, b keptTurn) int { return cmp.Compare(b.tally.time, a.tally.time) })
	s.kept = s.kept[:min(len(s.kept), listed)]
}

// list splits the turns as the analysis splits those of a series, and returns them in the order of time.
func (s *slowestTurns) list(t *Trace) []Turn {
	s.trim()
	turns := []Turn{}
	for i := range s.kept {
		turns = append(turns, t.split(&s.kept[i]))
	}
	slices.SortStableFunc(turns, func(a, b Turn) int { return cmp.Compare(a.Start, b.Start) })
	return turns
}

func (t *Trace) split(kept *keptTurn) Turn {
	turn, v := kept.Turn, kept.shape.view
	first, _ := v.ends()
	timer := t.timer(v, forward)
	turn.Start = time.Duration(kept.row[first] - cmp.Or(timer.command, &record.Period{From: timer.began}).From)

	var batch record.Batch
	t.fill(&batch, kept.shape, forward, kept.route, []dealt{kept.dealt})
	if v == fromBoth && t.drift.hides(&kept.tally) {
		batch.Holds = append(batch.Holds, clockDrift)
	}
	if again := batch.Columns.At(record.Prober, record.Reply, record.UserSend); again != nil {
		turn.Between = between(kept.row[clientReads], again[0])
	}
	series := &record.Series{Answerer: record.ByProgram, Paths: []*record.StampPath{kept.shape.path()}}
	segments, exchanges := breakdown.Split(series, &batch, &breakdown.Correction{})
	turn.Components, turn.Segments = map[analysis.Component]time.Duration{}, map[string]time.Duration{}
	for exchange := range exchanges {
		turn.RTT = exchange.RTT
		for i, time := range exchange.Segments {
			turn.Components[segments[i].Component] += time
			turn.Segments[segments[i].Name] += time
		}
	}
	return turn
}
