package compose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/watch/watchreport"
	"github.com/rawlat/rawlat/rawlat/record"
)

// libraryKey is that of the one part of a bar that no stamps bound.
var libraryKey = figure.Key{
	Label: "library (a difference)", Colour: figure.RGB(0xd999bd), Hatched: true, Glyph: "/", ANSI: 175,
}

func isMPI(s *analysis.Series) bool { return s.Carriage != nil }

// under returns the series that one of MPI is set against, or nil.
func under(run *analysis.Summary, s *analysis.Series) *analysis.Series {
	i := slices.IndexFunc(run.Series, func(other *analysis.Series) bool {
		return s.Library != nil && len(s.CarriedBy) > 0 && other.ID == s.CarriedBy[0].Series
	})
	if i < 0 {
		return nil
	}
	return run.Series[i]
}

// way words what carried a series, as in "TCP on eth1".
func way(s *analysis.Series) string {
	titles := map[record.Layer]string{record.TCP: "TCP on ", record.UDP: "UDP on ", record.Verbs: "RDMA on "}
	return listed(list.Map(s.CarriedBy, func(c analysis.Carrier) string {
		phrase := c.Via + when(len(s.CarriedBy) > 1, " ("+wholePercent(c.Share)+")")
		if c.Layer != nil {
			phrase = titles[*c.Layer] + phrase
		}
		return phrase
	}))
}

// mpiFindings answers what a user of --mpi has come to ask.
func mpiFindings(run *analysis.Summary) (sentences []string) {
	all := list.Where(run.Series, func(s *analysis.Series) bool { return isMPI(s) && s.Sent > 0 })
	if len(all) == 0 || run.MPI == nil {
		return nil
	}
	lead := all[0]
	sentences = append(sentences, mpiHeadline(lead, under(run, lead)))
	if hasMedian(lead) {
		half := fmt.Sprintf("That is the median round trip of %s%s, and half of it is %s.",
			bytesOf(lead.Size), setting(lead), spelled(median(lead).Value/2))
		if mean := lead.RTT.At(analysis.Mean); mean.Known() {
			half += " osu_latency would print half the mean, " + spelled(mean.Value/2) + "."
		}
		sentences = append(sentences, half)
	}
	links := func(s *analysis.Series) []string {
		return slices.Sorted(slices.Values(list.Map(s.CarriedBy, func(c analysis.Carrier) string { return c.Via })))
	}
	elsewhere := func(s *analysis.Series) bool { return len(s.CarriedBy) > 0 && !slices.Equal(links(s), links(lead)) }
	if i := slices.IndexFunc(all, elsewhere); i >= 0 {
		sentences = append(sentences, "At "+bytesOf(all[i].Size)+setting(all[i])+" it goes over "+way(all[i])+".")
	}
	if i := slices.IndexFunc(all, func(s *analysis.Series) bool { return s.Impossible != "" }); i >= 0 {
		sentences = append(sentences, "On that link the figure is IMPOSSIBLE: "+all[i].Impossible+".")
	}
	if run.MPI.Verdict != "" {
		sentences = append(sentences, run.MPI.Verdict.Sentence(run.MPI.Expect)+".")
	}
	return sentences
}

func mpiHeadline(s, carrier *analysis.Series) string {
	sentence := "MPI goes"
	if hasMedian(s) {
		sentence = "MPI takes " + spelled(median(s).Value)
	}
	if len(s.CarriedBy) == 0 {
		sentence += " by a way that is unknown"
	} else {
		sentence += " over " + way(s)
	}
	if carrier == nil || !hasMedian(carrier) {
		return sentence + ". The library's part is not given: " + s.NoLibrary + "."
	}
	own, library, name := median(carrier).Value, *s.Library, layerOf(carrier)
	if library.Value < 0 {
		sentence += fmt.Sprintf(": %s less than %s alone, which takes %s", spelled(-library.Value), name, spelled(own))
	} else {
		sentence += fmt.Sprintf(": %s is %s's own, and %s the library's", spelled(own), name, spelled(library.Value))
	}
	unsure := library.Low <= 0 && library.High >= 0
	return withCaveat(sentence+when(unsure, ". These figures cannot tell the two medians apart"), carrier.Caveat)
}

// addAnswer opens a terminal's report with the findings on MPI, which every other medium opens with anyway.
func addAnswer(d *document.Document, run *analysis.Summary) {
	if run.MPI == nil {
		return
	}
	var answer document.List
	answer.Add("", mpiFindings(run)...)
	d.Add(document.Short, answer)
	if advice := run.MPI.Advice; advice != nil {
		d.Add(document.Always, watchreport.Advice(advice)...)
	}
}

// describeLibraries says which the ranks have loaded and why: rank 0's, and rank 1's if it is another.
func describeLibraries(h *record.Header) []string {
	alike := list.Groups(h.MPI, func(rank record.MPIRank) string { return rank.Library.Version + rank.Library.Path })
	return list.Map(alike, func(ranks []record.MPIRank) string {
		return ranks[0].Library.Version + ", from " + ranks[0].Library.Path + ": " + ranks[0].Library.Reason
	})
}

