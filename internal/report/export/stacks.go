package export

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/stage"
)

// stack is one chain's part of a mean round trip.
type stack struct {
	frames []string // the series, the segment, and then the calls from the outermost inwards
	labels [][2]string
	nanos  float64
}

// stacksOf returns those of some series. Each series' add up to its mean round trip.
func stacksOf(all []*analysis.Series) (stacks []stack) {
	var dictionary stage.Dictionary
	for _, s := range all {
		for _, segment := range s.Segments {
			top := stack{frames: []string{s.Name, segment.Name}, nanos: float64(segment.Stats.At(analysis.Mean).Value)}
			top.labels = [][2]string{{"series", s.Name}, {"segment", segment.Name}, {"host", string(segment.Host)}}
			chains := list.Where(s.Chains, func(c stage.Chain) bool { return c.Segment == segment.Name })
			if len(chains) == 0 {
				stacks = append(stacks, top)
			}
			for _, chain := range chains {
				calls := list.Map(dictionary.Frames(chain), func(f stage.Frame) string { return f.Label })
				labels := append(slices.Clip(top.labels), [2]string{"stage", string(chain.Stage)})
				stacks = append(stacks, stack{slices.Concat(top.frames, calls), labels, float64(chain.Mean)})
			}
		}
	}
	return stacks
}

// Staged returns the series that have stages, or only the one with a name or id if that is not empty.
func Staged(run *analysis.Summary, name string) ([]*analysis.Series, error) {
	staged := list.Where(run.Series, func(s *analysis.Series) bool { return len(s.Stages) > 0 })
	named := list.Where(staged, func(s *analysis.Series) bool {
		return name == "" || name == s.Name || name == string(s.ID)
	})
	switch {
	case !run.Header.Plan.Stages:
		return nil, errors.New("it holds no samples of the kernel: measure with --stages")
	case len(staged) == 0:
		return nil, errors.New("none of its series has stages: 'rawlat report' on it says why")
	case len(named) == 0:
		names := list.Map(staged, func(s *analysis.Series) string { return "'" + s.Name + "'" })
		return nil, fmt.Errorf("it has no series %q with stages; it has %s", name, list.Names(names))
	}
	return named, nil
}

// rounder rounds times to whole nanoseconds in such a way that their sum stays right.
type rounder struct{ owed float64 }

func (r *rounder) round(nanos float64) uint64 {
	whole := max(math.Round(nanos+r.owed), 0)
	r.owed += nanos - whole
	return uint64(whole)
}

// Folded writes a line for each stack, as flamegraph.pl and speedscope read them: its frames with semicolons
// between, and its nanoseconds in a mean round trip.
func Folded(out io.Writer, all []*analysis.Series) error {
	lines := map[string]float64{}
	for _, s := range stacksOf(all) {
		frames := list.Map(s.frames, func(f string) string { return strings.ReplaceAll(text.Clean(f), ";", ":") })
		lines[strings.Join(frames, ";")] += s.nanos
	}
	w := bufio.NewWriter(out)
	var r rounder
	for _, line := range slices.Sorted(maps.Keys(lines)) {
		if nanos := r.round(lines[line]); nanos > 0 {
			fmt.Fprintln(w, line, nanos)
		}
	}
	return w.Flush()
}

// Pprof writes the same stacks as a profile for pprof, labelled with their series, host, segment and stage.
// The field numbers are those of pprof's profile.proto.
func Pprof(out io.Writer, all []*analysis.Series) error {
	const (
		sampleType, sample, location, function, stringTable = 1, 2, 4, 5, 6 // of a Profile
		locationID, value, label                            = 1, 2, 3       // of a Sample
		line                                                = 4             // of a Location
	)
	var profile message
	indexes := map[string]uint64{}
	index := func(words string) uint64 {
		if _, known := indexes[words]; !known {
			indexes[words] = uint64(len(indexes))
			profile.bytes(stringTable, []byte(text.Clean(words)))
		}
		return indexes[words]
	}
	index("") // the table must begin with it
	profile.bytes(sampleType, pairOf(index("latency"), index("nanoseconds")))
	// A frame's function and its location both have the index of its name as their id.
	described := map[uint64]bool{}
	var r rounder
	for _, s := range stacksOf(all) {
		var m message
		for _, frame := range slices.Backward(s.frames) {
			id := index(frame + text.When(frame == "", "?"))
			m.number(locationID, id)
			if !described[id] {
				var at, code message
				at.number(1, id)
				code.number(1, id)
				at.bytes(line, code)
				profile.bytes(location, at)
				profile.bytes(function, pairOf(id, id))
				described[id] = true
			}
		}
		m.number(value, r.round(s.nanos))
		for _, l := range list.Where(s.labels, func(l [2]string) bool { return l[1] != "" }) {
			m.bytes(label, pairOf(index(l[0]), index(l[1])))
		}
		profile.bytes(sample, m)
	}
	packed := gzip.NewWriter(out)
	_, err := packed.Write(profile)
	return errors.Join(err, packed.Close())
}

// message is a message of Protocol Buffers that is being written.
type message []byte

func (m *message) number(field int, value uint64) {
	*m = binary.AppendUvarint(binary.AppendUvarint(*m, uint64(field)<<3), value)
}

func (m *message) bytes(field int, value []byte) {
	const delimited = 2
	*m = binary.AppendUvarint(binary.AppendUvarint(*m, uint64(field)<<3|delimited), uint64(len(value)))
	*m = append(*m, value...)
}

// pairOf returns a message with numbers in its first two fields.
func pairOf(first, second uint64) (m message) {
	m.number(1, first)
	m.number(2, second)
	return m
}
