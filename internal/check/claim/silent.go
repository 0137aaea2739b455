package claim

import (
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/record"
)

// unanswered names what a claim covers and the path did not answer. A layer that a host simply lacks is not among it.
func (c Claim) unanswered(runs []*analysis.Summary) (names []string) {
	for _, run := range runs {
		for _, skip := range run.Header.Skipped {
			// A file without codes does not say why. Every host has UDP and TCP, so those can only have been blocked.
			transport := points.Describe(skip.Layer).Transport
			everywhere := transport == record.OverUDP || transport == record.OverTCP || skip.Layer == record.Handshake
			if skip.Wait == "" && (isSilence(skip.Code) || skip.Code == "" && everywhere) &&
				(c.Layer == "" || c.Layer == skip.Layer) {
				names = append(names, string(skip.Layer))
			}
		}
		names = append(names, c.stoppedShort(run)...)
		all := make([]Repeats, len(run.Series))
		for i, series := range run.Series {
			all[i] = Repeats{series}
		}
		for _, covered := range c.pick(all, packetSize(runs)) {
			if s := covered[0]; s.Sent > 0 && s.RTT == nil {
				names = append(names, s.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// isSilence reports whether a code means that probes were sent and none came back.
func isSilence(c record.Code) bool { return c == notice.NoReply || c == notice.MTU }

// stoppedShort names the layers whose sweep fell silent before the size that a claim names.
// A file says so only in a warning, which begins with the layer, or with LAYER/OPERATION.
func (c Claim) stoppedShort(run *analysis.Summary) (names []string) {
	if c.Size == nil {
		return nil
	}
	for _, warning := range run.Header.Warnings {
		name, _, _ := strings.Cut(warning, " ")
		layer, operation, _ := strings.Cut(name, "/")
		if !isSilence(run.Header.Codes[warning]) || c.Layer != "" && string(c.Layer) != layer ||
			c.Operation != "" && string(c.Operation) != operation {
			continue
		}
		var sizes []record.Size
		for _, s := range run.Series {
			if string(s.Layer) == layer && string(s.Conditions.Operation) == operation {
				sizes = append(sizes, s.Size)
			}
		}
		if sizes != nil && slices.Max(sizes) < *c.Size {
			names = append(names, name)
		}
	}
	return names
}
