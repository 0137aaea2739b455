package hot

import (
	"runtime"
	"runtime/debug"
	"testing"
)

var garbage []byte

func TestNoCollectionComesUnannounced(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	live := make([]byte, 32<<20)
	defer runtime.KeepAlive(live)
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	allocated := 0
	for ; !CollectionNear() && allocated < 2*len(live); allocated += len(garbage) {
		garbage = make([]byte, 64<<10)
	}
	debug.SetGCPercent(-1) // waits for a collection that has begun
	runtime.ReadMemStats(&after)
	if collections := after.NumGC - before.NumGC; collections > 0 || allocated < len(live)/4 {
		t.Errorf("a collection was called near after %d bytes and %d collections", allocated, collections)
	}
}
