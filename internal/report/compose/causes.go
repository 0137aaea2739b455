package compose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
)

// causeLooks has each cause's colour, none of which is a component's, and what to try against it.
var causeLooks = map[cause.Cause]struct {
	colour uint32
	advice string
}{
	cause.Task:            {0xcc3311, "keep it off the measuring core (taskset, isolcpus), or choose another core with --cpu"},
	cause.Throttled:       {0x882255, "raise the cgroup's CPU quota, or spend less of it with --wait block"},
	cause.Stopped:         {0xaa4499, "find what sends SIGSTOP or freezes the cgroup: a debugger, job control, a CPU limiter"},
	cause.WakeUp:          {0x336677, "spin, or limit idle states (cpupower idle-set, /dev/cpu_dma_latency)"},
	cause.Interrupt:       {0x5e4fc2, "steer it to another core (/proc/irq/*/smp_affinity); IPIs come from other cores' work"},
	cause.Timer:           {0x332288, "stop the tick on the measuring core with nohz_full"},
	cause.Softirq:         {0x117733, "steer other traffic and timers to other cores (RSS, RPS, rcu_nocbs)"},
	cause.PageFault:       {0x8c8c26, "look for memory pressure, swap or NUMA balancing"},
	cause.Steal:           {0x994f00, "give the guest dedicated cores"},
	cause.Retransmission:  {0xcc6677, "find the loss: see the drops, and the switches' counters"},
	cause.Periodic:        {0x1c2128, "no hook shows it: look for a hypervisor's tick or an SMI with that period"},
	cause.OffHost:         {0x004488, "look at the switches' queues, the links, the adapters, and a far end that was not stamped"},
	cause.Turnaround:      {0x44aa99, "the server's own work: profile it, or read its log of slow requests"},
	cause.OtherConnection: {0xaa7744, "it was busy with another connection: shorten that work, or add threads"},
	cause.Nagle:           {0x771155, "Nagle's algorithm met a delayed ACK: set TCP_NODELAY, or write once"},
	cause.ReceiveWindow:   {0x4477aa, "it was full: raise SO_RCVBUF or leave it unset, and read sooner"},
	cause.SendBuffer:      {0x77aadd, "it was full: raise SO_SNDBUF or leave it unset"},
	cause.SenderPause:     {0x777711, "look at what the program does between the writes of one message"},
	cause.Unexplained:     {0x7d8590, "no event covers it: cold caches, a lock, a slow hook, or a host that was not traced"},
}

// culpritName is a cause with the name of its task or interrupt, which is quoted since it is anybody's text.
func culpritName(c cause.Culprit) string {
	return string(c.Cause) + when(c.Name != "", fmt.Sprintf(" “%s”", c.Name))
}

func culpritPhrase(c cause.Culprit) string {
	return culpritName(c) + when(c.Host != "", " on the "+string(c.Host))
}

func hasCauses(s *analysis.Series) bool { return len(s.Causes) > 0 }

// causeFinding names the culprit with the largest share.
func causeFinding(s *analysis.Series) string {
	if !hasCauses(s) {
		return ""
	}
	unexplained := 0.0
	for _, c := range s.Causes {
		if c.Cause == cause.Unexplained {
			unexplained += c.Share
		}
	}
	i := slices.IndexFunc(s.Causes, func(c cause.Share) bool { return c.Cause != cause.Unexplained })
	if i < 0 {
		return "Nothing that was recorded explains the exchanges above p99."
	}
	return fmt.Sprintf("Above p99 the largest cause is %s, with %s of the time above the median; %s is unexplained.",
		culpritPhrase(s.Causes[i].Culprit()), wholePercent(s.Causes[i].Share), wholePercent(unexplained))
}

func periodFinding(s *analysis.Series) string {
	var periods []string
	for _, p := range s.Periods {
		periods = append(periods, spelled(p.Period))
	}
	return when(periods != nil, "Slow exchanges recur every "+listed(periods)+".")
}

func addCauses(d *document.Document, run *analysis.Summary) {
	d.Section("Why the slow exchanges were slow", "")
	explained := where(run.Series, hasCauses)
	const shortSeries, shortCauses, longCauses = 6, 4, 12
	shown := spread(explained, shortSeries)
	short, shortAdvice := causeTable(shown, shortCauses)
	short.Caption += when(len(shown) < len(explained), "."+selection(len(shown), len(explained)))
	long, longAdvice := causeTable(explained, longCauses)
	d.Add(document.Short, short, shortAdvice)
	d.Add(document.Long, long, longAdvice)
	if run.Header.Plan.Explain && len(explained) == 0 {
		var none document.List
		none.Add("", fmt.Sprintf("No causes are given: no series has exchanges above a p99, which needs %s in instrumented rounds.",
			units.Count(analysis.P99.Needs())))
		d.Add(document.Always, none)
	}
	periods := document.Table{Name: "periods", Caption: "Periods at which slow exchanges recur"}
	drops := document.Table{Name: "drops", Caption: "Probes that a host dropped, in instrumented rounds"}
	for _, s := range run.Series {
		for _, p := range s.Periods {
			periods.Add(words("series", s.Name), number("every", spelled(p.Period)), number("exchanges", units.Count(p.Exchanges)))
		}
		for _, drop := range s.Drops {
			drops.Add(words("series", s.Name), words("host", string(drop.Host)), words("reason", drop.Reason),
				words("interface", drop.Interface), number("probes", units.Count(drop.Count)))
		}
	}
	// Nearly every machine has a tick, so a short report is spared the periods unless it was asked why.
	level := document.Long
	if run.Header.Plan.Explain && len(run.Series) <= shortSeries {
		level = document.Always
	}
	d.Add(level, periods)
	d.Add(document.Always, drops)
	addWorst(d, run, explained)
}

