package text

import (
	"fmt"
	"io"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/units"
)

// Comparison writes how B differs from A, which it calls by the given names.
func Comparison(out io.Writer, c *analysis.Comparison, a, b string) error {
	p := newPage(out)
	p.sides(&c.Sides, a, b)
	t := newTable("", "A", "B", "B - A", "95%", "verdict on B")
	t.words = true
	add := func(name string, d *analysis.Difference) {
		if d != nil {
			t.add(name, Micros(d.A), Micros(d.B), Signed(d.Change.Value), margin(d.Change), when(d.Change.Bounded(), string(d.Verdict)))
		}
	}
	var compared []analysis.Compared
	for _, series := range c.Series {
		compared = append(compared, series.Compared)
		add(starred(series.Name, series.Caveat), &series.P50)
		add("  p99", series.P99)
		for _, component := range components {
			if d, ok := series.Components[component]; ok {
				add("  "+string(component), &d)
			}
			if component == analysis.Network {
				add("    switch", series.Switch)
			}
		}
	}
	p.table("Full round trips and their components, us: p50 unless marked", t)
	p.differences(&c.Sides, compared)
	if c.RunsA > 1 && c.RunsB > 1 {
		p.wrap("", "The intervals come from the spread between runs, and hold all together.")
	}
	return p.flush()
}

// Switch writes a switch's latency, and calls the two sides by the given names.
func Switch(out io.Writer, s *analysis.SwitchLatency, direct, switched string) error {
	p := newPage(out)
	p.sides(&s.Sides, direct+" (direct)", switched+" (through the switch)")
	t := newTable("", "FIFO", "FILO", "LIFO", "95%", "from")
	t.words = true
	var compared []analysis.Compared
	for _, c := range s.Series {
		compared = append(compared, c.Compared)
		t.add(starred(c.Name, c.Caveat), Fine(c.FIFO.Value), Fine(c.FILO.Value), Fine(c.LIFO.Value),
			when(c.FIFO.Bounded(), "±"+Fine(c.FIFO.High-c.FIFO.Value)), string(c.Basis))
	}
	p.table("One crossing of the switch at p50, us"+when(s.Cable > 0, ", less "+units.Time(s.Cable.Duration())+" of cable"), t)

	t = newTable("", "per byte", "95%", "if stored", "forwarding")
	t.words = true
	for _, f := range s.Forwarding {
		t.add(f.Name, PerByte(f.PerByte.Value), when(f.PerByte.Bounded(), "±"+PerByte(f.PerByte.High-f.PerByte.Value)), PerByte(f.ByteTime), string(f.Mode))
	}
	p.table("What each byte adds to a crossing, ns", t)
	p.differences(&s.Sides, compared)
	p.wrap("", "Bit in to bit out: FIFO first to first, FILO first to last, LIFO last to first.")
	if len(s.Forwarding) == 0 {
		p.wrap("", "A sweep such as --sizes 64..1K would show how the switch forwards.")
	}
	return p.flush()
}

func (p *page) sides(s *analysis.Sides, a, b string) {
	runs := func(n int) string { return fmt.Sprintf(", %d run%s", n, when(n != 1, "s")) }
	p.wrap("A  ", a+runs(s.RunsA))
	p.wrap("B  ", b+runs(s.RunsB))
}

// differences writes the settings that differ, then the caveats and notes.
func (p *page) differences(s *analysis.Sides, series []analysis.Compared) {
	if len(s.Settings) > 0 {
		p.heading("Settings that differ, A -> B")
	}
	for _, setting := range s.Settings {
		p.wrap("  ", setting.Name+": "+setting.A+" -> "+setting.B)
	}
	p.blank()
	if len(s.Settings) == 0 {
		p.wrap("", "No recorded setting differs between A and B.")
	}
	var caveats []string
	for _, c := range series {
		caveats = append(caveats, caveatOf(c.Layer, c.Caveat))
	}
	p.caveats(caveats)
	for _, note := range s.Notes {
		p.wrap("", note)
	}
}
