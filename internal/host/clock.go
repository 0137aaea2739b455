package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/rawlat/rawlat/rawlat/record"
)

// TimeNamespaceOffset returns how far this process's CLOCK_MONOTONIC is ahead
// of the kernel's, which is the one that BPF reads. See time_namespaces(7).
func TimeNamespaceOffset() (record.Stamp, error) {
	text, err := os.ReadFile("/proc/self/timens_offsets")
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	var clock string
	var seconds, nanoseconds record.Stamp
	if _, err := fmt.Sscan(string(text), &clock, &seconds, &nanoseconds); err != nil {
		return 0, fmt.Errorf("reading the time namespace's offset: %w", err)
	}
	return seconds*1e9 + nanoseconds, nil
}
