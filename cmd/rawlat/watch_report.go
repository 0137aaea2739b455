package main

import (
	"errors"
	"io/fs"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// mergeRanks returns the findings on a job if the files are those of its ranks, and otherwise nil.
// A damaged file among them costs only its own rank.
func mergeRanks(files []string) (*findings.Job, error) {
	errNoRank := errors.New("not a rank's file")
	var parts []findings.Part
	var unreadable []error
	for _, path := range files {
		part, err := readResult(path, func(file *record.Reader) (findings.Part, error) {
			if file.Header.Kind != record.KindWatch {
				return findings.Part{}, errNoRank
			}
			return findings.Read(file)
		})
		switch {
		case errors.Is(err, errNoRank), errors.Is(err, fs.ErrNotExist), err == nil && part.Rank == nil && part.Finished:
			return nil, nil
		case err != nil:
			unreadable = append(unreadable, err)
		case part.Rank != nil:
			parts = append(parts, part)
		}
	}
	if len(parts) == 0 {
		return nil, nil
	}
	job, err := findings.Merge(parts)
	if err != nil {
		return nil, err
	}
	for _, cause := range unreadable {
		job.Warnf(notice.FileUnreadable, "%s", cause)
	}
	return job, nil
}
