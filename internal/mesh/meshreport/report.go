// Package meshreport writes the analysis of a mesh for people, and its matrices for other programs.
package meshreport

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/control/shell"
	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/report/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// Below bulkSize a round trip says nothing of bandwidth.
	bulkSize record.Size = 4 << 10
	maxRows              = 20 // of a table on a terminal
)

type reporter struct{ *fabric.Mesh }

// Page returns the report with its figures.
func Page(m *fabric.Mesh) document.Document {
	r := reporter{m}
	page := r.compose()
	page.Sections = slices.Insert(page.Sections, 0, r.maps())
	page.Sections = append(page.Sections, document.Section{Title: "Command", Verbatim: shell.Join(m.Header.Command)})
	return page
}

// Text writes the same sentences and tables for a terminal.
func Text(out io.Writer, m *fabric.Mesh, detail bool) error {
	page, sheet := reporter{m}.compose(), text.NewSheet(out)
	sheet.Heading(page.Title)
	sheet.Paragraph("", page.Subtitle)
	if len(page.Findings) > 0 {
		sheet.Heading("Findings")
	}
	for _, finding := range page.Findings {
		sheet.Paragraph("- ", finding)
	}
	for _, section := range page.Sections {
		for _, t := range section.Tables {
			if !detail && t.Detail {
				continue
			}
			shown := len(t.Rows)
			if !detail {
				shown = min(shown, maxRows)
			}
			if sheet.Table(t.Caption, t.Head, t.Rows[:shown], slices.Contains(t.Words, len(t.Head)-1)); shown < len(t.Rows) {
				sheet.Paragraph("", fmt.Sprintf("and %d more, which --detail shows", len(t.Rows)-shown))
			}
		}
		sheet.Notes(section.Notes)
	}
	return sheet.Flush()
}

func (r reporter) compose() document.Document {
	page := document.Document{Title: "Mesh of " + units.Counted(len(r.Names), "node", "nodes"), Subtitle: r.subtitle(), Findings: r.findings(), Warnings: r.Warnings}
	if r.Header.Label != "" {
		page.Title = r.Header.Label + ": " + page.Title
	}
	page.Sections = []document.Section{{Title: "Distribution over pairs", Tables: []document.Table{r.distribution(), r.bandwidth(), r.components()}}}
	grouped := slices.IndexFunc(r.Series, func(s *fabric.Series) bool { return len(s.Groups) > 0 })
	for i, s := range r.Series {
		tables := []document.Table{r.groupTable(s), r.nodeTable(s), r.pairTable(s)}
		tables[0].Detail, tables[2].Detail = i != grouped, i > 0 && countOf(s, fabric.Fault) == 0
		for j := range tables {
			tables[j].Name += "-" + strconv.Itoa(i+1)
		}
		page.Sections = append(page.Sections, document.Section{Title: s.Name(), Tables: tables})
	}
	notes := slices.Clone(r.Notes)
	if sample := r.Header.Mesh.Sample; sample > 0 {
		notes = append(notes, "A sample finds slow nodes, but only those faulty pairs that it drew, and groups only where it has enough pairs within them.")
	}
	page.Sections = append(page.Sections, document.Section{Title: "Notes", Notes: notes})
	return page
}

func (r reporter) subtitle() string {
	plan := r.Header.Mesh
	words := units.Counted(plan.Pairs, "pair", "pairs")
	if plan.Sample > 0 {
		words = "A sample of " + words
	}
	if plan.Isolated {
		words += ", one at a time"
	} else if len(r.Names) > 3 {
		words += fmt.Sprintf(", %d at a time", len(r.Names)/2)
	}
	var interfaces []string
	for _, node := range plan.Nodes {
		if name := node.Path.Interface; name != "" && len(interfaces) < maxListed && !slices.Contains(interfaces, name) {
			interfaces = append(interfaces, name)
		}
	}
	if len(interfaces) > 0 {
		words += ", on " + strings.Join(interfaces, " and ")
	}
	if plan.Launcher != "" {
		words += ", launched by " + plan.Launcher
	}
	return fmt.Sprintf("%s; %s from %s. Every time is a full round trip.", words, units.Time(r.Elapsed), r.Header.Started.Format("2006-01-02 15:04 MST"))
}

