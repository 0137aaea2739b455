package record

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// MaxRoundExchanges is the most exchanges that one round holds, over all its series.
const MaxRoundExchanges = 1 << 16

const (
	maxLine   = 32 << 20
	maxWindow = 32 << 20
)

// Reader streams the entries of a result file.
type Reader struct {
	Header Header
	// Trailer is set once Next has returned io.EOF, unless the file was cut short.
	Trailer *Trailer

	lines *bufio.Scanner
	line  int
}

// NewReader reads the header of a result file.
func NewReader(in io.Reader) (*Reader, error) {
	// With one goroutine the decoder needs no Close.
	decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	r := &Reader{lines: bufio.NewScanner(decoder)}
	r.lines.Buffer(nil, maxLine)
	r.lines.Split(wholeLines)
	entry, err := r.read()
	if err != nil || entry.Header == nil || entry.Header.Format < 1 {
		return nil, errors.New("not a rawlat result file: it has no header")
	}
	if entry.Header.Format > FormatVersion {
		return nil, fmt.Errorf("the file has format version %d and this rawlat reads up to %d: use a newer rawlat",
			entry.Header.Format, FormatVersion)
	}
	r.Header = *entry.Header
	return r, nil
}

// Next returns the next entry between header and trailer, or io.EOF after the
// last whole one.
func (r *Reader) Next() (Entry, error) {
	if r.Trailer != nil {
		return Entry{}, io.EOF
	}
	entry, err := r.read()
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return Entry{}, io.EOF
	case err == nil && entry.Trailer != nil:
		r.Trailer = entry.Trailer
		return Entry{}, io.EOF
	case err == nil && entry.Round != nil:
		err = entry.Round.check()
	}
	if err != nil {
		return Entry{}, fmt.Errorf("the file is corrupt at line %d: %w", r.line, err)
	}
	return entry, nil
}

// Partial reports, once Next has returned io.EOF, whether the file holds less than its plan.
func (r *Reader) Partial() bool {
	return r.Trailer == nil || r.Trailer.Stopped != ""
}

func (r *Reader) read() (entry Entry, err error) {
	r.line++
	if !r.lines.Scan() {
		if err := r.lines.Err(); err != nil {
			return entry, err
		}
		return entry, io.EOF
	}
	err = json.Unmarshal(r.lines.Bytes(), &entry)
	return entry, err
}

// wholeLines drops a last line that lacks its newline: the writer was cut off in it.
func wholeLines(data []byte, _ bool) (int, []byte, error) {
	if end := bytes.IndexByte(data, '\n'); end >= 0 {
		return end + 1, data[:end], nil
	}
	return 0, nil, nil
}

func (r *Round) check() error {
	total := 0
	for _, batch := range r.Batches {
		if batch.Sent != batch.Columns.rows() {
			return fmt.Errorf("a batch of %d exchanges has columns of %d", batch.Sent, batch.Columns.rows())
		}
		if total += batch.Sent; total > MaxRoundExchanges {
			return fmt.Errorf("a round has more than %d exchanges", MaxRoundExchanges)
		}
	}
	return nil
}
