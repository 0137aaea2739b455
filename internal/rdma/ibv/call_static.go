//go:build static

package ibv

import "errors"

var errStatic = errors.New("this rawlat was built with the tag static, so it cannot load libibverbs: use a build without the tag")

func dlopen(string) (uintptr, error) { return 0, errStatic }

// Without a library, nothing below can be reached.

func dlsym(uintptr, string) (uintptr, error) { return 0, errStatic }

func call(uintptr, ...uintptr) uintptr { panic(errStatic) }

func (stack) run(*prepared) int32 { panic(errStatic) }
