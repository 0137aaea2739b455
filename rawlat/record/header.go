// Package record is the result file: its types, its reader and its writer.
// A file holds what was measured and nothing derived, so a better analysis
// improves old files. docs/reference/result-file.md specifies the format.
package record

import "time"

// FormatVersion is the version of the files that this package writes, traces apart.
const FormatVersion = 1

// Kind says which command's results a file holds.
type Kind string

// The kinds of result file.
const (
	KindRun   Kind = "run"
	KindMesh  Kind = "mesh"
	KindWatch Kind = "watch"
)

// Header is the first line of a result file.
type Header struct {
	Format  int       `json:"format"`
	Kind    Kind      `json:"kind"`
	Version string    `json:"version"` // of the program that wrote the file
	Started time.Time `json:"started"`
	Label   string    `json:"label,omitempty"`
	Command []string  `json:"command,omitempty"` // repeats the run

	Plan    Plan     `json:"plan,omitzero"`
	Lab     *Lab     `json:"lab,omitempty"`
	Mesh    *Mesh    `json:"mesh,omitempty"`
	Trace   *Trace   `json:"trace,omitempty"`
	Hosts   []Host   `json:"hosts,omitempty"`
	Series  []Series `json:"series,omitempty"`
	Skipped []Skip   `json:"skipped,omitempty"`
	// MPI describes rank 0 and rank 1, in a run with that layer.
	MPI []MPIRank `json:"mpi,omitempty"`
	// Paths holds the paths that the series name.
	Paths map[PathID]*StampPath `json:"paths,omitempty"`

	Notices
}

// Host returns the participant with the given role, or nil.
func (h *Header) Host(role Role) *Host {
	for i := range h.Hosts {
		if h.Hosts[i].Role == role {
			return &h.Hosts[i]
		}
	}
	return nil
}

// Plan holds the settings that apply to every series of a run.
type Plan struct {
	Rounds   int           `json:"rounds"`
	Duration time.Duration `json:"duration_ns,omitempty"` // when the run was bounded by time
	Stamps   Source        `json:"stamps"`                // as asked for; each Host has what was used
	Seed     uint64        `json:"seed,string"`           // of the shuffle and of Poisson schedules
	Explain  bool          `json:"explain,omitempty"`     // hosts recorded their Activity
	Stages   bool          `json:"stages,omitempty"`      // hosts took Samples
}

// Lab describes the simulated network of a run made by "rawlat lab".
type Lab struct {
	Topology string   `json:"topology"`         // switched, direct, routed or loopback
	Injected []string `json:"inject,omitempty"` // as typed, such as "switch=20us"
}

// Skip is a layer that did not run, and why.
type Skip struct {
	Layer  Layer  `json:"layer"`
	Wait   Wait   `json:"wait,omitempty"` // set if the layer ran, but not in this way
	Reason string `json:"reason"`
	Code   Code   `json:"code,omitempty"`
}

// Trailer is the last line of a result file whose writer was not cut off.
type Trailer struct {
	Ended   time.Time `json:"ended"`
	Stopped string    `json:"stopped,omitempty"` // why the run ended before its plan did
	Code    Code      `json:"code,omitempty"`    // of Stopped
}

// LinkSpeed is that of the slower end's physical link, or 0 where neither has one.
func (h *Header) LinkSpeed() (speed BitRate) {
	for _, host := range h.Hosts {
		path := host.Path
		physical := !host.Role.Observes() && !path.Virtual && !path.Loopback
		if physical && path.Speed > 0 && (speed == 0 || path.Speed < speed) {
			speed = path.Speed
		}
	}
	return speed
}
