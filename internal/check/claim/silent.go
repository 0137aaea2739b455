package claim

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/rawlat/record"
)

// unanswered names what a claim covers and the path did not answer. A layer that a host simply lacks is not among it.
func (c Claim) unanswered(runs []*analysis.Summary) (names []string) {
	for _, run := range runs {
		for _, skip := range run.Header.Skipped {
			// A file without codes does not say why. Every host has UDP and TCP, so those can only have been blocked.
			transport := points.Describe(skip.Layer).Transport
			everywhere := transport == record.OverUDP || transport == record.OverTCP || skip.Layer == record.Handshake
			if (skip.Code == code.NoReply || skip.Code == "" && everywhere) && (c.Layer == "" || c.Layer == skip.Layer) {
				names = append(names, string(skip.Layer))
			}
		}
		all := make([]Repeats, len(run.Series))
		for i, series := range run.Series {
			all[i] = Repeats{series}
		}
		for _, covered := range c.pick(all) {
			if s := covered[0]; s.Sent > 0 && s.Undisturbed() == nil {
				names = append(names, s.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
