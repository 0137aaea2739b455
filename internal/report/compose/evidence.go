package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/control/shell"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Evidence is the runs in one file or folder that a check rests on.
type Evidence struct {
	Name string
	Runs []*analysis.Summary
}

// AddEvidence makes a ticket of a check's verdict. It adds what a stranger needs in order to believe it and to
// repeat it: the dates, the hosts and the commands. A terminal gets none of that.
func AddEvidence(d *document.Document, command []string, checked time.Time, all ...Evidence) {
	const moment, mostCommands = "2 January 2006, 15:04 MST", 10
	named := eachRunOnce(all)
	runs := list.Map(named, func(s SetUp) *analysis.Summary { return s.Summary })
	d.Warnings = ofBothSides(d.Warnings)
	d.Subtitle = "Checked on " + checked.UTC().Format(moment) + "."
	if len(runs) > 0 {
		started := slices.SortedFunc(slices.Values(list.Map(runs, func(run *analysis.Summary) time.Time {
			return run.Header.Started.UTC()
		})), time.Time.Compare)
		first, last := started[0].Format(moment), started[len(started)-1].Format(moment)
		title := func(run *analysis.Summary) string { return titleOf(&run.Header) }
		places := list.Map(list.Groups(runs, title), func(same []*analysis.Summary) string {
			return title(same[0]) + ": " + counted(len(same), "run")
		})
		d.Subtitle = strings.Join(places, ". ") + cmp.Or(when(len(places) > 1, ". They"), ",") + " started " + first +
			when(last != first, " to "+last) + ". " + d.Subtitle
		d.Conditions = "rawlat's measurement in " + conditionsOfAll(named)
		paths := distinct(runs, func(run *analysis.Summary) string { return pathOf(&run.Header) })
		d.Section("Hosts and path", cmp.Or(when(len(paths) > 1, "The runs took "+counted(len(paths), "different path")+"."),
			strings.Join(paths, "")))
	}
	if slices.ContainsFunc(runs, func(run *analysis.Summary) bool { return run.Header.Lab != nil }) {
		d.Subtitle += " The lab's network is simulated inside one machine, with no NIC or cable."
	}
	addHostsOfAll(d, all)
	alike := list.Groups(named, func(s SetUp) string { return fmt.Sprint(mpiFacts("", s.Summary)) })
	for _, same := range alike[:min(len(alike), mostCommands)] {
		d.Add(document.Page, mpiFacts(same[0].Name, same[0].Summary))
	}

	commands := distinct(runs, func(run *analysis.Summary) string { return commandOf(&run.Header) })
	commands = commands[:min(len(commands), mostCommands)]
	if slices.ContainsFunc(runs, needsServer) {
		commands = slices.Insert(commands, 0, "rawlat serve    # on the reflector, and the rest on the prober")
	}
	d.Section("To repeat this", "")
	d.Add(document.Page, document.Verbatim{
		Caption: "The commands", Text: strings.Join(append(commands, checkCommand(command)), "\n"),
	})
}

// eachRunOnce names each run after its file or folder. It leaves out copies, as a verdict does.
func eachRunOnce(all []Evidence) (named []SetUp) {
	for _, e := range all {
		for _, run := range e.Runs {
			if !slices.ContainsFunc(named, func(other SetUp) bool { return run.IsCopyOf(other.Summary) }) {
				named = append(named, SetUp{e.Name, run})
			}
		}
	}
	return named
}

// needsServer reports whether a run's command leaves it to the user to start the far end.
func needsServer(run *analysis.Summary) bool {
	words := run.Header.Command
	return slices.Contains(words, "run") && !hasFlag(words, "--ssh", "--peer", "--mpi")
}

// checkCommand returns a check's own command. What came through a pipe has no name, so the reader must give it one.
func checkCommand(words []string) string {
	if slices.Contains(words, "-") || slices.Contains(words, "/dev/stdin") {
		return commented(shell.Join(words)+" <FILE", "For FILE name what was checked, which goes on standard input.")
	}
	named := list.Map(words, func(word string) string {
		return cmp.Or(when(strings.HasPrefix(word, "/dev/fd/") || strings.HasPrefix(word, "/proc/self/fd/"), "FILE"), word)
	})
	if !slices.Equal(named, words) {
		return commented(shell.Join(named), "For FILE name what was checked, which came through a pipe.")
	}
	return shell.Join(words)
}

