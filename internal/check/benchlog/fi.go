package benchlog

import "regexp"

var fiPingpong = format{
	hints: []string{"usec/xfer"},
	marks: pattern(`bytes #sent #ack total time MB/sec usec/xfer Mxfers/sec`),
	read:  readFiPingpong,
}

var (
	fiSize = regexp.MustCompile(`^\d{1,10}(?:(?:\.\d)?[kmg])?$`)
	fiTime = regexp.MustCompile(`^\d+[.,]\d+s$`)
)

func readFiPingpong(d *document, marks []mark) {
	for _, m := range marks {
		run := Run{Tool: FiPingpong, Test: "fi_pingpong", Convention: HalfRTT, Basis: "usec/xfer is one direction"}
		for _, r := range d.rows(m, shape{fiSize, fiSize, otherCell, fiSize, fiTime, otherCell, decimalCell, otherCell}) {
			run.Points = append(run.Points, r.timed(6, microsecond))
		}
		d.add(m, run)
	}
}
