package compose

import (
	"strconv"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/report/document"
)

// addCounters lists the error counters of RDMA ports that moved.
func addCounters(d *document.Document, run *analysis.Summary) {
	t := document.Table{Name: "counters", Caption: "Error counters that moved, for all traffic of the port"}
	for _, s := range run.Series {
		for _, c := range s.Counters {
			t.Add(words("series", s.Name), words("host", string(c.Host)),
				words("device", rail.Setting(&s.Series, c.Host, "device")),
				words("counter", c.Name), number("change", strconv.FormatUint(c.Change, 10)))
		}
	}
	if len(t.Rows) > 0 {
		d.Section("Errors at the RDMA ports", "")
		addIfRoom(d, t)
	}
}
