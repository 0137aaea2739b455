package watch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// File is the result file of one watched command.
type File struct {
	file   *os.File
	writer *record.Writer
	old    string // where the file that this one replaces waits until the command has run
}

// Folder is where the ranks of a job put their files unless told otherwise.
func Folder(rank *record.Rank) string { return strings.TrimSuffix("rawlat-watch-"+rank.Job, "-") }

// CreateJSON opens the file for a JSON document. Where several ranks would write out.json, each gets an out.rank3.json.
func CreateJSON(path string, rank *record.Rank) (*os.File, error) {
	if slices.Contains([]string{"/dev", "/dev/fd"}, filepath.Dir(path)) { // such as /dev/stdout, which the command writes first
		return os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	}
	if extension := filepath.Ext(path); rank != nil && rank.Size > 1 {
		path = fmt.Sprintf("%s.rank%d%s", strings.TrimSuffix(path, extension), rank.Rank, extension)
	}
	return os.Create(path)
}

// Create starts a part's file in a folder before its command runs, so that a
// bad path costs no run and a rank that is killed leaves a trace.
func Create(folder string, part *findings.Part, force bool) (*File, error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	name := "job.rawlat"
	if part.Rank != nil {
		name = fmt.Sprintf("rank-%d.rawlat", part.Rank.Rank)
	}
	path := filepath.Join(folder, name)
	old := path + ".old"
	if !force || os.Rename(path, old) != nil {
		old = ""
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) && !force {
		return nil, fmt.Errorf("%s exists: choose another folder with -o, or pass --force", path)
	} else if err != nil {
		return nil, err
	}
	f := &File{file: file, old: old}
	f.writer, err = record.NewWriter(file, record.Header{
		Kind: record.KindWatch, Version: version.String(), Started: time.Now(),
		Command: part.Command, Hosts: []record.Host{part.Host},
	})
	if err == nil {
		err = f.writer.Write(record.Entry{Watch: &part.Watch})
	}
	if err != nil {
		f.Discard()
		return nil, err
	}
	return f, nil
}

// Finish writes what was seen and closes the file.
func (f *File) Finish(seen *record.Watch) error {
	err := f.writer.Write(record.Entry{Watch: seen})
	if err == nil {
		err = f.writer.Write(record.Entry{Trailer: &record.Trailer{Ended: time.Now()}})
	}
	if err = cmp.Or(err, f.file.Close()); err == nil && f.old != "" {
		_ = os.Remove(f.old)
	}
	return err
}

// Discard removes the file of a command that never ran, if it has one, and puts back the one before.
func (f *File) Discard() {
	if f != nil {
		f.file.Close()
		_ = os.Remove(f.file.Name())
		if f.old != "" {
			_ = os.Rename(f.old, f.file.Name())
		}
	}
}
