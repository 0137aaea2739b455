package analysis

import (
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// note adds what a reader needs in order to take the figures rightly.
func (s *Summary) note() {
	if lab := s.Header.Lab; lab != nil {
		note := map[string]string{
			"switched": "The lab's switch is a Linux bridge, and its links are veth pairs.",
			"routed":   "The lab's switch is a Linux router, and its links are veth pairs.",
			"overlay": "The lab's hosts are pods. " +
				"Its switches are their two nodes, each a Linux bridge and one end of a VXLAN tunnel.",
			"direct":   "The lab has no switch: one veth pair joins its hosts.",
			"loopback": "The lab has no switch and no link: it ran over loopback.",
		}[lab.Topology]
		if len(lab.Injected) > 0 {
			isPlant := func(setting string) bool { return strings.Contains(strings.ReplaceAll(setting, "/B", ""), "/") }
			how := " Injected into each crossing: "
			if slices.ContainsFunc(lab.Injected, isPlant) {
				how = " Planted: "
			}
			note += how + strings.Join(lab.Injected, ", ") + "."
		}
		if note != "" {
			s.Note(notice.Lab, strings.TrimSpace(note))
		}
	}
	if slices.ContainsFunc(s.Series, func(series *Series) bool {
		return series.Components.Network != nil && !series.Bypass && series.Segments.Named(points.Wire) == nil
	}) {
		s.Note(notice.SoftwareStamps, "With software stamps, network is driver + NIC + wire + switch.")
	}
	if slices.ContainsFunc(s.Series, func(series *Series) bool {
		return series.Bypass &&
			series.Components.Network != nil
	}) {
		s.Note(notice.Bypass, "A polled kernel-bypass adapter has no stack component; its network includes both NICs.")
	}
	s.noteRDMA()
	s.noteUnattributed()
	s.noteUnsplit()
	s.noteShapes()
	s.notePeerClocks()
	s.Merge(record.Notices{Notes: s.Header.Notes, Codes: s.Header.Codes})
}

func (s *Summary) noteUnattributed() {
	var names []string
	for _, series := range s.Series {
		for _, segment := range series.Segments {
			if segment.Component == Unattributed && segment.Name != breakdown.Retransmission.Name {
				names = append(names, strings.TrimPrefix(segment.Name, string(segment.Host)+" "))
			}
		}
	}
	if names != nil {
		s.Note(notice.Unattributed,
			"Unattributed is what these stamps cannot divide ("+list.Names(list.Distinct(names))+
				"); the other components lack their part of it.")
	}
}

func (s *Summary) noteUnsplit() {
	s.noteOf(notice.PartlySplit, "Only a part of the exchanges is split, so what the rest could change is withheld",
		func(series *Series) (string, bool) {
			return units.Percent(series.StampedShare), series.Unstamped+series.OutOfOrder > 0 &&
				P99.ReachedBy(1-series.StampedShare)
		})
	var names []string
	var turnarounds []float64
	for _, series := range s.Series {
		if s.withoutStamps() || series.InstrumentedRTT == nil || series.Segments != nil ||
			series.Unstamped+series.OutOfOrder > 0 {
			continue
		}
		if series.Layer == record.MPI { // its carrier's split stands for its own
			continue
		}
		names = append(names, series.Name)
		turnarounds = append(turnarounds, stats.Values([]Estimate{series.Spans.Named(points.Turnaround).At(P50)})...)
	}
	if names == nil {
		return
	}
	note := "Not split: " + list.Names(names) +
		". That takes one-packet messages with kernel or adapter stamps, and for a handshake eBPF."
	if turnarounds != nil {
		note += " In each, the far program typically holds a message for at most " +
			units.Time(Nanos(slices.Max(turnarounds)).Duration()) + "."
	}
	s.Note(notice.NotSplit, note)
}

// noteOf adds one note for all the series that it applies to.
func (s *Summary) noteOf(c record.Code, note string, holds condition) {
	if names := s.namesWhere(holds); names != "" {
		s.Note(c, note+": "+names+".")
	}
}

// noteShapes tells what the percentiles do not show.
func (s *Summary) noteShapes() {
	s.noteOf(notice.Drift, "The median drifted during the run", func(series *Series) (string, bool) {
		if series.Drift < 0 {
			return "down " + units.Time(-series.Drift.Duration()), true
		}
		return "up " + units.Time(series.Drift.Duration()), series.Drift > 0
	})
	s.noteOf(notice.TwoHumps, "The round trips have two humps", func(series *Series) (string, bool) {
		times := list.Map(series.Humps, func(hump Nanos) string { return units.Time(hump.Duration()) })
		return strings.Join(times, " and "), series.Humps != nil
	})
}

func (s *Summary) notePeerClocks() {
	is := func(clock breakdown.PeerClock) condition {
		return func(series *Series) (string, bool) { return "", series.peerClock == clock }
	}
	s.noteOf(notice.FarStamps, "The reflector's clock runs at a wrong rate, which has been corrected",
		is(breakdown.Rescaled))
	s.noteOf(notice.FarStamps, "The reflector's stamps do not keep real time, and are not used", is(breakdown.Unused))
}
