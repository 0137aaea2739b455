package benchlog

import "strings"

var ibvPingpong = format{
	hints: []string{"usec/iter"},
	marks: pattern(`\b\d+ iters in NUM seconds = NUM usec/iter`),
	read:  readIbvPingpong,
}

var (
	ibvResult = pattern(`(\d+) iters .*= (NUM) usec`)
	ibvBytes  = pattern(`(?:^|\s)(\d{1,15}) bytes in NUM seconds`)

	verbsAddress = pattern(`(local|remote) address: ?LID (\w+)(?:,? (?:QPN|PSN|OUT|RKey|VAddr|SRQn) \w+)*(?:[,:]? GID:? ([0-9a-f:.]+))?`)
)

func readIbvPingpong(d *document, marks []mark) {
	for _, m := range marks {
		result, preamble := ibvResult().FindStringSubmatch(squeeze(m.text)), nearby(d.before(m))
		point := Point{Time: figure(result[2]).times(microsecond)}
		if total, iterations := last(ibvBytes, preamble), figure(result[1]).Value; total != "" && iterations > 0 {
			point.Size = sized(figure(total).Value / iterations / 2)
		}
		run := Run{Tool: IbvPingpong, Test: "ibv_rc_pingpong", Convention: FullRTT, Basis: "usec/iter is not halved",
			Transport: RDMA, SameEnds: sameVerbsAddress(preamble), Points: []Point{point}}
		if strings.Count(preamble, "local address") > 1 && !strings.Contains(preamble, "ibv_rc_pingpong") {
			run.Caveat = "several queue pairs were in flight at once, as in ibv_srq_pingpong"
		}
		d.add(m, run)
	}
}

// sameVerbsAddress returns the address of a preamble that has only one, both as local
// and as remote. Both ends may have printed into it. RoCE has no LIDs, and prints zero.
func sameVerbsAddress(preamble string) (same string) {
	ends := map[string]bool{}
	for _, match := range verbsAddress().FindAllStringSubmatch(preamble, -1) {
		address := "LID " + match[2]
		if strings.Trim(match[2], "0x") == "" {
			address = "GID " + match[3]
		}
		if same != "" && address != same || strings.Trim(address, "0:") == "GID " {
			return ""
		}
		same, ends[match[1]] = address, true
	}
	if len(ends) < 2 {
		return ""
	}
	return same
}

// loopback returns an address if it names the sender's own host.
func loopback(address string) string {
	if strings.HasPrefix(address, "127.") || address == "::1" || address == "localhost" {
		return address
	}
	return ""
}
