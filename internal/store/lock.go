package store

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A writer locks bytes far past the end of a file. So even where locks are mandatory it keeps nobody
// from reading, and the kernel drops the lock when the writer dies. A file system without locks
// behaves as if no file were locked.
const (
	growingByte  = 1 << 62         // of a file that is being written
	replacedByte = growingByte + 1 // of one that is to be replaced
)

func byteLock(offset int64) *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Whence: io.SeekStart, Start: offset, Len: 1}
}

// lock holds a byte until the file is closed. It returns false if somebody else does.
func lock(file *os.File, offset int64) bool {
	err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, byteLock(offset))
	return !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES)
}

func isLocked(file *os.File, offset int64) bool {
	held := byteLock(offset)
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, held) == nil && held.Type != unix.F_UNLCK
}

// IsGrowing reports whether a measurement is still writing to a file.
func IsGrowing(path string) bool {
	file, err := openPlain(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return isLocked(file, growingByte)
}
