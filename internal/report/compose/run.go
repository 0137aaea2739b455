package compose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/control/shell"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// sections is the parts of a run's report, in order. Each adds nothing if the run lacks its data.
var sections = []func(*document.Document, *analysis.Summary){
	addHeadline, addAnswer, addOverview, addOpeningFigure, addMPI,
	addRoundTrips, addGlance, addBreakdown, addIrregular, addOutages, addDirections,
	addHops, addContrasts, addPrice, addJourneys, addStages, addTail, addSlowest, addCauses,
	addSizes, addConditions, addSchedule, addFlows, addTimeline,
	addCausesOverTime, addCounters, addInstrument, addSetUp, addSeriesDetail,
}

// Run returns the report on one run.
func Run(run *analysis.Summary) document.Document {
	d := withoutNext(run)
	addNext(&d, run)
	return d
}

func withoutNext(run *analysis.Summary) document.Document {
	h := &run.Header
	d := document.Document{
		Title: cmp.Or(h.Label, titleOf(h)),
		Subtitle: when(h.Label != "", titleOf(h)+". ") +
			when(h.Lab != nil, "A network simulated inside one machine, with no NIC or cable. ") +
			"Started " + h.Started.UTC().Format("2 January 2006, 15:04:05 MST") +
			". Every time is a full round trip or a part of one.",
		Findings: append(mpiFindings(run), findings(run)...), FindingsLevel: document.Long, Warnings: run.Warnings,
		Repeated: run.Runs > 1, Screen: screenOf(run), Conditions: conditionsOf(run),
	}
	if run.Runs > 0 {
		d.Title += fmt.Sprintf(", over %d runs", run.Runs)
	}
	if h.Label == "" && run.Runs == 0 {
		d.TitleLevel = document.Long
	}
	for _, add := range sections {
		add(&d, run)
	}
	return d
}

func titleOf(h *record.Header) string {
	prober, reflector := h.Host(record.Prober), h.Host(record.Reflector)
	switch {
	case h.Lab != nil:
		return "Latency in the " + h.Lab.Topology + " lab"
	case prober == nil || reflector == nil:
		return "Latency"
	}
	return "Latency from " + prober.Name + " to " + reflector.Name
}

// addOverview has a line for each host, and one for the run.
func addOverview(d *document.Document, run *analysis.Summary) {
	overview := document.List{Indent: len("reflector ")}
	var labBoxes []string // the lab's note tells of them
	for _, host := range run.Header.Hosts {
		path := host.Path
		link := " on " + path.Interface + aboutLink(path)
		if used := interfacesUsed(run, &host); used != "" {
			link = " on " + used
		}
		overview.Add(string(host.Role), host.Name+when(path.Interface != "", link))
		if run.Header.Lab != nil && host.Role.Observes() {
			labBoxes = append(labBoxes, string(host.Role))
		}
	}
	overview.Add("library", describeLibraries(&run.Header)...)
	var sources []string
	for _, s := range run.Series {
		if s.StampSource != string(record.SourceNone) {
			sources = append(sources, strings.Split(s.StampSource, "+")...)
		}
	}
	slices.Sort(sources)
	stamps := cmp.Or(strings.Join(where(slices.Compact(sources), isSet), " and "), "no")
	waits := distinct(run.Series, func(s *analysis.Series) string {
		return waitWords[s.Conditions.Wait]
	})
	sent, lost := totals(run.Series)
	resent := retransmissions(run.Series)
	overview.Add("run", fmt.Sprintf("%s%s, %s, %s lost%s%s, %s stamps", when(run.Partial, "PARTIAL: "),
		counted(sent, "exchange"), counted(run.Rounds, "round"), cmp.Or(when(lost > 0, units.Count(lost)), "none"),
		when(resent > 0, ", "+units.Count(resent)+" retransmitted"), when(len(waits) == 1, strings.Join(waits, "")),
		stamps))
	d.Add(document.Long, overview)
	overview.Items = where(overview.Items, func(i document.Item) bool { return !slices.Contains(labBoxes, i.Label) })
	d.Add(document.Spare, overview)
}

// AddCommand adds the command that repeats a run or a mesh.
func AddCommand(d *document.Document, h *record.Header) {
	d.Add(document.Long, document.Verbatim{Caption: "To repeat this run", Text: commandOf(h)})
}

// commandOf returns the command that repeats a run, under comments on what the reader must fill in.
// It leaves out the commands of set-ups, which releases before 0.2.0 saved.
func commandOf(h *record.Header) string {
	words := store.PublicCommand(h.Kind, h.Command)
	var notes []string
	if hasFlag(words, "--setup") {
		notes = append(notes, "Write each set-up's command in place of its ...: result files leave those out.")
	}
	if launcher, ranks := launchOf(h); ranks != "" && len(words) > 0 {
		words = slices.Insert(words, 0, "LAUNCHER")
		notes = append(notes,
			"For LAUNCHER write mpirun, srun or the like, with options that the file does not hold.",
			"It must start "+ranks+"."+when(launcher != "", " This run's launcher: "+launcher+"."))
		notes = append(notes, rankSettings(h.MPI)...)
	}
	return commented(shell.Join(words), notes...)
}

