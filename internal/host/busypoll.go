package host

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// BusyPolled returns how many packets the calling thread's network namespace has so far taken from
// drivers by busy polling, or 0 if the kernel does not say.
func BusyPolled() int {
	text, _ := os.ReadFile("/proc/thread-self/net/netstat")
	// Each line of names is followed by one of values.
	var names []string
	for line := range strings.Lines(string(text)) {
		values := strings.Fields(line)
		if i := slices.Index(names, "BusyPollRxPackets"); i >= 0 && i < len(values) {
			count, _ := strconv.Atoi(values[i])
			return count
		}
		names = values
	}
	return 0
}
