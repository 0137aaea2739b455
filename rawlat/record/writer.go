package record

import (
	"encoding/binary"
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
	Events  *Events  `json:"events,omitempty"`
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
	header.Format = formatOf(header.Kind)
	w := &Writer{out: out, encoder: encoder}
	return w, w.write(Entry{Header: &header})
}

// Write appends one entry. A whole file ends with a Trailer. An entry that a
// Reader would refuse is refused here, and nothing of it is written.
func (w *Writer) Write(entry Entry) error {
	if err := entry.check(); err != nil {
		return fmt.Errorf("cannot store an entry: %w", err)
	}
	return w.write(entry)
}

func (w *Writer) write(entry Entry) error {
	line, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	scanned, err := scanLine(line)
	if len(line) >= maxLine {
		err = errLongLine
	}
	if err != nil {
		return fmt.Errorf("cannot store an entry: %w", err)
	}
	w.frame = w.encoder.EncodeAll(append(line, '\n'), w.frame[:0])
	// Stamps from a coarse clock may pack better than a Reader allows.
	if short := scanned.weight/maxInflation + 1 - len(w.frame); short > 0 {
		w.frame = append(padding(short), w.frame...)
	}
	_, err = w.out.Write(w.frame)
	return err
}

// padding returns a frame that every zstd decoder skips (RFC 8878, 3.1.2).
func padding(size int) []byte {
	const skippable = 0x184D2A50
	frame := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, skippable), uint32(size))
	return append(frame, make([]byte, size)...)
}
