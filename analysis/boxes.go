package analysis

import (
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// nameHops fills in what the header knows of each box, and doubts a sum that lacks a box of the series' path.
func (s *Summary) nameHops() {
	for _, series := range s.Series {
		for i := range series.Hops {
			hop := &series.Hops[i]
			hop.Name, hop.Address = s.boxNames(hop.Role)
		}
		if len(series.Hops) == 0 || len(series.Paths) == 0 {
			continue
		}
		for _, stop := range series.Paths[0].Stops {
			if stop.Host.Observes() && !slices.ContainsFunc(series.Hops,
				func(h Hop) bool { return h.Role == stop.Host }) {
				_, address := s.boxNames(stop.Host)
				series.Doubts = breakdown.AddDoubts(series.Doubts, record.Doubt{
					Code: notice.BoxMissing, Under: record.Switch, Text: "switch lacks any time in " + address,
				})
			}
		}
	}
}

// boxNames returns a box's host name, and what --via called it.
func (s *Summary) boxNames(role record.Role) (name, address string) {
	host := s.Header.Host(role)
	if host == nil {
		return string(role), string(role)
	}
	if host.Via != "" {
		return host.Name, host.Via
	}
	// The first release kept the address only in the command, whose last --via counted.
	address = host.Name
	for i, word := range s.Header.Command {
		if value, found := strings.CutPrefix(word, "--via="); found {
			address = value
		} else if i > 0 && s.Header.Command[i-1] == "--via" {
			address = word
		}
	}
	return host.Name, address
}
