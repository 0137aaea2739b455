package text

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Summary writes a run's tables. With detail it adds every segment, interval
// and host fact. It leaves the warnings to Warn.
func Summary(out io.Writer, s *analysis.Summary, detail bool) error {
	p := newPage(out)
	p.overview(s)
	p.roundTrips(s.Series)
	p.breakdown("Where the time goes, us: the mean of the exchanges near p50", s.Series,
		func(series *analysis.Series) *analysis.Journey { return series.Typical })
	if detail {
		p.breakdown("Where the tail's time goes, us: the mean of the exchanges near p99", s.Series,
			func(series *analysis.Series) *analysis.Journey { return series.Tail })
	}
	p.conditions(s.Series, detail)
	p.fits(s.Fits)
	p.irregular(s.Series)
	if detail {
		p.details(s)
	}
	p.notes(s)
	return p.flush()
}

func nameOf(series *analysis.Series) string { return starred(series.Name, series.Caveat) }

// starred marks a name whose caveat is among the notes.
func starred(name, caveat string) string { return name + when(caveat != "", " *") }

func caveatOf(layer record.Layer, caveat string) string {
	return when(caveat != "", string(layer)+": "+caveat)
}

func (p *page) caveats(caveats []string) {
	for _, caveat := range distinct(caveats) {
		p.wrap("* ", caveat)
	}
}

func (p *page) overview(s *analysis.Summary) {
	if s.Header.Label != "" {
		p.heading(s.Header.Label)
	}
	for _, host := range s.Header.Hosts {
		p.wrap(fmt.Sprintf("%-10.9s", Clean(string(host.Role))), host.Name+describePath(host.Path))
	}
	var sources, waits []string
	sent, lost := 0, 0
	for _, series := range s.Series {
		sent, lost = sent+series.Sent, lost+series.Lost
		if series.StampSource != string(record.SourceNone) {
			sources = append(sources, strings.Split(series.StampSource, "+")...)
		}
		waits = append(waits, map[record.Wait]string{record.Spin: "spinning", record.Block: "blocking"}[series.Conditions.Wait])
	}
	run := fmt.Sprintf("%s, %s, %s lost", units.Counted(sent, "exchange", "exchanges"), units.Counted(s.Rounds, "round", "rounds"), cmp.Or(count(lost), "none"))
	if waits = distinct(waits); len(waits) == 1 {
		run += ", " + waits[0]
	}
	p.wrap("run       ", when(s.Partial, "PARTIAL: ")+run+", "+cmp.Or(strings.Join(distinct(sources), " and "), "no")+" stamps")
}

func distinct(words []string) []string {
	slices.Sort(words)
	return slices.DeleteFunc(slices.Compact(words), func(word string) bool { return word == "" })
}

func describePath(path record.Path) string {
	if path.Interface == "" {
		return ""
	}
	speed := when(path.Speed > 0, units.BitRate(path.Speed))
	if path.Loopback {
		speed = "loopback"
	} else if path.Virtual {
		speed = "virtual"
	}
	facts := slices.DeleteFunc([]string{path.Driver, speed, when(path.MTU > 0, fmt.Sprint("MTU ", path.MTU))},
		func(fact string) bool { return fact == "" })
	return " on " + path.Interface + when(len(facts) > 0, " ("+strings.Join(facts, ", ")+")")
}

// roundTrips gives the bare rounds' bandwidth the place of the probe effect where sizes vary or are large.
func (p *page) roundTrips(all []*analysis.Series) {
	var sizes []record.Size
	for _, s := range all {
		if s.Size > 0 && !slices.Contains(sizes, s.Size) {
			sizes = append(sizes, s.Size)
		}
	}
	bulk := len(sizes) > 1 || len(sizes) == 1 && sizes[0] >= 1024
	t := newTable("", "p50", "95%", "p99", "p99.9", "bare p50", "probe effect", "95%", "bandwidth")
	for _, s := range all {
		stats, stamped := cmp.Or(s.RTT, s.BareRTT), s.ProbeEffect.Known()
		t.add(nameOf(s), Micros(stats.At(analysis.P50).Value), margin(stats.At(analysis.P50)),
			Micros(stats.At(analysis.P99).Value), Micros(stats.At(analysis.P999).Value),
			when(stamped, Micros(s.BareRTT.At(analysis.P50).Value)),
			when(stamped && !bulk, Signed(s.ProbeEffect.Value)), when(!bulk, margin(s.ProbeEffect)),
			when(bulk && s.Bandwidth > 0, units.BitRate(s.Bandwidth)))
	}
	p.table("Full round trips, us", t)
}

