package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/rawlat/record"
)

// indent is the column at which every answer and value starts.
const indent = 24

// Document returns what the host can measure, and what will distort it.
func (r *Report) Document() document.Document {
	d := document.Document{
		Title: fmt.Sprintf("%s, Linux %s, rawlat %s", r.Host.Name, cmp.Or(r.Host.Kernel, "unknown"), r.Host.Version),
	}
	d.Add(document.Always, abilityList("Layers", r.Layers), abilityList("Stamp sources (a run gets "+string(r.Auto)+")", r.Stamps),
		abilityList("Sampling the kernel", []Ability{r.Stages}), abilityList("Counting for watch", r.Watch))
	var fixed []string
	fix := ""
	for _, a := range slices.Concat(r.Layers, r.Stamps) {
		if a.Fix != "" {
			fixed, fix = append(fixed, a.Name), a.Fix
		}
	}
	if fix != "" {
		const limit = "Then measure with rawlat-ebpf, which all members of its group may run; -g chooses another. " +
			"It refuses trace, watch and --ssh."
		command := document.Verbatim{Caption: "To have " + strings.Join(fixed, ", ") + " without root:", Text: fix}
		d.Add(document.Always, command, document.List{Items: []document.Item{{Text: limit}}})
	}
	d.Add(document.Always, factList("Host (! marks what distorts latency)", r.Host.Facts))
	for _, iface := range r.Interfaces {
		d.Add(document.Always, factList("Interface "+iface.Interface, iface.Facts))
	}
	return d
}

func abilityList(caption string, abilities []Ability) document.List {
	list := document.List{Caption: caption, Indent: indent}
	for _, a := range abilities {
		list.Add("  "+a.Name, cmp.Or(text.When(a.Available, "yes"), "no")+text.When(a.Detail != "", ": "+a.Detail))
	}
	return list
}

func factList(caption string, facts []record.Fact) document.List {
	list := document.List{Caption: caption, Indent: indent}
	for _, fact := range facts {
		list.Add(cmp.Or(text.When(fact.Concern != "", "! "), "  ")+fact.Name, fact.Value)
		list.Add("", fact.Concern)
	}
	return list
}
