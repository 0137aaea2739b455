package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/mesh/meshreport"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newReport) }

func newReport() *cobra.Command {
	var flags reportFlags
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Print the results in result files, or in folders of them",
		Long: `Print the results that run, lab, mesh, trace or watch saved, as text, Markdown,
LaTeX, JSON, a page or figures. Repeats of one set-up are pooled.`,
		Example: `  rawlat report run.rawlat
  rawlat report run.rawlat --detail
  rawlat report run.rawlat --html run.html
  rawlat report run.rawlat --format latex --figures fig --figure-format pdf > tables.tex
  rawlat report run.rawlat --json | jq '.series[].rtt_ns.p50'`,
		Args: orSay(cobra.MinimumNArgs(1), "name a result file or a folder of them, as in: rawlat report run.rawlat"),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := flags.check(cmd); err != nil {
				return err
			}
			return flags.print(cmd, paths...)
		},
	}
	flags.register(cmd)
	return cmd
}

// print reports on result files and folders of them.
func (f *reportFlags) print(cmd *cobra.Command, paths ...string) error {
	files, err := resultFiles(paths...)
	if err != nil {
		return err
	}
	if joined, err := joinTraces(files); err != nil {
		return err
	} else if joined != nil {
		return f.show(cmd, reportOfTrace(joined))
	}
	// Looking for ranks would use up a pipe.
	if info, err := os.Stat(files[0]); err != nil || info.Mode().IsRegular() {
		if job, err := mergeRanks(files); err != nil {
			return err
		} else if job != nil {
			return f.show(cmd, report{result: job, document: job.Document()})
		}
	}
	reports, skipped, err := readEach(paths, func(path string, file *record.Reader) (report, error) {
		r, err := reportByKind(path, file)
		if len(files) > 1 {
			r.name = path
		}
		return r, err
	})
	if err != nil {
		return err
	}
	for _, warning := range skipped {
		reports[0].warn(notice.FileUnreadable, warning)
	}
	return f.show(cmd, reports...)
}

// warn adds a warning about the files to a finished report.
func (r *report) warn(c record.Code, warning string) {
	r.document.Warnings = append(slices.Clip(r.document.Warnings), warning)
	if result, ok := r.result.(interface{ Warn(record.Code, string) }); ok {
		result.Warn(c, warning)
	}
}

func reportByKind(path string, file *record.Reader) (report, error) {
	switch file.Header.Kind {
	case record.KindRun:
		summary, err := summarize(path, file)
		if err != nil {
			return report{}, err
		}
		return report{result: summary, document: compose.Run(summary)}, nil
	case record.KindTrace:
		result, err := readTrace(path)
		if err != nil {
			return report{}, err
		}
		return reportOfTrace(result), nil
	case record.KindMesh:
		m, err := fabric.Read(file)
		if err != nil {
			return report{}, err
		}
		r := report{result: m, document: meshreport.Document(m)}
		if file.Trailer == nil && isGrowing(path) {
			r.warn(notice.Growing, "the mesh is still going, and the file is still growing")
		}
		return r, nil
	case record.KindWatch: // alone: print has already merged the ranks of one job
		part, err := findings.Read(file)
		if err != nil {
			return report{}, err
		}
		job := findings.Of(part)
		return report{result: job, document: job.Document()}, nil
	}
	return report{}, fmt.Errorf("this rawlat cannot report on a file of kind %q: use a newer one", file.Header.Kind)
}

func printJSON(out io.Writer, document any) error {
	escaped := text.EscapeJSON(out)
	if large, ok := document.(interface{ WriteJSON(io.Writer) error }); ok {
		return cmp.Or(large.WriteJSON(escaped), escaped.Close())
	}
	encoder := json.NewEncoder(escaped)
	encoder.SetIndent("", "  ")
	return cmp.Or(encoder.Encode(document), escaped.Close())
}

// readResult opens a result file for read, and names the file in any error.
func readResult[T any](path string, read func(*record.Reader) (T, error)) (result T, err error) {
	in, err := os.Open(path)
	if err != nil {
		return result, err
	}
	defer in.Close()
	file, err := record.NewReader(in)
	if err == nil {
		result, err = read(file)
	}
	if err != nil {
		return result, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}

// resultFiles replaces each folder among paths by the result files in it.
func resultFiles(paths ...string) ([]string, error) {
	var files []string
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		before := len(files)
		for _, entry := range entries {
			// Hidden files include the "._" companions that macOS adds to a copy.
			if name := entry.Name(); filepath.Ext(name) == ".rawlat" && name[0] != '.' && !entry.IsDir() {
				files = append(files, filepath.Join(path, name))
			}
		}
		if len(files) == before {
			hint := ""
			// An experiment keeps each set-up's runs in a folder of its own.
			if inner, _ := fs.Glob(os.DirFS(path), "*/*.rawlat"); inner != nil {
				hint = ": name one of its folders, such as " + filepath.Join(path, filepath.Dir(inner[0]))
			}
			return nil, fmt.Errorf("the folder %s holds no .rawlat file%s", path, hint)
		}
	}
	return files, nil
}