// conditions shows throughput and CPU wait, where the run had a rate, a load or several pairs.
func (p *page) conditions(all []*analysis.Series, detail bool) {
	if !detail && !slices.ContainsFunc(all, func(s *analysis.Series) bool {
		return s.Conditions.Rate > 0 || s.Conditions.Load > 0 || s.Conditions.Pairs > 1
	}) {
		return
	}
	t := newTable("", "exchanges/s", "bulk load", "prober", "reflector")
	for _, s := range all {
		wait := func(role record.Role) string {
			share, measured := s.RunQueue[role]
			return when(measured, fmt.Sprintf("%.1f%%", 100*share))
		}
		t.add(nameOf(s), count(int(s.Rate+0.5)), when(s.Load > 0, units.BitRate(s.Load)), wait(record.Prober), wait(record.Reflector))
	}
	p.table("Throughput, and each host's run-queue wait as a share of its time", t)
}

func (p *page) fits(fits []analysis.Fit) {
	t := newTable("", "start-up, us", "95%", "per byte, ns", "95%", "bandwidth", "misfit")
	for _, fit := range fits {
		t.add(fit.Name, Micros(fit.Startup.Value), margin(fit.Startup), PerByte(fit.PerByte.Value),
			"±"+PerByte(fit.PerByte.High-fit.PerByte.Value), when(fit.Bandwidth > 0, units.BitRate(fit.Bandwidth)), units.Percent(fit.Misfit))
	}
	p.table("Median round trip as start-up + per byte x size", t)
}

func (p *page) irregular(all []*analysis.Series) {
	t := newTable("", "sent", "lost", "late", "duplicate", "unstamped", "out of order")
	for _, s := range all {
		if s.Lost+s.Late+s.Duplicates+s.Unstamped+s.OutOfOrder > 0 {
			t.add(nameOf(s), count(s.Sent), count(s.Lost), count(s.Late), count(s.Duplicates), count(s.Unstamped), count(s.OutOfOrder))
		}
	}
	p.table("Irregular exchanges", t)
}

func (p *page) notes(s *analysis.Summary) {
	p.blank()
	var caveats, needs []string
	for _, series := range s.Series {
		caveats = append(caveats, caveatOf(series.Layer, series.Caveat))
	}
	p.caveats(caveats)
	for _, statistic := range percentiles {
		if slices.ContainsFunc(s.Series, func(s *analysis.Series) bool { return !cmp.Or(s.RTT, s.BareRTT).At(statistic).Known() }) {
			needs = append(needs, labelOf(statistic)+" needs "+units.Count(statistic.Needs()))
		}
	}
	if needs != nil {
		halved := s.Header.Plan.Stamps != record.SourceNone
		p.wrap(withheld+" ", "withheld: "+strings.Join(needs, ", ")+" exchanges"+when(halved, " in the instrumented half of --count")+".")
	}
	for _, skip := range s.Header.Skipped {
		p.wrap("", "Skipped "+string(skip.Layer)+": "+skip.Reason)
	}
	for _, note := range s.Notes {
		p.wrap("", note)
	}
}

var percentiles = []analysis.Statistic{analysis.P50, analysis.P99, analysis.P999}

func labelOf(statistic analysis.Statistic) string {
	if statistic == analysis.P999 {
		return "p99.9"
	}
	return string(statistic)
}
