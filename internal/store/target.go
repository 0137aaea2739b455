// Package store writes and opens the files that a user names. One rule covers every command and flag:
//
//   - A path is tried before the work starts, so that a slip costs no measurement.
//   - A file is replaced only by one of its own Kind, and never while another rawlat writes it.
//   - Measured data (a File) replaces its like only with --force. What can be made again (a Document) needs none.
//   - Nothing is written over. The new file grows beside the old one, and takes its name when it is finished.
//
// docs/reference/reports.md states the rule for users.
package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Kind is a kind of file that rawlat writes.
type Kind struct {
	Name string // with its article, for messages
	// Matches reports whether the content of a file is of this kind.
	Matches func(io.Reader) bool
	// Extension, if set, makes a file one of this kind by its name, even if its content is damaged.
	Extension string
}

// Target says where an output goes, and on what terms.
type Target struct {
	Path string
	Flag string // that gave the path, for messages
	Kind Kind
	// Force lets a File replace an earlier one.
	Force bool
	// Private leaves the file to its owner alone, who after sudo is whoever ran sudo.
	Private bool
}

// ErrTaken is in the errors for a name that holds an earlier measurement, or one that is under way.
var ErrTaken = errors.New("exists")

// place is a Target whose path has been looked up.
type place struct {
	Target
	// real is absolute and has no links. So a link to a file stays a link when that file is replaced.
	real string
	old  fs.FileInfo // of what is there, or nil
}

func (t Target) locate() (place, error) {
	p := place{Target: t}
	if t.Kind.Extension != Extension && strings.EqualFold(filepath.Ext(t.Path), Extension) {
		return p, fmt.Errorf("%s is named like a result file: choose another name with %s", t.Path, t.Flag)
	}
	if strings.HasSuffix(t.Path, "/") {
		return p, fmt.Errorf("%s is not a plain file: give %s the name of one", t.Path, t.Flag)
	}
	// The kernel follows the links first, so that fs.protected_symlinks has its say.
	old, err := os.Stat(t.Path)
	if err == nil {
		p.old = old
	} else if !errors.Is(err, fs.ErrNotExist) {
		return p, t.cannotWrite(err)
	} else if _, err := os.Lstat(t.Path); err == nil {
		return p, fmt.Errorf("%s is a link to nothing: remove it, or choose another name with %s", t.Path, t.Flag)
	}
	p.real = realPath(t.Path)
	return p, nil
}

// realPath resolves as much of a path as exists.
func realPath(path string) string {
	if !filepath.IsAbs(path) {
		// filepath.Abs would take "link/.." to be the working directory.
		if here, err := os.Getwd(); err == nil {
			path = here + "/" + path
		}
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	folder, name := filepath.Split(strings.TrimRight(path, "/"))
	if folder == "" {
		return path
	}
	return filepath.Join(realPath(folder), name)
}

// SamePlace reports whether two paths lead to one file or folder, which need not exist yet.
func SamePlace(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA == nil && errB == nil {
		return os.SameFile(infoA, infoB) && !isStream(infoA)
	}
	return realPath(a) == realPath(b)
}

func isStream(info fs.FileInfo) bool {
	return info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice|fs.ModeSocket) != 0
}

// standardStream returns stdout or stderr if that is what the path leads to, and otherwise nil.
func (p place) standardStream() *os.File {
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		if info, err := stream.Stat(); err == nil && p.old != nil && os.SameFile(info, p.old) {
			return stream
		}
	}
	return nil
}

// openOld opens the file that is at the place, if the rule lets it be replaced.
func (p place) openOld() (*os.File, error) {
	if !p.old.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file: choose another name with %s", p.Path, p.Flag)
	}
	// A rename would also replace a file that its owner has made read-only.
	old, err := os.OpenFile(p.real, os.O_RDWR, 0)
	if err != nil {
		return nil, p.cannotWrite(err)
	}
	byName := p.Kind.Extension != "" && filepath.Ext(p.real) == p.Kind.Extension
	switch {
	case isLocked(old, growingByte):
		err = p.busy()
	case p.old.Size() > 0 && !byName && !p.Kind.Matches(old):
		err = fmt.Errorf("%s exists and is not %s, so it stays: remove it, or choose another name with %s",
			p.Path, p.Kind.Name, p.Flag)
	default:
		return old, nil
	}
	old.Close()
	return nil, err
}

// create makes a new file that is to end up at the place. It is never open to more users than it will be there.
func (p place) create(path string) (*os.File, error) {
	mode := fs.FileMode(0o666)
	if p.Private || p.old != nil {
		mode = 0o600
	}
	// With O_APPEND, a file system that writes whole cached pages back, such as 9p, repeats what they held.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, err
	}
	// A file system without owners refuses what follows, which is no reason not to write.
	if p.Private {
		if user, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil && os.Geteuid() == 0 {
			_ = file.Chown(user, -1)
		}
	} else if p.old != nil {
		owner, mode := p.old.Sys().(*syscall.Stat_t), p.old.Mode().Perm()
		if file.Chown(-1, int(owner.Gid)) != nil {
			mode &^= 0o070 // those rights were another group's
		}
		_ = file.Chmod(mode)
		_ = file.Chown(int(owner.Uid), -1)
	}
	return file, nil
}

func (t Target) busy() error {
	return fmt.Errorf("%s %w, and another rawlat is writing it: wait for that, or choose another name with %s",
		t.Path, ErrTaken, t.Flag)
}

// cannotWrite names the user's path, and not that of a draft.
func (t Target) cannotWrite(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	if slices.Contains([]error{syscall.ENOSPC, syscall.EDQUOT}, err) {
		return fmt.Errorf("cannot write %s (%w): free some space, or choose another place with %s", t.Path, err, t.Flag)
	}
	return fmt.Errorf("cannot write %s (%w): choose another place with %s", t.Path, err, t.Flag)
}

// MakeFolder makes the folder that a flag names, unless it is there, and checks that files can be made in it.
func MakeFolder(path, flag string) error {
	err := os.MkdirAll(path, 0o777)
	if err == nil {
		err = tryFolder(path)
	}
	if err != nil {
		return Target{Path: path, Flag: flag}.cannotWrite(err)
	}
	return nil
}

func tryFolder(folder string) error {
	file, err := os.CreateTemp(folder, draftPrefix)
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}

// OfRank returns the name that one rank of a job gives to a file that all were told to write: out.rank3.json.
func OfRank(path string, rank int) string {
	extension := filepath.Ext(path)
	return fmt.Sprintf("%s.rank%d%s", strings.TrimSuffix(path, extension), rank, extension)
}
