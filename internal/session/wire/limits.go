package wire

import (
	"fmt"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// The limits that a server enforces, since its requests come off the network.
const (
	MaxRequest  = 64 << 10 // bytes
	MaxResponse = 32 << 20

	MaxSize     record.Size = 64 << 20
	MaxInFlight record.Size = 512 << 20 // size times pairs
	MaxPairs                = 64
	MaxFlows                = 1024 // open in one session
	MaxRotation             = 2048 // exchanges before a rotation of flows repeats

	MaxBatch  = 16_000        // exchanges over all pairs
	MaxWarmup = 300           // exchanges added for each pair
	MaxSteady = 2_000_000_000 // exchanges of each pair in a steady batch
	MaxWindow = 1 << 19       // rows of a steady batch's rings, over all pairs
	MaxRows   = 52_000        // of one Watch or Collect, over all pairs

	MaxDelay    = 10 * time.Millisecond
	MaxPatience = 2 * time.Minute
	MaxHold     = 10 * time.Minute
	MaxDuration = 7 * 24 * time.Hour
)

// SilenceLimit is how long a prober without a duration waits for a reply, or for a server's answer.
const SilenceLimit = 30 * time.Second

// CheckSource refuses what is no source of stamps that a run can ask for.
func CheckSource(source record.Source) error {
	switch source {
	case record.SourceAuto, record.SourceEBPF, record.SourceSocket, record.SourceHardware, record.SourceNone:
		return nil
	}
	return fmt.Errorf("%.20q is no stamp source: choose auto, ebpf, socket, hardware or none", source)
}
