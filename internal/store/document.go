package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// draftPrefix begins the name of a Document for the moment that it takes to write it.
	draftPrefix = ".rawlat-draft-"
	// readerWait is how long a named pipe may be without a reader.
	readerWait = 5 * time.Second
)

// Document is an output that can be made again, such as a page. It is written all at once, at the end.
// Its path may also be a pipe, a terminal or a descriptor such as /dev/stdout, to which it is appended.
type Document struct {
	Target
	stream *os.File
	real   string // of a file, as in place
}

// Prepare checks that a Document can be written, and leaves nothing behind.
func Prepare(t Target) (*Document, error) {
	p, err := t.locate()
	if err != nil {
		return nil, err
	}
	d := &Document{Target: t, real: p.real}
	if p.isAppendedTo() {
		d.stream, err = p.openStream()
		return d, err
	}
	if err := p.checkOld(); err != nil {
		return nil, err
	}
	if err := tryFolder(filepath.Dir(p.real)); err != nil {
		return nil, t.cannotWrite(err)
	}
	return d, nil
}

// IsStream reports whether a Document at this path would be appended to something, and not be a file of its own.
func IsStream(path string) bool {
	p, err := Target{Path: path}.locate()
	return err == nil && p.isAppendedTo()
}

func (p place) isAppendedTo() bool {
	if p.old == nil {
		return false
	}
	isDescriptor, _ := filepath.Match("/proc/*/fd", realPath(filepath.Dir(p.Path)))
	return isStream(p.old) || p.standardStream() != nil || isDescriptor && p.old.Mode().IsRegular()
}

func (p place) openStream() (*os.File, error) {
	// A copy of the descriptor shares its offset, so that what is printed later does not write over the document.
	if stream := p.standardStream(); stream != nil {
		fd, err := unix.FcntlInt(stream.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, p.cannotWrite(err)
		}
		return os.NewFile(uintptr(fd), p.Path), nil
	}
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		stream, err := os.OpenFile(p.Path, os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		switch {
		case err == nil:
			return stream, nil
		case !errors.Is(err, unix.ENXIO) || p.old.Mode()&os.ModeNamedPipe == 0:
			return nil, p.cannotWrite(err)
		case time.Since(began) > readerWait:
			return nil, fmt.Errorf("nothing reads from the pipe %s: start its reader first, or name a file with %s",
				p.Path, p.Flag)
		}
	}
}

func (p place) checkOld() error {
	if p.old == nil {
		return nil
	}
	old, err := p.openOld()
	if err != nil {
		return err
	}
	return old.Close()
}

// Write has content write the document, and then puts that in its place. Call it once.
func (d *Document) Write(content func(io.Writer) error) error {
	if d.stream != nil {
		if err := errors.Join(content(d.stream), d.stream.Close()); err != nil {
			return d.cannotWrite(err)
		}
		return nil
	}
	// The work may have taken days, in which the folder was removed or another file took the name.
	if err := os.MkdirAll(filepath.Dir(d.real), 0o777); err != nil {
		return d.cannotWrite(err)
	}
	p := place{Target: d.Target, real: d.real}
	p.old, _ = os.Lstat(p.real)
	if err := p.checkOld(); err != nil {
		return err
	}
	draft, err := p.create(filepath.Join(filepath.Dir(p.real), draftPrefix+rand.Text()))
	if err != nil {
		return d.cannotWrite(err)
	}
	if err = errors.Join(content(draft), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), p.real)
	}
	if err != nil {
		_ = os.Remove(draft.Name())
		return d.cannotWrite(err)
	}
	return nil
}

// WriteBytes is Write for content that is at hand.
func (d *Document) WriteBytes(content []byte) error {
	return d.Write(func(out io.Writer) error {
		_, err := out.Write(content)
		return err
	})
}

// CreateSecret makes a file that only its owner can read, in a folder likewise, unless there is one. The file
// appears whole, so processes that start together in one shared home all end up with the first one's content.
func CreateSecret(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), draftPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}
