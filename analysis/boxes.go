package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// nameHops fills in what the header knows of each box. Switch is only a lower bound if it lacks some of a box's time.
func (s *Summary) nameHops() {
	for _, series := range s.Series {
		if len(series.Hops) == 0 {
			continue
		}
		for i := range series.Hops {
			hop := &series.Hops[i]
			hop.Name, hop.Address = s.boxNames(hop.Role)
		}
		var lacks []string
		for _, host := range s.Header.Hosts {
			if host.Role.Observes() && !slices.ContainsFunc(series.Hops,
				func(h Hop) bool { return h.Role == host.Role }) {
				_, address := s.boxNames(host.Role)
				lacks = append(lacks, "any time in "+address)
			}
		}
		for _, held := range series.boxLacks {
			_, address := s.boxNames(held.Host)
			lacks = append(lacks, fmt.Sprintf("the %.64s of %s", held.Name, address))
		}
		if lacks != nil {
			series.AtMost[Switch] = cmp.Or(series.AtMost[Network], series.Components.Network)
			s.Note(notice.BoxMissing, "Switch is a lower bound: it lacks "+list.Names(lacks)+", which counts "+
				"as a link's.")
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
