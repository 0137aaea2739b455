package report

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/mesh/meshreport"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/trace/turns"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Open reports on result files and folders of them. The two ends of a trace make one report, as do the ranks of a job.
func Open(paths ...string) ([]Report, error) {
	in, err := listInputs(paths...)
	if err != nil {
		return nil, err
	}
	reports, err := in.reports()
	if err == nil {
		reports[0].warn(in.Notices)
	}
	return reports, err
}

// Runs summarises the result files of runs, and folders of them. A trace counts as a run.
func Runs(paths ...string) ([]*analysis.Summary, error) {
	in, err := listInputs(paths...)
	if err != nil {
		return nil, err
	}
	runs, err := in.runs()
	for _, run := range runs {
		passOn(in.Notices, run)
	}
	return runs, err
}

// inputs is the paths that a user has named, the files that those are or hold, and the warnings about them.
type inputs struct {
	named, files []string
	record.Notices
}

func listInputs(paths ...string) (*inputs, error) {
	files, err := store.Results(paths...)
	in := &inputs{named: paths, files: files}
	for _, path := range files {
		if next := store.Successor(path); next != "" {
			in.Warnf(notice.Superseded, "%s is the earlier result: the one that was to replace it is in %s", path, next)
		}
	}
	return in, err
}

func (in *inputs) reports() ([]Report, error) {
	if joined, err := in.joinTraces(); err != nil {
		return nil, err
	} else if joined != nil {
		return []Report{Of(joined)}, nil
	}
	if job, err := in.mergeRanks(); err != nil {
		return nil, err
	} else if job != nil {
		return []Report{ofJob(job)}, nil
	}
	return readEach(in, func(path string, file *record.Reader) (Report, error) {
		r, err := byKind(path, file)
		if len(in.files) > 1 {
			r.Name = path
		}
		return r, err
	})
}

func (in *inputs) runs() ([]*analysis.Summary, error) {
	if joined, err := in.joinTraces(); err != nil {
		return nil, err
	} else if joined != nil {
		return []*analysis.Summary{joined.Summary}, nil
	}
	return readEach(in, func(path string, file *record.Reader) (*analysis.Summary, error) {
		summary, err := summarize(path, file)
		if err == nil && summary.Rounds == 0 && !slices.Contains(in.named, path) {
			err = errors.New("it holds no round")
		}
		return summary, err
	})
}

// readEach reads every file. One that was only found in a folder, and cannot
// be read, is skipped with a warning, unless no file is left.
func readEach[T any](in *inputs, read func(path string, file *record.Reader) (T, error)) (results []T, err error) {
	var first error
	for _, path := range in.files {
		result, err := store.Read(path, func(file *record.Reader) (T, error) { return read(path, file) })
		switch {
		case err == nil:
			results = append(results, result)
			continue
		case slices.Contains(in.named, path):
			return nil, err
		case first == nil:
			first = err
		}
		if info, statErr := os.Stat(path); statErr == nil && info.Size() == 0 {
			err = fmt.Errorf("%s: it is empty", path)
		}
		in.Warnf(notice.FileUnreadable, "skipped %v", err)
	}
	if results == nil {
		return nil, first
	}
	return results, nil
}

func byKind(path string, file *record.Reader) (Report, error) {
	switch file.Header.Kind {
	case record.KindRun:
		summary, err := summarize(path, file)
		if err != nil {
			return Report{}, err
		}
		return Report{Result: summary, Document: compose.Run(summary)}, nil
	case record.KindTrace:
		result, err := Trace(path)
		if err != nil {
			return Report{}, err
		}
		return Of(result), nil
	case record.KindMesh:
		m, err := fabric.Read(file)
		if err != nil {
			return Report{}, err
		}
		if file.Trailer == nil && store.IsGrowing(path) {
			m.Warn(notice.Growing, "the mesh is still going, and the file is still growing")
		}
		return Report{Result: m, Document: meshreport.Document(m)}, nil
	case record.KindWatch:
		part, err := findings.Read(file)
		if err != nil {
			return Report{}, err
		}
		return ofJob(findings.Of(part)), nil
	}
	return Report{}, fmt.Errorf("this rawlat cannot report on a file of kind %q: use a newer one", file.Header.Kind)
}

// summarize analyses a run's file, and says so if that is still growing.
func summarize(path string, file *record.Reader) (*analysis.Summary, error) {
	if file.Header.Kind == record.KindTrace {
		result, err := Trace(path)
		if err != nil {
			return nil, err
		}
		return result.Summary, nil
	}
	growing := store.IsGrowing(path) // first, as the run may end meanwhile
	summary, err := analysis.Summarize(file)
	if err == nil && growing && file.Trailer == nil {
		summary.Withdraw(notice.Partial)
		summary.Warnf(notice.Growing,
			"partial result: the run is still going, and the file is still growing past these %d rounds",
			summary.Rounds)
	}
	return summary, err
}

// Trace analyses one trace file, or two that join.
func Trace(files ...string) (*turns.Result, error) {
	trace, err := turns.Open(files...)
	if err != nil {
		return nil, err
	}
	return trace.Summarize()
}

// joinTraces returns nil unless the files are two traces that join.
func (in *inputs) joinTraces() (*turns.Result, error) {
	if len(in.files) != 2 || store.KindOf(in.files[0]) != record.KindTrace {
		return nil, nil
	}
	result, err := Trace(in.files...)
	if err == nil || errors.Is(err, turns.ErrApart) {
		return result, nil
	}
	return nil, fmt.Errorf("%s: %w", strings.Join(in.files, " and "), err)
}

// mergeRanks returns the findings on a job if the files are those of its ranks, and otherwise nil.
// A damaged file among them costs only its own rank.
func (in *inputs) mergeRanks() (*findings.Job, error) {
	errNoRank := errors.New("not a rank's file")
	var parts []findings.Part
	var unreadable record.Notices
	for _, path := range in.files {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return nil, nil // what is read here would be gone from a pipe
		}
		part, err := store.Read(path, func(file *record.Reader) (findings.Part, error) {
			if file.Header.Kind != record.KindWatch {
				return findings.Part{}, errNoRank
			}
			return findings.Read(file)
		})
		switch {
		case errors.Is(err, errNoRank), err == nil && part.Rank == nil && part.Finished:
			return nil, nil
		case err != nil:
			unreadable.Warn(notice.FileUnreadable, err.Error())
		case part.Rank != nil:
			parts = append(parts, part)
		}
	}
	if len(parts) == 0 {
		return nil, nil
	}
	in.Merge(unreadable)
	return findings.Merge(parts)
}