// addHostsOfAll shows the hosts once for each way in which the runs had them linked.
func addHostsOfAll(d *document.Document, all []Evidence) {
	const mostPaths = 4
	var seen []string
	for _, e := range all {
		for _, run := range e.Runs {
			path := fmt.Sprint(list.Map(run.Header.Hosts, func(host record.Host) string {
				return fmt.Sprint(host.Name, host.Kernel, host.Path.Interface, host.Path.MTU, linkOf(host.Path))
			}))
			if slices.Contains(seen, path) || len(seen) == mostPaths {
				continue
			}
			seen = append(seen, path)
			suffix := when(len(seen) > 1, fmt.Sprint("-", len(seen)))
			d.Add(document.Page, hostTables("path"+suffix+"-hosts", "The hosts, as recorded in "+e.Name, &run.Header)...)
			d.Add(document.Page, rdmaPorts("rdma-ports"+suffix, run))
		}
	}
}

// rdmaPorts has what the ends of a run's first RDMA series chose, since a host's interface does not show its adapter.
func rdmaPorts(name string, run *analysis.Summary) document.Table {
	i := slices.IndexFunc(run.Series, func(s *analysis.Series) bool { return s.Bypass && len(s.Settings) > 0 })
	t := document.Table{Name: name, Caption: "The adapters"}
	if i < 0 {
		return t
	}
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		for _, fact := range run.Series[i].Settings[role] {
			t.Add(words("host", string(role)), words("setting", fact.Name), words("value", fact.Value))
		}
	}
	return t
}

// SizedTime is one point of latency against size.
type SizedTime struct {
	Line string // the name of the line that it is on
	Size record.Size
	Time analysis.Estimate
}

// AgainstSize is times of one kind at several sizes, and the limit that they are held to, if any.
type AgainstSize struct {
	Name, What, Caption string // What names the time, as in "p50 half RTT"
	Times               []SizedTime
	Limit               analysis.Nanos
	LimitLabel          string
}

// AddAgainstSize adds the figure, and for the media that have none the table. A terminal gets neither.
func AddAgainstSize(d *document.Document, a AgainstSize) {
	times := where(a.Times, func(t SizedTime) bool { return t.Time.Known() && t.Size > 0 })
	slices.SortStableFunc(times, func(a, b SizedTime) int { return cmp.Compare(a.Size, b.Size) })
	if len(times) == 0 {
		return
	}
	panel := figure.Panel{
		X: figure.Axis{Title: "payload (bytes; K is 1,024)", Log: true}, Y: figure.Axis{Title: a.What + " (µs)"},
		Limit: figure.Tick{Value: us(a.Limit), Label: a.LimitLabel}, Dodge: true,
	}
	for _, size := range list.Keys(times, func(t SizedTime) record.Size { return t.Size }) {
		panel.X.Ticks = append(panel.X.Ticks, figure.Tick{Value: float64(size), Label: units.Size(size)})
	}
	values := list.Map(times, func(t SizedTime) analysis.Nanos { return t.Time.Value })
	panel.Y.Log = slices.Min(values) > 0 && slices.Max(values) > 20*slices.Min(values)
	t := document.Table{Name: a.Name, Caption: "Latency against size, µs"}
	lines := list.Groups(times, func(t SizedTime) string { return t.Line })
	for _, same := range lines {
		line := figure.Line{Label: same[0].Line}
		for _, one := range same {
			line.Points = append(line.Points, pointOf(float64(one.Size), one.Time))
			t.Add(words("series", one.Line), number("size", bytesOf(one.Size)), estimate(a.What, one.Time, fine))
		}
		panel.Lines = append(panel.Lines, line)
	}
	panel.Lines = spread(panel.Lines, figure.MaxLines)
	d.Add(document.Page, document.Figure{
		Name: a.Name, Chart: figure.Panels{panel},
		Caption: a.Caption + when(len(panel.X.Ticks) == 1, " There is only this one size.") +
			selection(len(panel.Lines), len(lines)),
	})
	d.Add(document.Page, t)
}
