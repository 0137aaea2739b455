package compose

import (
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/rawlat/record"
)

// interfacesUsed names those by which an end's probes really left, if they are not just that of its route.
func interfacesUsed(run *analysis.Summary, host *record.Host) string {
	var used record.Placement
	for _, s := range run.Series {
		used.Add(s.Placement[host.Role])
	}
	return when(!host.Role.Observes() && !slices.Equal(used.Out, []string{host.Path.Interface}), listed(used.Out))
}

// placementTable has a row for each series on each host that knows where its packets went.
func placementTable(run *analysis.Summary) document.Table {
	t := document.Table{Name: "placement", Caption: "The interfaces that each series used, and the CPUs that received it"}
	for _, s := range run.Series {
		for _, host := range run.Header.Hosts {
			placement, known := s.Placement[host.Role]
			if !known {
				continue
			}
			cpus := make([]string, len(placement.CPUs))
			for i, cpu := range placement.CPUs {
				cpus[i] = strconv.Itoa(cpu)
			}
			t.Add(words("series", s.Name), words("host", string(host.Role)),
				words("out", strings.Join(placement.Out, ", ")), words("in", strings.Join(placement.In, ", ")),
				words("CPUs", strings.Join(cpus, ", ")))
		}
	}
	return t
}