// rankSettings lists the variables that chose the ranks' transport: once, unless the ranks differ in them.
func rankSettings(ranks []record.MPIRank) (lines []string) {
	alike := !slices.ContainsFunc(ranks, func(rank record.MPIRank) bool {
		return !maps.Equal(rank.Watch.Settings, ranks[0].Watch.Settings)
	})
	for i, rank := range ranks {
		for _, name := range slices.Sorted(maps.Keys(rank.Watch.Settings)) {
			if name != "OMPI_COMM_WORLD_SIZE" { // which the launcher sets
				who := cmp.Or(when(alike, "Each rank"), fmt.Sprint("Rank ", i))
				lines = append(lines, who+" had "+name+"="+rank.Watch.Settings[name])
			}
		}
	}
	return list.Distinct(lines)
}

// mpiFacts has what a figure of MPI depends on besides the hosts.
func mpiFacts(name string, run *analysis.Summary) document.List {
	facts := document.List{Caption: "MPI, as recorded in " + name}
	facts.Add("library", describeLibraries(&run.Header)...)
	facts.Add("launcher", distinct(run.Header.MPI, func(rank record.MPIRank) string { return rank.Launcher })...)
	measured := where(run.Series, func(s *analysis.Series) bool { return isMPI(s) && s.Sent > 0 })
	for _, same := range list.Groups(measured, way) {
		names := list.Map(same, func(s *analysis.Series) string { return s.Name })
		facts.Add("transport", cmp.Or(way(same[0]), "unknown")+", for "+list.Names(names))
	}
	return facts
}

func addMPI(d *document.Document, run *analysis.Summary) {
	all := list.Where(run.Series, func(s *analysis.Series) bool { return isMPI(s) && s.Sent > 0 })
	d.Section("MPI", "Each size's link is known from what the library's own sockets and queue pairs carried while it "+
		"was timed. The library's part is MPI's median less that of rawlat's layer on that link, in the same rounds.")
	const caption = "MPI, µs: the median round trip, and half of it as OSU counts"
	t := seriesTable("mpi", caption, all, func(s *analysis.Series) row {
		carriers := list.Map(s.CarriedBy, func(c analysis.Carrier) string {
			return c.Via + when(len(s.CarriedBy) > 1, " "+wholePercent(c.Share))
		})
		cells := row{
			noMargin(estimate("p50", median(s), micros)), number("half", micros(median(s).Value/2)),
			words("carried by", cmp.Or(strings.Join(carriers, ", "), "unknown")),
		}
		carrier := under(run, s)
		if carrier == nil {
			return append(cells, words("beside", ""), number("its p50", ""), number("library", ""))
		}
		return append(cells, words("beside", carrier.Sweep), number("its p50", micros(median(carrier).Value)),
			estimate("library", *s.Library, signed))
	})
	for _, alike := range list.Groups(all, func(s *analysis.Series) string { return s.NoLibrary }) {
		if why := alike[0].NoLibrary; why != "" && why != all[0].NoLibrary { // the first sentence has that one
			names := list.Names(list.Map(alike, func(s *analysis.Series) string { return s.Name }))
			t.Footnotes = append(t.Footnotes, "The library's part is not given for "+names+": "+why+".")
		}
	}
	d.Add(document.Always, t)
	addMPISplit(d, run, all)
}

// addMPISplit shows each carrying layer's split, with the library's part on top.
func addMPISplit(d *document.Document, run *analysis.Summary, all seriesList) {
	split := list.Where(all, func(s *analysis.Series) bool { return under(run, s) != nil && hasTypical(under(run, s)) })
	if len(split) == 0 {
		return
	}
	carriers := list.Map(split, func(s *analysis.Series) *analysis.Series { return under(run, s) })
	t := journeyTable("mpi-split", "", carriers, analysis.P50, func(*analysis.Series) row { return nil })
	t.Caption = "What MPI is made of, µs: its carrier's exchanges near p50, and the library's part as a difference"
	t.Bars.Keys = append(t.Bars.Keys, libraryKey)
	for i, s := range split {
		bar := &t.Bars.Bars[i]
		bar.Label, bar.Low, bar.High = s.Name, us(median(s).Low), us(median(s).High)
		if s.Library.Value > 0 {
			bar.Parts = append(bar.Parts, figure.Part{Key: libraryKey, Value: us(s.Library.Value)})
		}
		t.Rows[i][0].Text = s.Name
		t.Rows[i][1].Text = micros(carriers[i].Typical.RTT + s.Library.Value)
		t.Rows[i] = append(t.Rows[i], number("library", signed(s.Library.Value)))
	}
	bars := t.Bars
	bars.Title = "typical " + rttAxis
	bars.Bars = spread(bars.Bars, maxRows)
	addFigure(d, "mpi", bars, spread(carriers, maxRows), len(split),
		"The split of the layer that carries MPI, with the library's part on top. "+
			"No stamp lies inside the library: its part is the difference of two medians."+whiskers(d))
	d.Add(document.Always, t)
}
