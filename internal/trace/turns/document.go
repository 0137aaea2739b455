package turns

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/units"
)

// Document returns the report of a run, after where the command's time went and what its turns waited for.
func (r *Result) Document() document.Document {
	var d document.Document
	r.addElapsed(&d)
	r.addCauses(&d)
	const oneByOne = 20
	few := r.AllTurns <= oneByOne
	if few {
		r.addTurns(&d, document.Always)
	}
	d.Section("The trace", "")
	run := compose.Run(r.Summary)
	run.Findings = slices.Concat(d.Findings, run.Findings)
	run.Prepend(d)
	r.addPrograms(&run)
	if !few {
		r.addTurns(&run, document.Detail)
	}
	r.addConnections(&run)
	return run
}

// elapsedPart is one colour of the bar of a command's time.
type elapsedPart struct {
	figure.Key
	time time.Duration
	hint string
}

func (r *Result) elapsedParts() []elapsedPart {
	key := func(label string, colour uint32, ansi uint8, glyph string) figure.Key {
		return figure.Key{Label: label, Colour: figure.RGB(colour), ANSI: ansi, Glyph: glyph}
	}
	e := r.Elapsed
	unanswered := text.When(10*e.unanswered > e.InTurns,
		"Of that, "+units.Time(e.unanswered)+" followed a request that never had a reply, and is in no turn below.")
	otherPorts := text.When(r.command.Port != 0, "connections on other ports, ")
	return []elapsedPart{
		{key("connecting", 0xd55e00, 166, "▚"), e.Connecting,
			"A lost SYN or a full listen queue costs a second or more."},
		{key("waiting for a greeting", 0xf0e442, 185, "▞"), e.Waiting,
			"The connection was made, and the server had not yet spoken."},
		{key("in turns", 0x0072b2, 25, "█"), e.InTurns, unanswered},
		{key("between turns", 0x8c8c26, 100, "▒"), e.Between,
			"That is the program's own work or rest, with a connection open."},
		{key("with no connection", 0xbbbbbb, 245, "·"), e.Unconnected,
			"That is starting up, looking up names (DNS), " + otherPorts + "and the program's own work or rest."},
	}
}

func (r *Result) addElapsed(d *document.Document) {
	if r.Elapsed == nil {
		return
	}
	total, parts := r.Elapsed.Total(), r.elapsedParts()
	bar := figure.Bar{Label: r.command.Program, Low: math.NaN(), High: math.NaN()}
	cells := []document.Cell{document.Words("command", r.command.Program)}
	bars := figure.Bars{Title: "wall time, ms"}
	for _, p := range parts {
		if p.time > 0 {
			bars.Keys = append(bars.Keys, p.Key)
			bar.Parts = append(bar.Parts, figure.Part{Key: p.Key, Value: p.time.Seconds() * 1e3})
			cells = append(cells, document.Number(p.Label, units.Time(p.time)))
		}
	}
	bars.Bars = []figure.Bar{bar}
	most := slices.MaxFunc(parts, func(a, b elapsedPart) int { return cmp.Compare(a.time, b.time) })
	finding := strings.TrimSpace(fmt.Sprintf("%s ran for %s, %s of it %s. %s", r.command.Program, units.Time(total),
		units.Percent(float64(most.time)/float64(total)), most.Label, most.hint))
	d.Findings = append(d.Findings, finding)
	d.Section("Where the command's time went", "")
	d.Add(document.Page,
		document.Figure{Name: "elapsed", Chart: bars, Caption: "The command's wall time. Each moment " +
			"goes to the first that applies of: in turns, connecting, waiting for a greeting, between turns."})
	d.Add(document.Short, document.List{Items: []document.Item{{Text: finding}}})
	d.Add(document.Always, document.Table{
		Name: "elapsed", Caption: "Where the command's time went", Rows: [][]document.Cell{cells}, Bars: bars,
	})
}

