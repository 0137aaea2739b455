package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/rawlat/record"
)

// maxRoutes bounds the figures of the path, and the series in its table on a terminal.
const maxRoutes = 4

// boxLabel is what the segments call a box: "switch", "switch2" and so on.
func boxLabel(role record.Role) string {
	return strings.Replace(string(role), string(record.Observer), string(inSwitch), 1)
}

func addHops(d *document.Document, run *analysis.Summary) {
	observed := where(run.Series, func(s *analysis.Series) bool { return len(s.Hops) > 0 && s.Typical != nil })
	d.Section("The path, box by box", "A box's time runs from a packet's arrival to its departure, queues included. "+
		"No two clocks are compared, so a link's time is that of both directions together.")
	shown := balanced(observed, maxRoutes, familyOf)
	for _, s := range shown {
		addFigure(d, fmt.Sprint("path-", slices.Index(run.Series, s)+1), routeOf(&run.Header, s), seriesList{s}, 1,
			s.Name+" along the path, in µs: the median time in each box and link, "+
				"and at each end the mean of the exchanges near p50. Medians do not add up.")
	}
	// With one box, the breakdown has said most of this already.
	if !slices.ContainsFunc(observed, func(s *analysis.Series) bool { return len(s.Hops) > 1 }) {
		d.Add(document.Long, hopTable("hops", observed))
		return
	}
	short := hopTable("hops-short", shown)
	short.Caption += when(len(shown) < len(observed), fmt.Sprintf("; %d of %d series", len(shown), len(observed)))
	d.Add(document.Short, short)
	d.Add(document.Long, hopTable("hops", observed))
}

func hopTable(name string, all seriesList) document.Table {
	t := document.Table{Name: name, Caption: "The path, box by box, µs at p50", Footnotes: caveats(all...)}
	for _, s := range all {
		series := nameOf(s)
		add := func(place, via string, request, reply, both *analysis.Stats) {
			median := func(head string, stats *analysis.Stats) document.Cell {
				return only(stats != nil, estimate(head, stats.At(analysis.P50), micros))
			}
			if both != nil {
				t.Add(words("series", series), words("place", place), words("via", via),
					noMargin(median("request", request)), noMargin(median("reply", reply)), median("both ways", both),
					noMargin(percentile(both, analysis.P99)))
				series = ""
			}
		}
		for _, hop := range s.Hops {
			add("link", "", nil, nil, hop.Before)
			add(boxLabel(hop.Role), hop.Address, hop.Request, hop.Reply, hop.Both)
			add("link", "", nil, nil, hop.After)
		}
	}
	return t
}

func routeOf(h *record.Header, s *analysis.Series) figure.Route {
	request := figure.Key{Label: "request in a box", Colour: parts[0].key().Colour}
	reply := figure.Key{Label: "reply in a box", Colour: request.Colour, Hatched: true}
	link := figure.Key{
		Label: "link, both ways", Colour: partOf(analysis.Segment{Component: analysis.Network}).key().Colour,
	}
	end := figure.Key{Label: "end host", Colour: partOf(analysis.Segment{Component: analysis.Stack}).key().Colour}
	route := figure.Route{Title: nameOf(s), Unit: "µs", Keys: []figure.Key{request, reply, link, end}}

	median := func(key figure.Key, stats *analysis.Stats) []figure.Part {
		if time := stats.At(analysis.P50).Value; time.Known() {
			return []figure.Part{{Key: key, Value: us(time)}}
		}
		return nil
	}
	describe := func(role record.Role) string {
		host := cmp.Or(h.Host(role), &record.Host{})
		return host.Name + when(host.Path.Interface != "", " ("+host.Path.Interface+")")
	}
	// An end has no sample of its own, so its time is that of the typical journey.
	addEnd := func(role record.Role) {
		stop := figure.RouteStop{Label: string(role), Detail: describe(role), Colour: end.Colour}
		var time analysis.Nanos
		for _, step := range s.Typical.Steps {
			if step.Host == role {
				time += step.Mean
			}
		}
		if time > 0 {
			stop.Parts = []figure.Part{{Key: end, Value: us(time)}}
		}
		route.Stops = append(route.Stops, stop)
	}
	addLink := func(stats *analysis.Stats) {
		route.Stops = append(route.Stops, figure.RouteStop{
			Detail: "link" + when(stats == nil, ", not isolated"), Parts: median(link, stats),
		})
	}
	addEnd(record.Prober)
	for _, hop := range s.Hops {
		addLink(hop.Before)
		route.Stops = append(route.Stops, figure.RouteStop{
			Label: boxLabel(hop.Role) + ": " + hop.Address, Detail: describe(hop.Role), Colour: request.Colour,
			Parts: slices.Concat(median(request, hop.Request), median(reply, hop.Reply)),
		})
	}
	addLink(s.Hops[len(s.Hops)-1].After)
	addEnd(record.Reflector)
	return route
}

// switchSentence gives the boxes' part of a typical exchange, and names the slowest of several.
func switchSentence(s *analysis.Series) string {
	atLeast := when(s.AtMost[inSwitch] != nil, "at least ")
	if len(s.Hops) < 2 {
		return " The switch's part of the network is " + atLeast + spelled(s.Typical.InSwitch()) +
			", for both crossings."
	}
	in := func(hop analysis.Hop) (time analysis.Nanos) {
		for _, step := range s.Typical.Steps {
			if step.Host == hop.Role {
				time += step.Mean
			}
		}
		return time
	}
	slowest := slices.MaxFunc(s.Hops, func(a, b analysis.Hop) int { return cmp.Compare(in(a), in(b)) })
	return fmt.Sprintf(" The %d boxes' part of the network is %s%s, for both directions; %s takes most, with %s.",
		len(s.Hops), atLeast, spelled(s.Typical.InSwitch()), slowest.Address, spelled(in(slowest)))
}

// hostsInOrder returns a run's hosts from the prober to the reflector. A header
// lists its boxes in the order of the path.
func hostsInOrder(h *record.Header) []record.Host {
	is := func(role record.Role) func(record.Host) bool {
		return func(host record.Host) bool { return host.Role == role }
	}
	boxes := where(h.Hosts, func(host record.Host) bool { return host.Role.Observes() })
	return slices.Concat(where(h.Hosts, is(record.Prober)), boxes, where(h.Hosts, is(record.Reflector)))
}
