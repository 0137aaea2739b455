package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// readEach reads the files that paths name or hold. One that was only found in a folder, and
// cannot be read, is skipped with a warning, unless no file is left. read is given the file's path too.
func readEach[T any](paths []string, read func(string, *record.Reader) (T, error)) (results []T, skipped []string, err error) {
	files, err := resultFiles(paths...)
	if err != nil {
		return nil, nil, err
	}
	var first error
	for _, path := range files {
		result, err := readResult(path, func(file *record.Reader) (T, error) { return read(path, file) })
		switch {
		case err == nil:
			results = append(results, result)
			continue
		case slices.Contains(paths, path):
			return nil, nil, err
		case first == nil:
			first = err
		}
		if info, statErr := os.Stat(path); statErr == nil && info.Size() == 0 {
			err = fmt.Errorf("%s: it is empty", path)
		}
		skipped = append(skipped, "skipped "+err.Error())
	}
	if results == nil {
		return nil, nil, first
	}
	return results, skipped, nil
}

// summarize analyses a run's file, and says so if that is still growing.
func summarize(path string, file *record.Reader) (*analysis.Summary, error) {
	if file.Header.Kind == record.KindTrace {
		result, err := readTrace(path)
		if err != nil {
			return nil, err
		}
		return result.Summary, nil
	}
	growing := isGrowing(path) // first, as the run may end meanwhile
	summary, err := analysis.Summarize(file)
	if err == nil && growing && file.Trailer == nil {
		summary.Withdraw(notice.Partial)
		summary.Warn(notice.Growing, fmt.Sprintf("partial result: the run is still going, and the file is still growing past these %d rounds", summary.Rounds))
	}
	return summary, err
}

// readRuns summarises a run's result file, or all those in a folder.
func readRuns(path string) ([]*analysis.Summary, error) {
	files, _ := resultFiles(path) // readEach has the error
	if joined, err := joinTraces(files); err != nil {
		return nil, err
	} else if joined != nil {
		return []*analysis.Summary{joined.Summary}, nil
	}
	runs, skipped, err := readEach([]string{path}, func(found string, file *record.Reader) (*analysis.Summary, error) {
		summary, err := summarize(found, file)
		if err == nil && summary.Rounds == 0 && found != path {
			err = errors.New("it holds no round")
		}
		return summary, err
	})
	for _, warning := range skipped {
		for _, run := range runs {
			run.Warn(notice.FileUnreadable, warning)
		}
	}
	return runs, err
}
