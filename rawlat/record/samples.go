package record

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Samples is what a host's CPUs were doing at regular moments of a sampled batch.
type Samples struct {
	// From and Until bound the time, by the HostClock, in which no sample is missing.
	From   Stamp   `json:"from_ns"`
	Until  Stamp   `json:"until_ns"`
	Timers []Timer `json:"timers"`
	// Cost is how long a sample halts its CPU.
	Cost time.Duration `json:"cost_ns,omitempty"`
	// Lost counts the samples for which there was no room.
	Lost int `json:"lost,omitempty"`

	// These three are coded: see Set and Decode.
	Functions []string `json:"functions,omitempty"`
	Calls     string   `json:"calls,omitempty"`
	Taken     string   `json:"taken,omitempty"`
}

// Timer takes a sample of one CPU in every period.
type Timer struct {
	CPU    int           `json:"cpu"`
	Period time.Duration `json:"period_ns"`
}

// Sample is one CPU at one moment.
type Sample struct {
	At    Stamp
	Timer int // an index into Timers
	// Pair is that of the measuring thread which was running, or NoPair.
	Pair int
	// Call is the innermost one in the kernel. It is nil if the CPU was in userspace.
	Call *Call
}

// NoPair is the Pair of a sample of any task but a measuring thread.
const NoPair = -1

// Call is a kernel function, and the way by which it was reached. Chains share their outer calls.
type Call struct {
	// Function is followed by " [bpf]" for a BPF program, and by the name of its module in brackets for a module's.
	Function string
	Caller   *Call
}

// UnknownFunction stands for code that the kernel does not name.
const UnknownFunction = "[unknown]"

// The limits of one Samples, which keep each of its texts under maxString.
const (
	MaxSamples   = 1 << 15
	MaxTimers    = 256
	MaxCallDepth = 64

	maxCalls          = 1 << 16
	maxFunctions      = 1 << 13
	maxFunctionLength = 128
)

// maxSampleText is what the samples of a round may take up.
const maxSampleText = 4 << 20

// Set codes samples, which must be in order of time. Those from the first one past a limit on are lost.
func (s *Samples) Set(samples []Sample) {
	var calls, taken []byte
	functions, numbers := map[string]int{}, map[*Call]int{nil: 0}
	s.Functions = nil
	var number func(*Call) int
	number = func(call *Call) int {
		if known, ok := numbers[call]; ok {
			return known
		}
		caller := number(call.Caller)
		if functions[call.Function] == 0 {
			s.Functions = append(s.Functions, call.Function[:min(len(call.Function), maxFunctionLength)])
			functions[call.Function] = len(s.Functions)
		}
		calls = fmt.Appendf(calls, "%d %d;", functions[call.Function], caller)
		next := len(numbers)
		numbers[call] = next
		return next
	}
	previous := s.From
	for i, sample := range samples {
		if i == MaxSamples || len(numbers)+MaxCallDepth > maxCalls || len(functions)+MaxCallDepth > maxFunctions {
			s.Until, s.Lost = previous, s.Lost+len(samples)-i
			break
		}
		taken = fmt.Appendf(taken, "%d %d %d %d;", sample.At-previous, sample.Timer, sample.Pair, number(sample.Call))
		previous = sample.At
	}
	s.Calls, s.Taken = string(calls), string(taken)
}

var errSamples = errors.New("its samples are damaged, or past the limits")

// Decode returns the samples, in order of time.
func (s *Samples) Decode() ([]Sample, error) {
	const latest = 1 << 61
	isOdd := func(t Timer) bool { return t.Period <= 0 || t.Period > time.Hour }
	if len(s.Functions) > maxFunctions || len(s.Timers) > MaxTimers || s.From < 0 || s.From > latest ||
		s.Cost < 0 || s.Cost > time.Hour || slices.ContainsFunc(s.Timers, isOdd) {
		return nil, errSamples
	}
	calls, err := s.decodeCalls()
	if err != nil {
		return nil, err
	}
	var samples []Sample
	at := s.From
	for coded := range strings.FieldsFuncSeq(s.Taken, endsRow) {
		var step, timer, pair, call int
		whole := readNumbers(coded, &step, &timer, &pair, &call)
		if !whole || step < 0 || Stamp(step) > latest-at || timer < 0 || timer >= len(s.Timers) || pair < NoPair ||
			call < 0 || call >= len(calls) || len(samples) == MaxSamples {
			return nil, errSamples
		}
		at += Stamp(step)
		samples = append(samples, Sample{At: at, Timer: timer, Pair: pair, Call: calls[call]})
	}
	return samples, nil
}

// decodeCalls returns the calls by their numbers, which start from 1.
func (s *Samples) decodeCalls() ([]*Call, error) {
	calls, depths := []*Call{nil}, []int{0}
	for coded := range strings.FieldsFuncSeq(s.Calls, endsRow) {
		var function, caller int
		whole := readNumbers(coded, &function, &caller)
		if !whole || function < 1 || function > len(s.Functions) || len(s.Functions[function-1]) > maxFunctionLength ||
			caller < 0 || caller >= len(calls) || depths[caller] == MaxCallDepth || len(calls) > maxCalls {
			return nil, errSamples
		}
		calls = append(calls, &Call{s.Functions[function-1], calls[caller]})
		depths = append(depths, depths[caller]+1)
	}
	return calls, nil
}

func endsRow(r rune) bool { return r == ';' }

// readNumbers reports whether a text begins with as many whole numbers as are asked for.
func readNumbers(text string, into ...*int) bool {
	for _, number := range into {
		var field string
		var err error
		field, text, _ = strings.Cut(text, " ")
		if *number, err = strconv.Atoi(field); err != nil {
			return false
		}
	}
	return true
}

// size is about what the samples take up in a line, or more than a round may hold if no reader would take them.
func (s *Samples) size() int {
	const perValue = 16
	size := len(s.Calls) + len(s.Taken) + 3*perValue*len(s.Timers)
	for _, function := range s.Functions {
		size += len(function) + perValue
	}
	if max(len(s.Calls), len(s.Taken)) >= maxString || len(s.Functions) > maxFunctions || len(s.Timers) > MaxTimers {
		return maxSampleText + 1
	}
	return size
}

// BoundSamples cuts what the hosts reported down to what one line of a file holds beside the stamps.
// The samples that it leaves out count as lost. The batches are in shuffled order, so all series fare alike.
func (r *Round) BoundSamples() {
	room := maxSampleText
	for _, batch := range r.Batches {
		for _, role := range Roles(batch.Samples) {
			s := batch.Samples[role]
			if size := s.size(); size <= room {
				room -= size
			} else {
				*s = Samples{Lost: s.Lost + strings.Count(s.Taken, ";")}
			}
		}
	}
}