// launchOf names a run's launcher, if that is known, and the ranks that it started, if there were any.
func launchOf(h *record.Header) (name, ranks string) {
	switch {
	case len(h.MPI) > 0:
		hosts := distinct(endsOf(h), func(host record.Host) string { return host.Name })
		return h.MPI[0].Launcher, "2 ranks, on " + listed(hosts)
	case h.Mesh != nil && h.Mesh.Launcher != "" && !hasFlag(h.Command, "--rank"):
		hosts := distinct(h.Mesh.Nodes, func(node record.Node) string { return node.Name })
		return h.Mesh.Launcher, counted(len(h.Mesh.Nodes), "rank") + ", on " + list.Names(hosts)
	}
	return "", ""
}

func commented(command string, notes ...string) string {
	lines := list.Map(notes, func(note string) string { return "# " + text.Clean(note) })
	return strings.Join(append(lines, command), "\n")
}

func hasFlag(words []string, flags ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		flag, _, _ := strings.Cut(word, "=")
		return slices.Contains(flags, flag)
	})
}

func addSetUp(d *document.Document, run *analysis.Summary) {
	var notes document.List
	notes.Add("", skipped(run.Header.Skipped)...)
	settings := document.Table{Name: "settings", Caption: "What each end chose for a series"}
	for _, s := range run.Series {
		for _, role := range slices.Sorted(maps.Keys(s.Settings)) {
			for _, fact := range s.Settings[role] {
				settings.Add(words("series", s.Name), words("setting",
					string(role)+" "+fact.Name+": "+fact.Value+when(fact.Concern != "", " ("+fact.Concern+")")))
			}
		}
	}
	d.Section("Hosts and path", pathOf(&run.Header))
	d.Add(document.Long, hostTables("hosts", "The hosts", &run.Header)...)
	d.Add(document.Detail, settings, placementTable(run))
	addNotes(d, run, notes)
	AddCommand(d, &run.Header)
}

func pathOf(h *record.Header) string {
	var stops []string
	for _, host := range hostsInOrder(h) {
		stops = append(stops, host.Name+when(host.Path.Interface != "", " ("+host.Path.Interface+")"))
	}
	return when(len(stops) > 1, "The path: "+strings.Join(stops,
		" → ")+", and back. The prober sends, and the reflector answers.")
}

func hostTables(name, caption string, h *record.Header) (tables []document.Block) {
	const hostsPerTable = 4
	for hosts := range slices.Chunk(h.Hosts, hostsPerTable) {
		tables = append(tables, hostTable(name+when(len(tables) > 0, fmt.Sprint("-", len(tables)+1)), caption, hosts))
	}
	return tables
}

// hostTable has a column for each host and a row for each fact that any host has.
func hostTable(name, caption string, hosts []record.Host) document.Table {
	type hostFact struct {
		record.Fact
		host int
	}
	var facts []hostFact
	for i := range hosts {
		for _, fact := range where(factsOf(&hosts[i]), func(f record.Fact) bool { return f.Value != "" }) {
			facts = append(facts, hostFact{fact, i})
		}
	}
	t := document.Table{Name: name, Caption: caption}
	t.Footnotes = distinct(facts, func(f hostFact) string { return when(f.Concern != "", "* "+f.Name+": "+f.Concern) })
	for _, same := range list.Groups(facts, func(f hostFact) string { return f.Name }) {
		cells := row{words("", same[0].Name)}
		for _, host := range hosts {
			cells = append(cells, words(string(host.Role), ""))
		}
		for _, fact := range same {
			cells[1+fact.host].Text = fact.Value + when(fact.Concern != "", " *")
		}
		t.Add(cells...)
	}
	return t
}

func factsOf(host *record.Host) []record.Fact {
	path := host.Path
	return append([]record.Fact{
		{Name: "name", Value: host.Name},
		{Name: "interface", Value: path.Interface},
		{Name: "driver", Value: path.Driver},
		{Name: "speed", Value: linkOf(path)},
		{Name: "MTU", Value: when(path.MTU > 0, units.Count(path.MTU)+" B")},
		{Name: "queue", Value: path.Queue},
		{Name: "address", Value: when(path.Address.IsValid(), path.Address.String())},
		{Name: "gateway", Value: when(path.Gateway.IsValid(), path.Gateway.String())},
		{Name: "kernel", Value: host.Kernel},
		{Name: "rawlat", Value: host.Version},
		units.Pinning(host.CPUs),
		{Name: "stamps", Value: string(host.Stamps)},
	}, host.Facts...)
}

// aboutLink goes after the name of a host or of its interface.
func aboutLink(path record.Path) string {
	facts := where([]string{path.Driver, linkOf(path), when(path.MTU > 0, fmt.Sprint("MTU ", path.MTU))}, isSet)
	return when(len(facts) > 0, " ("+strings.Join(facts, ", ")+")")
}

func linkOf(path record.Path) string {
	switch {
	case path.Loopback:
		return "loopback"
	case path.Virtual:
		return "virtual"
	}
	return when(path.Speed > 0, units.BitRate(path.Speed))
}
