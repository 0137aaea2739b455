package benchlog

import (
	"net/netip"
	"strings"
)

var verbsAddress = pattern(`(local|remote) address: ?LID (\w+)(?:,? (?:QPN|PSN|OUT|RKey|VAddr|SRQn) \w+)*` +
	`(?:[,:]? GID:? ([0-9a-f:.]+))?`)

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
	host, _, _ := strings.Cut(address, ":")
	if parsed, _ := netip.ParseAddr(host); parsed.IsLoopback() || host == "localhost" || address == "::1" {
		return address
	}
	return ""
}

// sameEnds returns the remote address if it is the local one, or loopback.
func sameEnds(local, remote string) string {
	if local == remote && local != "(null)" {
		return remote
	}
	return loopback(remote)
}

// loopbackInCommand returns a loopback address on the tool's last command line in a text.
func loopbackInCommand(text string, tool Tool) string {
	if start := strings.LastIndex(text, string(tool)+" "); start >= 0 && tool != Table {
		command, _, _ := strings.Cut(text[start:], "\n")
		for word := range strings.FieldsSeq(command) {
			if loopback(word) != "" {
				return word
			}
		}
	}
	return ""
}
