package watch

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// JSONKind is the kind of file that holds the findings as JSON.
var JSONKind = store.JSON("the JSON of an earlier watch", "kind", "command", "payload", "hosts")

// File is the result file of one watched command.
type File struct {
	file   *store.File
	writer *record.Writer
}

// Folder is where the ranks of a job put their files unless told otherwise.
func Folder(rank *record.Rank) string { return strings.TrimSuffix("rawlat-watch-"+rank.Job, "-") }

// Create starts a part's file in the folder that the target names, before its command
// runs, so that a bad path costs no run and a rank that is killed leaves a trace.
func Create(folder store.Target, part *findings.Part) (*File, error) {
	if err := store.MakeFolder(folder.Path, folder.Flag); err != nil {
		return nil, err
	}
	name := "job"
	if part.Rank != nil {
		name = fmt.Sprint("rank-", part.Rank.Rank)
	}
	target := folder
	target.Path = filepath.Join(folder.Path, name+store.Extension)
	file, err := store.Create(target)
	if err != nil {
		return nil, err
	}
	writer, err := record.NewWriter(file, record.Header{
		Kind: record.KindWatch, Version: version.String(), Started: time.Now(),
		Command: part.Command, Hosts: []record.Host{part.Host},
	})
	if err == nil {
		err = writer.Write(record.Entry{Watch: &part.Watch})
	}
	if err != nil {
		file.Discard()
		return nil, err
	}
	return &File{file, writer}, nil
}

// Finish writes what was seen and ends the file.
func (f *File) Finish(seen *record.Watch) error {
	err := f.writer.Write(record.Entry{Watch: seen})
	if err == nil {
		err = f.writer.Write(record.Entry{Trailer: &record.Trailer{Ended: time.Now()}})
	}
	end := f.file.Keep
	if err != nil || process.NeverRan(seen.Status) {
		end = f.file.SetAside
	}
	_, unsaved := end()
	return errors.Join(err, unsaved)
}

// Discard removes the file of a command that never ran, if it has one.
func (f *File) Discard() {
	if f != nil {
		f.file.Discard()
	}
}
