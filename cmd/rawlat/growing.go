package main

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A writer locks one byte far past the end of its file. So even where locks are
// mandatory it keeps nobody from reading, and the kernel drops the lock when the writer dies.
func writersLock() *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Whence: io.SeekStart, Start: 1 << 62, Len: 1}
}

// markGrowing tells readers that the file is being written, until it is closed. Not every file system can.
func markGrowing(file *os.File) { _ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, writersLock()) }

// isGrowing reports whether a measurement is still writing to a file.
func isGrowing(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	lock := writersLock()
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type != unix.F_UNLCK
}
