package doctor

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Write prints the report for a terminal.
func (r *Report) Write(out io.Writer) error {
	p := &page{}
	fmt.Fprintln(p, text.Clean(fmt.Sprintf("%s, Linux %s, rawlat %s", r.Host.Name, cmp.Or(r.Host.Kernel, "unknown"), r.Host.Version)))
	p.abilities("Layers", r.Layers)
	p.abilities("Stamp sources", r.Stamps)
	p.abilities("Counting for watch", r.Watch)
	var fixed []string
	fix := ""
	for _, a := range slices.Concat(r.Layers, r.Stamps) {
		if a.Fix != "" {
			fixed, fix = append(fixed, a.Name), a.Fix
		}
	}
	if fix != "" {
		fmt.Fprintf(p, "\nTo have %s without root:\n  %s\n", strings.Join(fixed, ", "), text.Clean(fix))
		fmt.Fprintln(p, "That copy then refuses watch and --ssh, so keep a plain one as well.")
	}
	p.facts("Host (! marks what distorts latency)", r.Host.Facts)
	for _, iface := range r.Interfaces {
		p.facts("Interface "+iface.Interface, iface.Facts)
	}
	_, err := io.WriteString(out, p.String())
	return err
}

type page struct{ strings.Builder }

func (p *page) abilities(title string, abilities []Ability) {
	fmt.Fprintf(p, "\n%s\n", title)
	for _, a := range abilities {
		answer := "no"
		if a.Available {
			answer = "yes"
		}
		if a.Detail != "" {
			answer += ": " + a.Detail
		}
		p.row("  "+a.Name, answer)
	}
}

func (p *page) facts(title string, facts []record.Fact) {
	fmt.Fprintf(p, "\n%s\n", text.Clean(title))
	for _, fact := range facts {
		if fact.Concern == "" {
			p.row("  "+fact.Name, fact.Value)
		} else {
			p.row("! "+fact.Name, fact.Value)
			p.row("", fact.Concern)
		}
	}
}

// row writes a value that hangs from its label, within 80 columns.
func (p *page) row(label, value string) {
	const indent, width = 23, 80
	line := fmt.Sprintf("%-*s", indent, text.Clean(label))
	for i, word := range strings.Fields(text.Clean(value)) {
		if i > 0 && len(line)+1+len(word) > width {
			fmt.Fprintln(p, line)
			line = strings.Repeat(" ", indent)
		}
		line += " " + word
	}
	fmt.Fprintln(p, line)
}