// micros is empty for a time that was not measured.
func micros(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return units.Digits(float64(d) / 1e3)
}

func count[T int | int32](n T) string {
	if n == 0 {
		return ""
	}
	return units.Count(int(n))
}

var quantiles = []float64{0, 0.1, 0.5, 0.9, 1}

func (r reporter) distribution() document.Table {
	t := document.Table{
		Name: "distribution", Caption: "Median round trip of each pair, over the pairs (us)",
		Head: []string{"series", "pairs", "failed", "fastest", "p10", "p50", "p90", "slowest"},
	}
	for _, s := range r.Series {
		row := []string{s.Name(), units.Count(len(s.Measured)), count(s.Failed)}
		for _, q := range quantiles {
			row = append(row, micros(s.Quantile(q)))
		}
		t.Add(row...)
	}
	return t
}

func (r reporter) bandwidth() document.Table {
	t := document.Table{
		Name: "bandwidth", Caption: "Ping-pong bandwidth, over the pairs (Gbit/s)",
		Head: []string{"series", "lowest", "p10", "p50", "p90", "highest"},
	}
	for _, s := range r.Series {
		if s.Size < bulkSize || len(s.Measured) == 0 {
			continue
		}
		// Bandwidth follows from the median, so a pair that has none is scaled from one that has.
		known := slices.MaxFunc(s.Measured, func(a, b *fabric.Pair) int { return cmp.Compare(a.Bandwidth, b.Bandwidth) })
		rates := make([]float32, len(s.Measured))
		for i, p := range s.Measured {
			rates[i] = cmp.Or(p.Bandwidth, known.Bandwidth*float32(known.Median())/float32(p.Median()))
		}
		slices.Sort(rates)
		row := []string{s.Name()}
		for _, q := range quantiles {
			row = append(row, strconv.FormatFloat(float64(rates[int(q*float64(len(rates)-1)+0.5)])/1e9, 'f', 3, 64))
		}
		t.Add(row...)
	}
	return t
}

func (r reporter) components() document.Table {
	t := document.Table{
		Name: "components", Caption: "Each component's median over the pairs (us)",
		Head: []string{"series", "network", "stack", "userspace", "unattributed"},
	}
	for _, s := range r.Series {
		if c := s.Typical; c != (record.Split{}) {
			t.Add(s.Name(), micros(c.Network), micros(c.Stack), micros(c.Userspace), micros(c.Unattributed))
		}
	}
	return t
}

func (r reporter) groupTable(s *fabric.Series) document.Table {
	t := document.Table{Name: "groups", Caption: "Groups at " + s.Name() + " (us)", Head: []string{"group", "nodes", "within", "outward"}}
	for i, group := range s.Groups {
		t.Add(fmt.Sprintf("%d: %s", i+1, r.list(group.Nodes)), count(len(group.Nodes)), micros(group.Within), micros(group.Outward))
	}
	return t
}

func excess(cause fabric.Cause) string {
	if cause.Component == "" {
		return ""
	}
	return cause.Component + " +" + micros(cause.Excess)
}

func (r reporter) nodeTable(s *fabric.Series) document.Table {
	t := document.Table{
		Name: "nodes", Caption: "Nodes that stand out at " + s.Name() + " (us)",
		Head: []string{"node", "p50", "alone", "usual alone", "most in", "verdict"}, Words: []int{5},
	}
	for _, n := range s.SlowNodes {
		cause := excess(n.Cause)
		if n.Lossy {
			cause = "loss"
		}
		t.Add(r.Names[n.Node], micros(n.RTT), micros(n.Alone), micros(n.UsualAlone), cause, string(n.Verdict))
	}
	return t
}

// pairTable lists the slowest pairs, and the faulty ones among faster ones.
func (r reporter) pairTable(s *fabric.Series) document.Table {
	t := document.Table{
		Name: "slowest", Caption: "Slowest pairs at " + s.Name() + " (us)",
		Head: []string{"pair", "p50", "usual", "alone", "lost", "most in", "verdict"}, Words: []int{6},
	}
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
		t.Add(r.pairName(p.Pair), micros(p.Median()), micros(p.Usual), micros(alone), count(p.Lost), excess(p.Cause), string(p.Verdict))
	}
	return t
}
