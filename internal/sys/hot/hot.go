// Package hot keeps the Go runtime out of a timed loop. It is the only package
// that names anything private to the runtime, which it does only on the Go
// releases that it was tested with (tuned.go). Every other build is plain
// (plain.go): it uses public interfaces alone, and is a little slower.
//
// To admit a new release, compare its runtime with what tuned.go and native's
// callOn rely on, raise the constraint of both files here, and add it to .ci/builds.
package hot

import "time"

// Spin burns the CPU for d.
//
//go:nosplit
func Spin(d time.Duration) {
	if d <= 0 {
		return
	}
	for end := Now() + int64(d); Now() < end; {
		continue
	}
}
