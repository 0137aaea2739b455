package record

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Reader streams the entries of a result file, in memory that does not grow
// with its length. The file may come from anybody.
type Reader struct {
	Header Header
	// Trailer is set once Next has returned io.EOF, unless the file was cut short.
	Trailer *Trailer
	// Damaged is set then if the file ends in bytes that do not unpack, as after a power cut. The entries before them are whole.
	Damaged bool

	in     meter
	lines  *bufio.Scanner
	number int   // of the current line
	credit int   // the weight that the next lines may have beyond what their own bytes earn
	ended  error // what Next returns from now on
}

// meter counts the bytes of the file, and tells its errors from those of the content.
type meter struct {
	io.Reader
	unspent int
	err     error
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if m.unspent += n; err != nil && err != io.EOF {
		m.err = err
	}
	return n, err
}

// NewReader reads the header of a result file.
func NewReader(in io.Reader) (*Reader, error) {
	r := &Reader{in: meter{Reader: in}, credit: allowance}
	// With one goroutine the decoder needs no Close.
	decoder, err := zstd.NewReader(&r.in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	r.lines = bufio.NewScanner(decoder)
	r.lines.Buffer(nil, maxLine)
	r.lines.Split(wholeLines())
	line, err := r.readLine()
	switch {
	case r.in.err != nil:
		return nil, r.in.err
	case errors.Is(err, io.EOF):
		return nil, errors.New("not a rawlat result file, or one cut short before the end of its header")
	case errors.Is(err, zstd.ErrMagicMismatch):
		return nil, errors.New("not a rawlat result file: those are compressed with zstd, and this is not")
	case err != nil:
		return nil, r.corrupt(err)
	}
	// The version comes first, since a newer header need not fit Header.
	var first struct {
		Header struct {
			Format int
			Kind   Kind
		}
	}
	if err := json.Unmarshal(line.rest, &first); err != nil && bytes.HasPrefix(line.rest, []byte(`{"header"`)) {
		return nil, r.corrupt(err)
	} else if err != nil || first.Header.Format < 1 {
		return nil, errors.New("not a rawlat result file: it has no header")
	}
	if known := formatOf(first.Header.Kind); first.Header.Format > known {
		return nil, fmt.Errorf("the file has format version %d and this rawlat reads up to %d: use a newer rawlat",
			first.Header.Format, known)
	}
	if err := json.Unmarshal(line.rest, &struct{ Header *Header }{&r.Header}); err != nil {
		return nil, r.corrupt(err)
	}
	if err := r.Header.linkPaths(); err != nil {
		return nil, r.corrupt(err)
	}
	return r, nil
}

// Next returns the next entry between header and trailer, or io.EOF after the
// last whole one.
func (r *Reader) Next() (Entry, error) {
	if r.ended != nil {
		return Entry{}, r.ended
	}
	entry, err := r.readEntry()
	if err == nil && entry.Trailer != nil {
		r.Trailer = entry.Trailer
		if _, err = r.readLine(); err == nil {
			err = errors.New("it follows the trailer; result files cannot be joined, so name each")
		}
	}
	switch {
	case err == nil:
		return entry, nil
	case r.in.err != nil:
		r.ended = r.in.err
	case errors.Is(err, io.EOF):
		r.ended = io.EOF
	case errors.As(err, new(frameError)) && !r.frameFollows():
		r.Damaged, r.ended = true, cmp.Or(r.in.err, io.EOF)
	default:
		r.ended = r.corrupt(err)
	}
	return Entry{}, r.ended
}

// frameError is the error of a frame that does not unpack.
type frameError struct{ error }

func (e frameError) Unwrap() error { return e.error }

// frameFollows reads the rest of the file, and reports whether another frame starts in it. Damage
// there is no tail, and to leave out all that follows would pass a part off as all that was written.
func (r *Reader) frameFollows() bool {
	const magic = 0x28B52FFD // in the order of the file (RFC 8878, 3.1.1)
	var latest uint32
	for rest := bufio.NewReader(&r.in); latest != magic; {
		next, err := rest.ReadByte()
		if err != nil {
			return false
		}
		latest = latest<<8 | uint32(next)
	}
	return true
}

// Partial reports, once Next has returned io.EOF, whether the file holds less than its plan.
func (r *Reader) Partial() bool {
	return r.Trailer == nil || r.Trailer.Stopped != ""
}

// corrupt bounds the cause, which may quote the file.
func (r *Reader) corrupt(cause error) error {
	return fmt.Errorf("the file is corrupt at line %d: %.200s", r.number, cause.Error())
}

func (r *Reader) readEntry() (entry Entry, err error) {
	line, err := r.readLine()
	if err == nil {
		entry, err = line.entry()
	}
	if err == nil {
		err = entry.check()
	}
	return entry, err
}

// readLine returns the next line that is not blank, or io.EOF where the file ends or was cut.
func (r *Reader) readLine() (line, error) {
	for {
		if next, err := r.anyLine(); err != nil || len(bytes.TrimSpace(next.rest)) > 0 {
			return next, err
		}
	}
}

// anyLine holds every line to the limits, so that blank ones cannot go on for ever.
func (r *Reader) anyLine() (line, error) {
	r.number++
	if !r.lines.Scan() {
		switch err := r.lines.Err(); {
		case err == nil, errors.Is(err, io.ErrUnexpectedEOF):
			return line{}, io.EOF
		case errors.Is(err, bufio.ErrTooLong):
			return line{}, errLongLine
		case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
			err = fmt.Errorf("its zstd window is over the limit of %d MiB; compress it again without --long or --ultra", maxWindow>>20)
			return line{}, frameError{err}
		default:
			return line{}, frameError{err}
		}
	}
	next, err := scanLine(r.lines.Bytes())
	if err != nil {
		return line{}, err
	}
	r.credit, r.in.unspent = min(allowance, r.credit+maxInflation*r.in.unspent-next.weight), 0
	if r.credit < 0 {
		return line{}, errInflates
	}
	return next, nil
}

var errLongLine = fmt.Errorf("it is over the limit of %d MiB a line", maxLine>>20)

// wholeLines drops a last line in which the writer was cut off.
func wholeLines() bufio.SplitFunc {
	searched := 0 // a long line comes in many pieces
	return func(data []byte, atEnd bool) (int, []byte, error) {
		end := bytes.IndexByte(data[searched:], '\n')
		if end < 0 && atEnd && json.Valid(data) {
			searched = 0
			return len(data), data, nil
		} else if end < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		end, searched = searched+end, 0
		return end + 1, data[:end], nil
	}
}
