package analysis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A rail is slow if its median is this many times that of the middle one of the others.
const slowRail = 1.25

// warnOfRDMA names the rails that are slow, and the series during which a port lost packets.
func (s *Summary) warnOfRDMA() {
	s.warnOf(notice.PortErrors, "an RDMA port counted damaged, dropped or resent packets, which a median hides; "+
		"check its cable and the switch, unless other programs use it", func(series *Series) (string, bool) {
		i := slices.IndexFunc(series.Counters, counter.ShowsLoss)
		if i < 0 {
			return "", false
		}
		c := series.Counters[i]
		return fmt.Sprintf("%s +%d on %s", c.Name, c.Change, s.portOf(series, c.Host)), true
	})
	type kind struct {
		layer      record.Layer
		size       record.Size
		conditions record.Conditions
	}
	kindOf := func(series *Series) kind {
		k := kind{series.Layer, series.Size, series.Conditions}
		k.conditions.Rail = ""
		return k
	}
	onRails := slices.DeleteFunc(slices.Clone(s.Series), func(series *Series) bool {
		return series.Conditions.Rail == "" || !series.RTT.At(P50).Known()
	})
	medians := map[kind][]Nanos{}
	for _, series := range onRails {
		medians[kindOf(series)] = append(medians[kindOf(series)], series.RTT.At(P50).Value)
	}
	for _, all := range medians {
		slices.Sort(all)
	}
	told := map[string]bool{}
	for _, series := range onRails {
		own, all := series.RTT.At(P50), medians[kindOf(series)]
		usual, least := all[(len(all)-1)/2], own.Value
		if own.Bounded() {
			least = own.Low
		}
		if name := series.Conditions.Rail; least > slowRail*usual && !told[name] {
			told[name] = true
			s.Warnf(notice.SlowRail, "rail %s is slow, between %s and %s: %s takes %s, where the middle rail takes %s",
				name, s.portOf(series, record.Prober), s.portOf(series, record.Reflector), series.Name,
				units.Time(own.Value.Duration()), units.Time(usual.Duration()))
		}
	}
}

// portOf names one end of an RDMA series by device and host.
func (s *Summary) portOf(series *Series, role record.Role) string {
	name := "the " + string(role)
	if host := s.Header.Host(role); host != nil {
		name = host.Name
	}
	return strings.TrimPrefix(rail.Setting(&series.Series, role, "device")+" of "+name, " of ")
}

// noteRDMA says how an adapter's figures differ from what a reader may take them for.
func (s *Summary) noteRDMA() {
	has := func(holds func(*Series) bool) bool {
		return slices.ContainsFunc(s.Series, func(series *Series) bool {
			return series.Transport == record.OverRDMA && series.Bypass && holds(series)
		})
	}
	if has(func(series *Series) bool { return series.Segments.Named(points.Wire) != nil }) {
		s.Note(notice.CompletionStamps, "An adapter stamps a completion when it makes it, not at its port, "+
			"so on verbs “"+points.Wire+"” may hold or lack a part of each adapter's own time.")
	}
	if has(func(series *Series) bool { return series.Answerer == record.ByProgram }) {
		s.Note(notice.UnlikePerftest, "perftest prints half of a SEND's or WRITE's round trip. It answers "+
			"from a cached "+
			"buffer, where rawlat's reflector sends back the bytes that just came, which may cost a cache miss.")
	}
}
