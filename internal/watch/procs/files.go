package procs

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Polls share the CPUs with the job, so these make fewer system calls than package os would.

const maxFile = 4 << 20

// read returns a file's content, good until the next read, or nothing if it is unreadable.
func (t *Tree) read(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	t.buffer = t.buffer[:0]
	for len(t.buffer) < maxFile {
		t.buffer = slices.Grow(t.buffer, 4096)
		n, _ := unix.Read(fd, t.buffer[len(t.buffer):cap(t.buffer)])
		if n <= 0 {
			break
		}
		t.buffer = t.buffer[:len(t.buffer)+n]
	}
	return t.buffer
}

// names lists an open directory.
func names(fd int) (list []string) {
	var buffer [4096]byte
	for {
		n, _ := unix.Getdents(fd, buffer[:])
		if n <= 0 {
			return list
		}
		_, _, list = unix.ParseDirent(buffer[:n], -1, list)
	}
}

// numbers lists the numbered entries of a directory.
func numbers(dir string) []int {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	return integers(names(fd))
}

func integers(words []string) (list []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			list = append(list, n)
		}
	}
	return list
}

// targets returns what each of a process's descriptors refers to, or nil if that may not be read.
func (t *Tree) targets(dir string) map[string]string {
	fd, err := unix.Open(dir+"/fd", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	targets := map[string]string{}
	var target [64]byte
	for _, name := range names(fd) {
		switch n, err := unix.Readlinkat(fd, name, target[:]); err {
		case nil:
			targets[name] = string(target[:n])
		case unix.EACCES:
			return nil
		}
	}
	return targets
}

// Indexes into the fields that follow the name in /proc/PID/stat; see proc_pid_stat(5).
const (
	statParent = 1
	statSize   = 20
)

func (t *Tree) stat(dir string) []string {
	content := t.read(dir + "/stat")
	fields := strings.Fields(string(content[bytes.LastIndexByte(content, ')')+1:]))
	if len(fields) <= statSize {
		return nil
	}
	return fields
}
