// Package native loads C libraries at run time and calls them, without cgo.
package native

import "errors"

// ErrStatic is the error of Open in a build that has no dynamic loader.
var ErrStatic = errors.New("this rawlat was built with the tag static, so it loads no library: use a build without the tag")

// Library is a loaded library. It is never unloaded.
type Library uintptr

// Process stands for every library with global symbols, in the loader's order, so a preloaded one comes first.
const Process Library = 0

// Scope says who sees a library's symbols.
type Scope int

// The scopes.
const (
	Local  Scope = iota // only its Library
	Global              // Process too, and so the plugins that the library goes on to load
)

// Prepared is a call from a timed loop. Its arguments are C's memory, or parts
// of a heap object that is kept alive, which Go does not move.
type Prepared struct {
	Function uintptr
	Args     [7]uintptr // integers and pointers, of which a function ignores those that it does not take
	Result   uintptr
}

// Prepare returns a call of a function.
func Prepare(function uintptr, args ...uintptr) Prepared {
	c := Prepared{Function: function}
	copy(c.Args[:], args)
	return c
}
