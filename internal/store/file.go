package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// File is measured data, which is written as it comes. It has its name from the start, so that others can
// read it and a crash loses little. Where it is to replace an older file, it grows as NAME.new until Keep.
//
// End it with Keep, SetAside or Discard.
type File struct {
	place
	file     *os.File
	suffix   string   // what the file's name has after that of the place, such as ".new"
	replaced *os.File // the older file, which is held locked
	size     int64
	failure  error // of the first write that failed
	ended    bool
}

// Saved says where a File has ended up.
type Saved struct {
	// Name is what to tell the user. It is empty if the file has been removed and could not be saved again.
	Name string
	// Source is a path from which this process can read the data, even then.
	Source string
}

// Create starts a File.
func Create(t Target) (*File, error) {
	p, err := t.locate()
	if err != nil {
		return nil, err
	}
	f := &File{place: p}
	if p.old != nil {
		err = f.claimOld()
	} else {
		err = f.start("")
	}
	if errors.Is(err, fs.ErrExist) {
		return nil, t.busy() // it was not there a moment ago
	} else if err != nil {
		return nil, err
	}
	return f, nil
}

// CreateNumbered starts a File under the first free one of name(1), name(2) and so on. It replaces nothing.
func CreateNumbered(t Target, name func(n int) string) (*File, error) {
	t.Force = false
	for n := 1; ; n++ {
		t.Path = name(n)
		if _, err := os.Lstat(t.Path); err == nil {
			continue
		}
		if file, err := Create(t); !errors.Is(err, ErrTaken) {
			return file, err
		}
	}
}

// Dated returns the names for an output that the user has not named: run-20261227-125928.rawlat, and then
// run-20261227-125928-2.rawlat.
func Dated(prefix, extension string) func(n int) string {
	stem := prefix + time.Now().Format("-20060102-150405")
	return func(n int) string {
		if n == 1 {
			return stem + extension
		}
		return fmt.Sprintf("%s-%d%s", stem, n, extension)
	}
}

// MakeNumberedFolder makes the first of the folders name(1), name(2) and so on that is not there yet.
func MakeNumberedFolder(flag string, name func(n int) string) (string, error) {
	for n := 1; ; n++ {
		if err := os.Mkdir(name(n), 0o777); err == nil {
			return name(n), nil
		} else if !errors.Is(err, fs.ErrExist) {
			return "", Target{Path: name(n), Flag: flag}.cannotWrite(err)
		}
	}
}

func (f *File) claimOld() error {
	if f.standardStream() != nil && f.old.Mode().IsRegular() {
		return fmt.Errorf("%s is where rawlat prints: choose another name with %s", f.Path, f.Flag)
	}
	old, err := f.openOld()
	if err != nil {
		return err
	}
	switch {
	case !lock(old, replacedByte) || isLocked(old, growingByte) || !isAt(old, f.real):
		err = f.busy()
	case !f.Force:
		err = fmt.Errorf("%s %w: choose another name with %s, or replace it with --force", f.Path, ErrTaken, f.Flag)
	default:
		err = f.startBeside()
	}
	if err != nil {
		old.Close()
		return err
	}
	f.replaced = old
	return nil
}

func (f *File) start(suffix string) error {
	file, err := f.create(f.real + suffix)
	if err != nil {
		return f.cannotWrite(err)
	}
	// Another rawlat may have found the empty file and claimed it.
	// Each takes its own lock before it tests the other's, so at least one of them gives way.
	if !lock(file, growingByte) || isLocked(file, replacedByte) {
		file.Close()
		return f.busy()
	}
	f.file, f.suffix = file, suffix
	return nil
}

// startBeside starts NAME.new or, where an earlier run has left that, NAME.new2 and so on.
func (f *File) startBeside() error {
	err := f.start(newSuffix)
	for n := 2; errors.Is(err, fs.ErrExist); n++ {
		err = f.start(newSuffix + strconv.Itoa(n))
	}
	return err
}

const newSuffix = ".new"

// Write appends. After one failure it takes no more, since whatever followed half
// an entry would make the file corrupt rather than partial.
func (f *File) Write(data []byte) (n int, err error) {
	if f.failure == nil && f.isWrittenOver() {
		f.failure = f.writtenOver()
	}
	if f.failure == nil {
		n, err = f.file.Write(data)
		f.size += int64(n)
	}
	if err != nil {
		f.failure = f.cannotWrite(err)
	}
	return n, f.failure
}

