package export

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/rawlat/rawlat/internal/list"
)

// Folder is CSV for the files of a folder, with a last column that names each row's file. The columns are those
// that any of the runs needs. A file that is no run, or is corrupt, is skipped with a warning unless none is left.
func Folder(out io.Writer, folder string, files []string) (warnings []string, err error) {
	t := newTable(out, components)
	t.named = true
	var runs []surveyed
	var firstErr error
	for _, path := range files {
		var run surveyed
		err := withFile(path, func(in *os.File) (err error) {
			run, err = t.survey(in)
			return err
		})
		if err == nil {
			run.name, err = filepath.Rel(folder, path)
		}
		if err != nil {
			firstErr, warnings = cmp.Or(firstErr, err), append(warnings, "skipped "+err.Error())
			continue
		}
		runs = append(runs, run)
	}
	if runs == nil {
		return nil, firstErr
	}
	t.writeHead()
	for _, run := range runs {
		err := withFile(filepath.Join(folder, run.name), func(in *os.File) error { return t.writeRun(run, in) })
		if err != nil {
			return nil, err
		}
	}
	return append(warnings, warningsOfAll(runs)...), t.Flush()
}

func withFile(path string, use func(*os.File) error) error {
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := use(in); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// warningsOfAll has each warning once, with the names of the runs that raise it unless all do.
func warningsOfAll(runs []surveyed) []string {
	all := slices.Concat(list.Map(runs, func(run surveyed) []string { return run.warnings })...)
	return list.Map(list.Distinct(all), func(warning string) string {
		raising := list.Where(runs, func(run surveyed) bool { return slices.Contains(run.warnings, warning) })
		if len(raising) == len(runs) {
			return warning
		}
		return list.Names(list.Map(raising, func(run surveyed) string { return run.name })) + ": " + warning
	})
}