func (r *Result) addCauses(d *document.Document) {
	const onTerminal = 3
	list := func(causes []Cause) document.List {
		l := document.List{Caption: "What the turns waited for"}
		for i, c := range causes {
			isSaid := slices.ContainsFunc(causes[:i], func(earlier Cause) bool { return earlier.Advice == c.Advice })
			l.Add(fmt.Sprint(i+1, ":"), c.Text+"."+text.When(!isSaid, " What to try: "+c.Advice+"."))
		}
		l.Indent = len("1: ")
		return l
	}
	if len(r.Causes) > 0 {
		d.Findings = append(d.Findings, r.Causes[0].Text+".")
	}
	d.Section("What the turns waited for", "Each turn goes to its longest wait.")
	d.Add(document.Short, list(r.Causes[:min(len(r.Causes), onTerminal)]))
	d.Add(document.Long, list(r.Causes))
}

func micros(head string, d time.Duration) document.Cell {
	return document.Number(head, text.When(d != 0, units.Digits(float64(d)/1e3)))
}

func (r *Result) addTurns(d *document.Document, level document.Level) {
	t := document.Table{Name: "turns", Caption: "The turns one by one, µs"}
	if len(r.Turns) < r.AllTurns {
		t.Caption += fmt.Sprintf(": the slowest %d of %s", len(r.Turns), units.Count(r.AllTurns))
	}
	several := slices.ContainsFunc(r.Turns, func(turn Turn) bool { return turn.Server != r.Turns[0].Server })
	for _, turn := range r.Turns {
		of := func(c analysis.Component) document.Cell { return micros(string(c), turn.Components[c]) }
		turnaround := turn.Segments[stops[serverReads].Segment]
		t.Add(document.Words("at", units.Time(turn.Start)),
			document.Words("server", text.When(several, turn.Server.String())),
			document.Number("bytes", units.Count(turn.Request)+"/"+units.Count(turn.Reply)),
			micros("total", turn.RTT), of(analysis.Network), of(analysis.Transfer), of(analysis.Stack),
			micros("wake-up", turn.Components[analysis.Userspace]-turnaround), micros("turnaround", turnaround),
			of(analysis.Unattributed), micros("then between", turn.Between).At(document.Long),
			document.Words("waited for", string(turn.Cause)).At(document.Long))
	}
	d.Section("The turns", "")
	d.Add(level, t)
}

// addPrograms sets what the two programs do apart from their being woken.
func (r *Result) addPrograms(d *document.Document) {
	t := document.Table{Name: "programs", Caption: "The programs' own time, and their wake-ups: medians in µs"}
	for _, s := range r.Series {
		median := func(head string, stats *analysis.Stats) document.Cell {
			p50 := stats.At(analysis.P50)
			return document.Number(head, text.When(p50.Known(), units.Digits(float64(p50.Value)/1e3)))
		}
		if s.RTT.At(analysis.P50).Known() {
			t.Add(document.Words("series", s.Name), median("between turns", s.Spans.Named(betweenTurns)),
				median("turnaround", s.Spans.Named(points.Turnaround)),
				median("client wake-up", s.Segments.Named(stops[replyQueued].Segment)),
				median("server wake-up", s.Segments.Named(stops[requestQueued].Segment)))
		}
	}
	d.Section("The programs", "Between turns is the client's time from reading a reply to its next request on that "+
		"connection. It is outside the round trip.")
	d.Add(document.Always, t)
}

func (r *Result) addConnections(d *document.Document) {
	const onTerminal = 5
	d.Section("Connections", "")
	d.Add(document.Long, r.connectionTable(r.Connections))
	if len(r.Connections) > 1 ||
		slices.ContainsFunc(r.Connections, func(c Connection) bool { return c.Refused != "" }) {
		d.Add(document.Short, r.connectionTable(r.Connections[:min(onTerminal, len(r.Connections))]))
	}
}

func (r *Result) connectionTable(connections []Connection) document.Table {
	t := document.Table{Name: "connections", Caption: "Connections, with means in µs"}
	if len(connections) < r.AllConnections {
		t.Caption += fmt.Sprintf(": the busiest %d of %s", len(connections), units.Count(r.AllConnections))
	}
	for _, c := range connections {
		t.Add(document.Words("client", c.Client.String()), document.Words("server", c.Server.String()),
			document.Number("turns", units.Count(c.Turns)),
			document.Number("used", units.Count(c.Used)).At(document.Long),
			micros("round trip", c.Mean), micros("network", c.Network).At(document.Long),
			micros("turnaround", c.Turnaround),
			micros("slowest", c.Max).At(document.Long), document.Words("refused", string(c.Refused)))
	}
	return t
}
