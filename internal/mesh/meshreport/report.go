// Package meshreport composes the report on a mesh: its findings, heat maps and tables.
package meshreport

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// Below bulkSize a round trip says nothing of bandwidth.
	bulkSize record.Size = 4 << 10
	maxRows              = 20 // of a table on a terminal
)

type reporter struct{ *fabric.Mesh }

// Short names for what every row needs.
var number, words = document.Number, document.Words

// Document returns the report on a mesh.
func Document(m *fabric.Mesh) document.Document {
	r := reporter{m}
	d := document.Document{
		Title: "Mesh of " + units.Counted(len(r.Names), "node", "nodes"), Subtitle: r.subtitle(),
		Findings: r.findings(), Warnings: r.Warnings,
	}
	if r.Header.Label != "" {
		d.Title = r.Header.Label + ": " + d.Title
	}
	r.addMaps(&d)
	d.Section("Distribution over pairs", "")
	d.Add(document.Always, r.distribution(), r.bandwidth(), r.components())
	grouped := slices.IndexFunc(r.Series, func(s *fabric.Series) bool { return len(s.Groups) > 0 })
	for i, s := range r.Series {
		d.Section(s.Name(), "")
		addTable(&d, r.groupTable(s), i, i != grouped)
		addTable(&d, r.nodeTable(s), i, false)
		addTable(&d, r.pairTable(s), i, i > 0 && countOf(s, fabric.Fault) == 0)
	}
	notes := document.List{Indent: len("note: ")}
	notes.Add("note:", r.Notes...)
	if r.Header.Mesh.Sample > 0 {
		notes.Add("note:", "A sample finds slow nodes, but only those faulty pairs that it drew, "+
			"and groups only where it has enough pairs within them.")
	}
	d.Section("Notes", "")
	d.Add(document.Always, notes)
	compose.AddCommand(&d, &m.Header)
	return d
}

// addTable adds a table of one series. Without --detail, a terminal gets only its first rows.
func addTable(d *document.Document, t document.Table, series int, detail bool) {
	t.Name += "-" + strconv.Itoa(series+1)
	if detail {
		d.Add(document.Detail, t)
		return
	}
	d.Add(document.Long, t)
	if more := len(t.Rows) - maxRows; more > 0 {
		t.Rows = t.Rows[:maxRows]
		t.Caption += fmt.Sprintf(": %d of %d; --detail shows all", maxRows, maxRows+more)
	}
	d.Add(document.Short, t)
}

func (r reporter) subtitle() string {
	plan := r.Header.Mesh
	pairs := units.Counted(plan.Pairs, "pair", "pairs")
	if plan.Sample > 0 {
		pairs = "A sample of " + pairs
	}
	if plan.Isolated {
		pairs += ", one at a time"
	} else if len(r.Names) > 3 {
		pairs += fmt.Sprintf(", %d at a time", len(r.Names)/2)
	}
	var interfaces []string
	for _, node := range plan.Nodes {
		name := node.Path.Interface
		if name != "" && len(interfaces) < maxListed && !slices.Contains(interfaces, name) {
			interfaces = append(interfaces, name)
		}
	}
	if len(interfaces) > 0 {
		pairs += ", on " + strings.Join(interfaces, " and ")
	}
	if plan.Launcher != "" {
		pairs += ", launched by " + plan.Launcher
	}
	return fmt.Sprintf("%s; %s from %s. Every time is a full round trip.", pairs, units.Time(r.Elapsed),
		r.Header.Started.Format("2006-01-02 15:04 MST"))
}

// micros is empty for a time that was not measured.
func micros(head string, d time.Duration) document.Cell {
	return number(head, text.When(d != 0, units.Digits(float64(d)/1e3)))
}

func count[T int | int32](head string, n T) document.Cell {
	return number(head, text.When(n != 0, units.Count(int(n))))
}

func (r reporter) distribution() document.Table {
	t := document.Table{Name: "distribution", Caption: "Median round trip of each pair, over the pairs (us)"}
	for _, s := range r.Series {
		t.Add(words("series", s.Name()), number("pairs", units.Count(len(s.Measured))), count("failed", s.Failed),
			number("lost", text.When(s.LostShare() > 0, units.Percent(s.LostShare()))),
			micros("fastest", s.Quantile(0)), micros("p10", s.Quantile(0.1)), micros("p50", s.Quantile(0.5)),
			micros("p90", s.Quantile(0.9)), micros("slowest", s.Quantile(1)))
	}
	return t
}

