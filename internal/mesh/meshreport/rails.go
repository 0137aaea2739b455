package meshreport

import (
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/units"
)

// slowRails names the rails that are slow as a whole. Every node is alike on such a rail, so none stands out.
func (r reporter) slowRails() (found []string) {
	told := map[string]bool{}
	measured := slices.DeleteFunc(slices.Clone(r.Series), func(s *fabric.Series) bool {
		return s.Rail == "" || len(s.Distribution) == 0
	})
	for _, s := range measured {
		var medians []time.Duration
		for _, other := range measured {
			if other.Layer == s.Layer && other.Operation == s.Operation && other.Size == s.Size {
				medians = append(medians, other.Quantile(0.5))
			}
		}
		slices.Sort(medians)
		if usual := medians[(len(medians)-1)/2]; s.Quantile(0) > usual*5/4 && !told[s.Rail] {
			told[s.Rail] = true
			found = append(found, fmt.Sprintf("Rail %s is slow between all its nodes: %s takes %s, where the "+
				"middle rail takes %s.",
				s.Rail, s.Name(), units.Time(s.Quantile(0.5)), units.Time(usual)))
		}
	}
	return found
}

// portOn returns a sentence that names a node's port on a rail, or "".
func (r reporter) portOn(rail string, node int) string {
	for _, fact := range r.Header.Mesh.Nodes[node].Facts {
		if rail != "" && fact.Name == "rail "+rail {
			return " Its port there is " + fact.Value + "."
		}
	}
	return ""
}