var errWrittenOver = errors.New("another program has written over")

func (f *File) isWrittenOver() bool {
	info, err := f.file.Stat()
	return err == nil && info.Size() != f.size
}

func (f *File) writtenOver() error {
	return fmt.Errorf("%w %s, so what was measured is lost", errWrittenOver, f.name())
}

// Discard removes a file that holds nothing of worth, and leaves the older one. It does nothing
// to a nil File or to one that has been ended, so it can be deferred.
func (f *File) Discard() {
	if f == nil || f.ended {
		return
	}
	if isAt(f.file, f.real+f.suffix) {
		_ = os.Remove(f.real + f.suffix)
	}
	f.release()
	f.file.Close()
}

func (f *File) release() {
	f.ended = true
	if f.replaced != nil {
		f.replaced.Close()
	}
}

// Keep ends the file, and lets it replace the older one unless a write has failed.
// Its error does not repeat that of the write. Saved is valid even with an error.
func (f *File) Keep() (Saved, error) { return f.end(f.replace) }

// SetAside ends a file that is worth less than an older one would be, and so replaces none.
func (f *File) SetAside() (Saved, error) { return f.end(func() error { return nil }) }

func (f *File) end(settle func() error) (Saved, error) {
	defer f.release()
	if f.isWrittenOver() {
		f.file.Close()
		return Saved{}, f.writtenOver()
	}
	if !isAt(f.file, f.real+f.suffix) {
		if err := f.saveAgain(); err != nil {
			// The descriptor stays open for as long as this process lives.
			fd, _ := unix.FcntlInt(f.file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			f.file.Close()
			return Saved{Source: "/proc/self/fd/" + strconv.Itoa(fd)},
				fmt.Errorf("%s was removed meanwhile, and is not saved: %w", f.Path, err)
		}
	}
	err := settle()
	if f.suffix != "" {
		err = errors.Join(err, fmt.Errorf("the old file stays in %s, and what was measured is in %s", f.Path, f.name()))
	}
	saved := Saved{Name: f.name(), Source: f.name()}
	if closed := f.file.Close(); closed != nil && f.failure == nil { // NFS reports a full disk only now
		err = errors.Join(f.cannotWrite(closed), err)
	}
	return saved, err
}

// name is the path of the file as it is now, in the user's spelling if that leads to it.
func (f *File) name() string {
	if isAt(f.file, f.Path+f.suffix) {
		return f.Path + f.suffix
	}
	return f.real + f.suffix
}

// replace gives the file the name of the older one.
func (f *File) replace() (err error) {
	if f.suffix == "" || f.failure != nil || !f.mayReplace() {
		return nil
	}
	if err = f.file.Sync(); err == nil {
		err = os.Rename(f.real+f.suffix, f.real)
	}
	if err != nil {
		return f.cannotWrite(err)
	}
	f.suffix = ""
	return nil
}

// mayReplace reports whether the name is free, or still has what it had when it was claimed.
// Where a file system has no locks, a file that has grown since is the only sign of another writer.
func (f *File) mayReplace() bool {
	now, err := os.Lstat(f.real)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return isAt(f.replaced, f.real) && now.Size() == f.old.Size()
}

// saveAgain copies a file that has lost its name, but is still open, back to its place.
func (f *File) saveAgain() error {
	lost := f.file
	if err := os.MkdirAll(filepath.Dir(f.real), 0o777); err != nil {
		return f.cannotWrite(err)
	}
	err := f.start("")
	if errors.Is(err, fs.ErrExist) {
		err = f.startBeside()
	}
	if err != nil {
		return err
	}
	if _, err := io.Copy(f.file, io.NewSectionReader(lost, 0, f.size)); err != nil {
		f.file.Close()
		_ = os.Remove(f.real + f.suffix)
		f.file = lost
		return f.cannotWrite(err)
	}
	lost.Close()
	return nil
}

// isAt reports whether a path leads to an open file. A nil file is nowhere.
func isAt(file *os.File, path string) bool {
	open, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(open, named)
}