// causeTable has each series' largest causes, with the others in one row. What is unexplained always has its own.
func causeTable(all seriesList, most int) (document.Table, document.List) {
	t := document.Table{Name: "causes", Caption: "Why the exchanges above p99 were slow, by their share of the time above the median"}
	advice := document.List{Caption: "What to try", Indent: len("retransmission ")}
	for _, s := range all {
		add := func(name, host string, c cause.Share) {
			t.Add(words("series", s.Name), words("cause", name), words("host", host), number("exchanges", units.Count(c.Exchanges)),
				number("each, µs", micros(c.Excess)), number("share", units.Percent(c.Share)))
		}
		var others cause.Share
		for i, c := range s.Causes {
			if i >= most && c.Cause != cause.Unexplained {
				others.Exchanges, others.Share = others.Exchanges+c.Exchanges, others.Share+c.Share
				others.Excess += (c.Excess - others.Excess) * analysis.Nanos(c.Exchanges) / analysis.Nanos(others.Exchanges)
				continue
			}
			add(culpritName(c.Culprit()), string(c.Culprit().Host), c)
			if !slices.ContainsFunc(advice.Items, func(item document.Item) bool { return item.Label == string(c.Cause) }) {
				advice.Add(string(c.Cause), causeLooks[c.Cause].advice)
			}
		}
		if others.Exchanges > 0 {
			add("other causes", "", others)
		}
	}
	return t, advice
}

func causeKey(c cause.Cause) figure.Key {
	return figure.Key{Label: string(c), Colour: figure.RGB(causeLooks[c].colour)}
}

// keyIndex adds a key unless it is there.
func keyIndex(keys *[]figure.Key, key figure.Key) int {
	if !slices.Contains(*keys, key) {
		*keys = append(*keys, key)
	}
	return slices.Index(*keys, key)
}

func inMicros(d time.Duration) float64 { return float64(d) / 1e3 }

// addWorst draws the slowest exchanges of the whole run.
func addWorst(d *document.Document, run *analysis.Summary, explained seriesList) {
	type worst struct {
		cause.SlowExchange
		series *analysis.Series
	}
	var all []worst
	for _, s := range explained {
		for _, e := range where(s.Slowest, func(e cause.SlowExchange) bool { return e.Lanes != nil }) {
			all = append(all, worst{e, s})
		}
	}
	slices.SortStableFunc(all, func(a, b worst) int { return cmp.Compare(b.RTT, a.RTT) })
	const most = 3
	for i, e := range all[:min(len(all), most)] {
		chart := figure.Lanes{
			Title: fmt.Sprintf("%s, %s at %.3f s: %s", e.series.Name, spelled(analysis.Nanos(e.RTT)), e.Offset.Seconds(), culpritPhrase(e.Culprit)),
			X:     figure.Axis{Title: "time since it began (µs)"}, End: inMicros(e.RTT),
		}
		for _, lane := range e.Lanes {
			steps, events := figure.Lane{Label: string(lane.Host)}, figure.Lane{Label: string(lane.Host) + "'s events"}
			add := func(row *figure.Lane, key figure.Key, label string, s cause.Piece) {
				keyIndex(&chart.Keys, key)
				key.Label = label
				row.Stretches = append(row.Stretches, figure.Stretch{Key: key, From: inMicros(s.From), To: inMicros(s.To)})
			}
			for _, step := range lane.Steps {
				add(&steps, partOf(step.Segment).key(), step.Segment.Name, step)
			}
			for _, event := range lane.Events {
				add(&events, causeKey(event.Culprit.Cause), culpritName(event.Culprit), event)
			}
			chart.Rows = append(chart.Rows, steps, events)
		}
		addFigure(d, fmt.Sprint("worst-", i+1), chart, seriesList{e.series}, 1,
			"One of the slowest exchanges: each host's segments, and under them what else happened there. "+
				when(len(run.Header.Hosts) > 1, "Clocks are never compared, so a far host is drawn in the middle of the time that the message was away. ")+
				"Steal lies somewhere within its bar.")
	}
}

// addCausesOverTime belongs under the timeline.
func addCausesOverTime(d *document.Document, run *analysis.Summary) {
	const most = 4
	for _, s := range spread(where(run.Series, func(s *analysis.Series) bool { return len(s.Slowest) > 0 }), most) {
		chart := figure.Scatter{Title: s.Name, X: figure.Axis{Title: "time since the start (s)"}, Y: figure.Axis{Title: rttAxis, Log: true}}
		for _, e := range s.Slowest {
			chart.Points = append(chart.Points, figure.Mark{X: e.Offset.Seconds(), Y: inMicros(e.RTT), Key: keyIndex(&chart.Keys, causeKey(e.Cause))})
		}
		addFigure(d, fmt.Sprint("causes-", slices.Index(run.Series, s)+1), chart, seriesList{s}, 1,
			"The slowest "+counted(len(s.Slowest), "exchange")+" of the instrumented rounds, each in the colour of its cause.")
	}
}