func (r reporter) bandwidth() document.Table {
	t := document.Table{Name: "bandwidth", Caption: "Ping-pong bandwidth, over the pairs (Gbit/s)"}
	for _, s := range r.Series {
		if s.Size < bulkSize || len(s.Measured) == 0 {
			continue
		}
		// Bandwidth follows from the median, so a pair that has none is scaled from one that has.
		known := slices.MaxFunc(s.Measured, func(a, b *fabric.Pair) int {
			return cmp.Compare(a.Bandwidth, b.Bandwidth)
		})
		rates := make([]float32, len(s.Measured))
		for i, p := range s.Measured {
			rates[i] = cmp.Or(p.Bandwidth, known.Bandwidth*float32(known.Median())/float32(p.Median()))
		}
		slices.Sort(rates)
		at := func(head string, quantile float64) document.Cell {
			return number(head, fmt.Sprintf("%.3f", float64(rates[int(quantile*float64(len(rates)-1)+0.5)])/1e9))
		}
		t.Add(words("series", s.Name()), at("lowest", 0), at("p10", 0.1),
			at("p50", 0.5), at("p90", 0.9), at("highest", 1))
	}
	return t
}

func (r reporter) components() document.Table {
	t := document.Table{Name: "components", Caption: "Each component's median over the pairs (us)"}
	for _, s := range r.Series {
		if c := s.Typical; c != (record.Split{}) {
			t.Add(words("series", s.Name()), micros("network", c.Network), micros("stack", c.Stack),
				micros("userspace", c.Userspace), micros("unattributed", c.Unattributed))
		}
	}
	return t
}

func (r reporter) groupTable(s *fabric.Series) document.Table {
	t := document.Table{Name: "groups", Caption: "Groups at " + s.Name() + " (us)"}
	for i, group := range s.Groups {
		t.Add(words("group", fmt.Sprintf("%d: %s", i+1, r.list(group.Nodes))), count("nodes", len(group.Nodes)),
			micros("within", group.Within), micros("outward", group.Outward))
	}
	return t
}

// excess names the component that holds most of what a node or pair takes too long.
func excess(cause fabric.Cause) document.Cell {
	return number("most in", text.When(cause.Component != "", cause.Component+" +"+micros("", cause.Excess).Text))
}

func (r reporter) nodeTable(s *fabric.Series) document.Table {
	t := document.Table{Name: "nodes", Caption: "Nodes that stand out at " + s.Name() + " (us)"}
	for _, n := range s.SlowNodes {
		cause := excess(n.Cause)
		if n.Lossy {
			cause.Text = "loss"
		}
		t.Add(words("node", r.Names[n.Node]), micros("p50", n.RTT), micros("alone", n.Alone),
			micros("usual alone", n.UsualAlone), cause, words("verdict", string(n.Verdict)))
	}
	return t
}

// pairTable lists the slowest pairs, and the faulty ones among faster ones.
func (r reporter) pairTable(s *fabric.Series) document.Table {
	t := document.Table{Name: "slowest", Caption: "Slowest pairs at " + s.Name() + " (us)"}
	if len(s.SlowNodes) > 0 {
		t.Caption = "Slowest pairs of the other nodes at " + s.Name() + " (us)"
	}
	pairs := slices.Clone(s.Slowest)
	for _, p := range s.Outliers {
		if p.Verdict == fabric.Fault && !slices.Contains(pairs, p) {
			pairs = append(pairs, p)
		}
	}
	for _, p := range pairs {
		var alone time.Duration
		if again := s.Alone(p.Pair); again != nil {
			alone = again.Median()
		}
		t.Add(words("pair", r.pairName(p.Pair)), micros("p50", p.Median()), micros("usual", p.Usual),
			micros("alone", alone), count("lost", p.Lost), count("resent", p.Retransmitted),
			excess(p.Cause), words("verdict", string(p.Verdict)))
	}
	return t
}
