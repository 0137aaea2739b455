package main

import (
	"errors"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// watchedRanks is the files of a job's ranks, which are reported as one.
type watchedRanks struct {
	parts      []findings.Part
	unreadable []string
}

// readRanks returns nil unless the files are those of ranks. A damaged one among them costs only its own rank.
func readRanks(files []string) *watchedRanks {
	errNoRank := errors.New("not a rank's file")
	ranks := &watchedRanks{}
	for _, path := range files {
		part, err := readResult(path, func(file *record.Reader) (findings.Part, error) {
			if file.Header.Kind != record.KindWatch {
				return findings.Part{}, errNoRank
			}
			return findings.Read(file)
		})
		switch {
		case errors.Is(err, errNoRank), errors.Is(err, fs.ErrNotExist), err == nil && part.Rank == nil && part.Finished:
			return nil
		case err != nil:
			ranks.unreadable = append(ranks.unreadable, err.Error())
		case part.Rank != nil:
			ranks.parts = append(ranks.parts, part)
		}
	}
	if len(ranks.parts) == 0 {
		return nil
	}
	return ranks
}

func (r *watchedRanks) print(cmd *cobra.Command, flags *reportFlags) error {
	job, err := findings.Merge(r.parts)
	if err != nil {
		return err
	}
	for _, cause := range r.unreadable {
		job.Warn(code.FileUnreadable, "%s", cause)
	}
	return flags.show(cmd, report{result: job, document: job.Document()})
}
