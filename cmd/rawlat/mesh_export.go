package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/report/export"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/rawlat/record"
)

// meshExportFlags is what export needs for the result of a mesh.
type meshExportFlags struct {
	format, series string
	matrix         export.Quantity
}

func (f *meshExportFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(flagOf(&f.format, "NAME", oneOf("csv", "gnuplot")), "format", "csv, or gnuplot for a mesh's matrix (default csv)")
	flags.Var(flagOf(&f.matrix, "WHAT", oneOf(export.Latency, export.Bandwidth)), "matrix", "print a mesh as a matrix of latency or bandwidth, not a row a pair")
	flags.StringVar(&f.series, "series", "", "the `NAME` of a mesh's series, such as 'tcp 1M' (default: the smallest size; for bandwidth the largest)")
}

// print reports whether it has dealt with the file.
func (f *meshExportFlags) print(cmd *cobra.Command, path string) (done bool, err error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false, nil // what is read here would be gone from a pipe
	}
	m, err := readResult(path, func(file *record.Reader) (*fabric.Mesh, error) {
		if file.Header.Kind != record.KindMesh {
			return nil, nil
		}
		return fabric.Read(file)
	})
	wantsMatrix := f.matrix != "" || f.format == "gnuplot"
	switch {
	case err != nil:
		return true, err
	case m == nil && (wantsMatrix || f.series != ""):
		return true, usageError{errors.New("--matrix, --series and --format gnuplot are for the result of a mesh")}
	case m == nil:
		return false, nil
	}
	series, err := export.Choose(m, f.series)
	switch out := cmd.OutOrStdout(); {
	case err != nil:
	case !wantsMatrix:
		err = export.Pairs(out, m, series)
	case f.format == "gnuplot":
		err = export.NewMatrix(m, series, f.matrix).Gnuplot(out)
	default:
		err = export.NewMatrix(m, series, f.matrix).CSV(out)
	}
	return true, errors.Join(err, text.Warn(cmd.ErrOrStderr(), m.Warnings))
}
