//go:build static

package native

// Open fails with ErrStatic.
func Open(string, Scope) (Library, error) { return 0, ErrStatic }

// Symbol fails with ErrStatic.
func (Library) Symbol(string) (uintptr, error) { return 0, ErrStatic }

// Call cannot be reached without a library.
func Call(uintptr, ...uintptr) uintptr { panic(ErrStatic) }

// Run cannot be reached without a library.
func (Stack) Run(*Prepared) int32 { panic(ErrStatic) }
