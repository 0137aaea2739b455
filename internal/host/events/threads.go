package events

import "errors"

// MaxThreads is how many threads a Recorder follows at once, each as a pair of its own.
const MaxThreads = 64

// Adopt makes another program's thread that of a pair, in the place of the one before it.
// The id is the kernel's own, which in a PID namespace only eBPF can learn.
func (r *Recorder) Adopt(id uint32, pair int) error {
	threads, ids := r.object.Maps["threads"], r.object.Maps["thread_ids"]
	var before uint32
	if ids.Lookup(uint32(pair), &before) == nil && before != 0 {
		_ = threads.Delete(before)
	}
	return errors.Join(threads.Put(id, explainThread{Pair: uint32(pair)}), ids.Put(uint32(pair), id))
}
