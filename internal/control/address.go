package control

import (
	"net"
	"strings"
)

// SplitAddress splits HOST[:PORT], and gives defaultPort where there is no port.
// An IPv6 address that stands alone may have its brackets or not.
func SplitAddress(address, defaultPort string) (host, port string) {
	if host, port, err := net.SplitHostPort(address); err == nil {
		return host, port
	}
	return strings.Trim(address, "[]"), defaultPort
}
