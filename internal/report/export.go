package report

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/report/export"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/trace/turns"
)

// ExportExchanges writes a row for each exchange of a run or a trace. The path may be a folder of runs, or one with
// a trace's two ends.
func ExportExchanges(out io.Writer, path string) (warnings []string, err error) {
	files, err := store.Results(path)
	if err != nil {
		return nil, err
	}
	trace, err := turns.Open(files...)
	switch {
	case err == nil:
		warnings, err = export.Trace(out, trace.Run)
	case errors.Is(err, turns.ErrNoTrace), errors.Is(err, turns.ErrApart):
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return export.Folder(out, path, files)
		}
		var in *os.File
		if in, err = os.Open(path); err != nil {
			return nil, err
		}
		defer in.Close()
		warnings, err = export.CSV(out, in)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return warnings, nil
}

// ExportStacks has write print the call chains of a run with stages, or those of the repeats in a folder.
// If series is not empty, it names the only one to print.
func ExportStacks(path, series string, write func([]*analysis.Series) error) (warnings []string, err error) {
	runs, err := Runs(path)
	if err != nil {
		return nil, err
	}
	run := runs[0]
	if len(runs) > 1 {
		run = compare.Pool(runs)
	}
	if run == nil {
		return nil, fmt.Errorf("%s: its runs are not repeats of one set-up: name one file", path)
	}
	staged, err := export.Staged(run, series)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return run.Warnings, write(staged)
}

// MeshOptions says what to export of a mesh. The zero value gives a row for each pair and series.
type MeshOptions struct {
	Series  string
	Matrix  export.Quantity
	Gnuplot bool // implies a matrix
}

// ExportMesh writes the pairs of a mesh's result file.
func ExportMesh(out io.Writer, path string, o MeshOptions) (warnings []string, err error) {
	m, err := store.Read(path, fabric.Read)
	if err != nil {
		return nil, err
	}
	series, err := export.Choose(m, o.Series)
	switch {
	case err != nil:
	case o.Gnuplot:
		err = export.NewMatrix(m, series, o.Matrix).Gnuplot(out)
	case o.Matrix != "":
		err = export.NewMatrix(m, series, o.Matrix).CSV(out)
	default:
		err = export.Pairs(out, m, series)
	}
	return m.Warnings, err
}
