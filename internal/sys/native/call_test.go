//go:build !static

package native

import (
	"io"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/rawlat/rawlat/internal/test/testenv"
)

// The runtime signals a thread to preempt it and to profile it. Here nearly
// every signal finds the thread in C, on a stack that the runtime does not know.
func TestPreparedCallsSurviveSignalsAndCollections(t *testing.T) {
	libc, err := Open("libc.so.6", Local)
	if err != nil {
		testenv.Skip(t, "needs glibc")
	}
	strtol, err := libc.Symbol("strtol")
	if err != nil {
		t.Fatal(err)
	}
	if pprof.StartCPUProfile(io.Discard) == nil {
		defer pprof.StopCPUProfile()
	}
	var callers sync.WaitGroup
	for base := 7; base <= 10; base++ {
		callers.Go(func() {
			s, err := NewStack()
			if err != nil {
				t.Error(err)
				return
			}
			const number = 123456
			text := []byte(strings.Repeat("0", 20_000) + strconv.FormatInt(number, base) + "\x00")
			var pins runtime.Pinner // keeps text off the goroutine's stack, which moves
			pins.Pin(&text[0])
			defer pins.Unpin()
			c := new(Prepare(strtol, uintptr(unsafe.Pointer(&text[0])), 0, uintptr(base)))
			for i := range 2000 {
				if got := s.Run(c); got != number {
					t.Errorf("call %d in base %d returned %d", i, base, got)
					break
				}
				if i%200 == 0 {
					runtime.GC()
				}
			}
			if err := s.Free(); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}

// A goroutine may change threads between dlopen and dlerror, and the other thread has no error, or another's.
func TestAFailedLoadAlwaysGivesItsOwnReason(t *testing.T) {
	var loaders sync.WaitGroup
	for i := range 32 {
		name := "libabsent" + strconv.Itoa(i) + ".so"
		loaders.Go(func() {
			for range 100 {
				if _, err := Open(name, Local); err == nil || !strings.Contains(err.Error(), name) {
					t.Errorf("loading %s: %v", name, err)
					return
				}
			}
		})
	}
	loaders.Wait()
}

// The seventh argument is the first that amd64 passes on the stack.
func TestAPreparedCallPassesSevenArguments(t *testing.T) {
	libc, err := Open("libc.so.6", Local)
	if err != nil {
		testenv.Skip(t, "needs glibc")
	}
	snprintf, err := libc.Symbol("snprintf")
	if err != nil {
		t.Fatal(err)
	}
	s, err := NewStack()
	if err != nil {
		t.Fatal(err)
	}
	out, format := make([]byte, 32), []byte("%d %d %d %d\x00")
	var pins runtime.Pinner
	pins.Pin(&out[0])
	pins.Pin(&format[0])
	defer pins.Unpin()
	c := Prepare(snprintf, uintptr(unsafe.Pointer(&out[0])), 32, uintptr(unsafe.Pointer(&format[0])), 4, 5, 6, 7)
	if written := s.Run(&c); string(out[:written]) != "4 5 6 7" {
		t.Errorf("snprintf wrote %q", out[:written])
	}
	if err := s.Free(); err != nil {
		t.Error(err)
	}
}
