package benchlog

import (
	"cmp"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
)

var (
	verbsAddress = pattern(`(local|remote) address: ?LID (\w+)(?:,? (?:QPN|PSN|OUT|RKey|VAddr|SRQn) \w+)*` +
		`(?:[,:]? GID:? ([0-9a-f:.]+))?`)
	ownHost  = verbatim(`^\[?(?:(?:::ffff:)?127(?:\.\d+){3}|::1|(?:ip6-)?localhost(?:\.localdomain)?)(?:\]?:\d+)?$`)
	mpiHosts = verbatim(`\s-(?:H|-?hosts?)[ =]([\w.-]+)(?::\d+)?,([\w.-]+)(?::\d+)?\s`)
)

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
func loopback(address string) string { return ownHost().FindString(address) }

// sameEnds returns the remote address if it is the local one, or loopback.
func sameEnds(local, remote string) string {
	if local == remote && local != "(null)" {
		return remote
	}
	return loopback(remote)
}

// sameInCommand returns the one host that a program's last command line in a text gives to both ends.
func sameInCommand(text, program string) string {
	command := ""
	for line := range strings.Lines(text) {
		if containsAny(line, program+" ", "NPtcp ", "mpirun ", "mpiexec ") {
			command = line
		}
	}
	if hosts := mpiHosts().FindStringSubmatch(command); hosts != nil && hosts[1] == hosts[2] {
		return hosts[1]
	} else if containsAny(command, "mpirun ", "mpiexec ") || program == string(Table) {
		return ""
	}
	return cmp.Or(list.Map(strings.Fields(command), loopback)...)
}
