package record

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Entry is one line of a result file. Exactly one field is set.
type Entry struct {
	Header  *Header  `json:"header,omitempty"`
	Round   *Round   `json:"round,omitempty"`
	Watch   *Watch   `json:"watch,omitempty"`
	Step    *Step    `json:"step,omitempty"`
	Trailer *Trailer `json:"trailer,omitempty"`
}

// Writer appends entries to a result file, each as one zstd frame in one
// write, so that a crash costs at most the entry being written.
type Writer struct {
	out     io.Writer
	encoder *zstd.Encoder
	frame   []byte
}

// NewWriter starts a result file with the given header.
func NewWriter(out io.Writer, header Header) (*Writer, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
	if err != nil {
		return nil, err
	}
	header.Format = FormatVersion
	w := &Writer{out: out, encoder: encoder}
	return w, w.Write(Entry{Header: &header})
}

// Write appends one entry. A whole file ends with a Trailer.
func (w *Writer) Write(entry Entry) error {
	line, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	if len(line) >= maxLine {
		return fmt.Errorf("an entry of %d bytes is over the limit of %d MiB", len(line), maxLine>>20)
	}
	w.frame = w.encoder.EncodeAll(append(line, '\n'), w.frame[:0])
	_, err = w.out.Write(w.frame)
	return err
}
