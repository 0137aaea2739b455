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

// sameVerbsAddress compares the last local and remote addresses of a preamble.
// RoCE has no LIDs, and prints zero.
func sameVerbsAddress(preamble string) string {
	ends := map[string]string{}
	for _, match := range verbsAddress().FindAllStringSubmatch(preamble, -1) {
		switch lid, gid := match[2], match[3]; {
		case strings.Trim(lid, "0x") != "":
			ends[match[1]] = "LID " + lid
		case strings.Trim(gid, "0:") != "":
			ends[match[1]] = "GID " + gid
		}
	}
	if ends["local"] != ends["remote"] {
		return ""
	}
	return ends["local"]
}

// loopback returns an address if it names the sender's own host.
func loopback(address string) string {
	if strings.HasPrefix(address, "127.") || address == "::1" || address == "localhost" {
		return address
	}
	return ""
}
