//go:build !static

package ibv

import (
	"io"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rawlat/rawlat/internal/test/testenv"
)

// The runtime signals a thread to preempt it and to profile it. Here nearly
// every signal finds the thread in C, on a stack that the runtime does not know.
func TestPreparedCallsSurviveSignalsAndCollections(t *testing.T) {
	libc, err := dlopen("libc.so.6")
	if err != nil {
		testenv.Skip(t, "needs glibc")
	}
	strtol, err := dlsym(libc, "strtol")
	if err != nil {
		t.Fatal(err)
	}
	if pprof.StartCPUProfile(io.Discard) == nil {
		defer pprof.StopCPUProfile()
	}
	var callers sync.WaitGroup
	for base := 7; base <= 10; base++ {
		callers.Go(func() {
			s, err := newStack()
			if err != nil {
				t.Error(err)
				return
			}
			const number = 123456
			text := []byte(strings.Repeat("0", 20_000) + strconv.FormatInt(number, base) + "\x00")
			var pins runtime.Pinner // keeps text off the goroutine's stack, which moves
			pins.Pin(&text[0])
			defer pins.Unpin()
			c := &prepared{function: strtol, first: addressOf(&text[0]), third: uintptr(base)}
			for i := range 2000 {
				if got := s.run(c); got != number {
					t.Errorf("call %d in base %d returned %d", i, base, got)
					break
				}
				if i%200 == 0 {
					runtime.GC()
				}
			}
			if err := s.free(); err != nil {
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
				if _, err := Load(name); err == nil || !strings.Contains(err.Error(), name) {
					t.Errorf("loading %s: %v", name, err)
					return
				}
			}
		})
	}
	loaders.Wait()
}
