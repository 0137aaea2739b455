package analysis

import (
	"slices"
	"strings"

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
	s.Merge(record.Notices{Notes: s.Header.Notes, Codes: s.Header.Codes})
}

func (s *Summary) noteUnattributed() {
	var names []string
	for _, series := range s.Series {
		for _, segment := range series.Segments {
			if segment.Component == Unattributed {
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
	var names []string
	var turnarounds []float64
	for _, series := range s.Series {
		if s.withoutStamps() || series.InstrumentedRTT == nil || series.Segments != nil || series.Unstamped+series.OutOfOrder > 0 {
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
		note += " Their median turnaround is at most " + units.Time(Nanos(slices.Max(turnarounds)).Duration()) + "."
	}
	s.Note(notice.NotSplit, note)
}
