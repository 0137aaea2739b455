package bpf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Clock converts between bpf_ktime_get_ns and record.HostClock. They differ inside a time namespace,
// whose offset the programs do not see: time_namespaces(7).
type Clock struct {
	// Offset is how far record.HostClock is ahead.
	Offset record.Stamp
}

// NewClock returns the Clock of this process.
func NewClock() (Clock, error) {
	text, err := os.ReadFile("/proc/self/timens_offsets")
	if errors.Is(err, fs.ErrNotExist) {
		return Clock{}, nil
	} else if err != nil {
		return Clock{}, explain(err, nil, nil)
	}
	var name string
	var seconds, nanoseconds record.Stamp
	if _, err := fmt.Sscan(string(text), &name, &seconds, &nanoseconds); err != nil {
		return Clock{}, fmt.Errorf("reading the time namespace's offset: %w", err)
	}
	return Clock{seconds*1e9 + nanoseconds}, nil
}

// Stamp converts a time that a program has read. 0, which means that it read none, gives record.Missing.
func (c Clock) Stamp(ktime uint64) record.Stamp {
	if ktime == 0 {
		return record.Missing
	}
	return record.Stamp(ktime) + c.Offset
}

// Kernel converts a stamp to the time that a program would have read.
func (c Clock) Kernel(stamp record.Stamp) uint64 { return uint64(stamp - c.Offset) }
