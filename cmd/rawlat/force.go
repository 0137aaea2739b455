package main

import (
	"fmt"
	"os"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat/record"
)

// replacement writes a result, but holds it back in memory while there is an old one that is worth more.
type replacement struct {
	file     *resultFile
	holding  bool
	held     []byte
	answered int
}

func newReplacement(file *resultFile) *replacement {
	info, err := file.Stat()
	return &replacement{file: file, holding: err == nil && info.Size() > 0}
}

func (r *replacement) Write(data []byte) (int, error) {
	if !r.holding {
		return r.file.Write(data)
	}
	r.held = append(r.held, data...)
	return len(data), nil
}

// weigh gives up the old result once the entries so far have enough replies for a median, or
// are a whole run. An entry that an interruption has cut short does not count.
func (r *replacement) weigh(entry record.Entry, interrupted bool) error {
	const mostHeld = 16 << 20
	if !r.holding {
		return nil
	}
	if !interrupted {
		r.answered += answeredIn(entry)
	}
	if whole := entry.Trailer != nil && entry.Trailer.Stopped == ""; !whole && r.answered < analysis.P50.Needs() && len(r.held) < mostHeld {
		return nil
	}
	_, err := r.file.Write(r.held)
	r.holding, r.held = false, nil
	return err
}

func answeredIn(entry record.Entry) (answered int) {
	for i := 0; entry.Step != nil && i < len(entry.Step.Pairs); i++ {
		answered += entry.Step.Pairs[i].Sent - entry.Step.Pairs[i].Lost
	}
	for i := 0; entry.Round != nil && i < len(entry.Round.Batches); i++ {
		for _, received := range entry.Round.Batches[i].Columns.At(record.Prober, record.Reply, record.UserRecv) {
			if received != record.Missing {
				answered++
			}
		}
	}
	return answered
}

// setAside saves what is still held beside the old result, and returns the error that tells of both.
func (r *replacement) setAside() error {
	aside := r.file.Name() + ".new"
	file, err := os.OpenFile(aside, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	for n := 2; os.IsExist(err); n++ {
		aside = fmt.Sprintf("%s.new%d", r.file.Name(), n)
		file, err = os.OpenFile(aside, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	}
	if err == nil {
		defer file.Close()
		_, err = file.Write(r.held)
	}
	if err != nil {
		return fmt.Errorf("the old result stays in %s, and the little that was measured is lost: %w", r.file.Name(), err)
	}
	return fmt.Errorf("the old result stays in %s, and the little that was measured is in %s", r.file.Name(), aside)
}
