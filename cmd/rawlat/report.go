package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/render/text"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newReport) }

func newReport() *cobra.Command {
	var flags reportFlags
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Print the results in result files, or in folders of them",
		Example: `  rawlat report run.rawlat
  rawlat report run.rawlat --detail
  rawlat report run.rawlat --json | jq '.series[].rtt_ns.p50'`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error { return flags.print(cmd, paths...) },
	}
	flags.register(cmd)
	return cmd
}

// report is one result file, analysed and ready to print.
type report struct {
	document any // what --json prints
	warnings []string
	text     func(out io.Writer, detail bool) error
}

// reporters holds the analysis for each kind of file. A command that writes
// another kind adds its own.
var reporters = map[record.Kind]func(*record.Reader) (report, error){record.KindRun: reportRun}

func reportRun(file *record.Reader) (report, error) {
	summary, err := analysis.Summarize(file)
	if err != nil {
		return report{}, err
	}
	return report{summary, summary.Warnings, func(out io.Writer, detail bool) error {
		return text.Summary(out, summary, detail)
	}}, nil
}

// reportFlags is the output flags of every command that ends by printing result files.
type reportFlags struct {
	json, detail bool
}

func (f *reportFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON document instead of tables")
	cmd.Flags().BoolVar(&f.detail, "detail", false, "show every segment, interval and host fact")
}

// print reports on result files and folders of them. The JSON document of
// several files is {"files": [...], "runs": [...]}.
func (f *reportFlags) print(cmd *cobra.Command, paths ...string) error {
	files, err := resultFiles(paths...)
	if err != nil {
		return err
	}
	if ranks := readRanks(files); ranks != nil {
		return ranks.print(cmd, f)
	}
	out := cmd.OutOrStdout()
	var documents []any
	for i, path := range files {
		r, err := readResult(path, reportByKind)
		if err != nil {
			return err
		}
		if documents = append(documents, r.document); !f.json {
			if len(files) > 1 {
				fmt.Fprintf(out, "%s== %s\n", strings.Repeat("\n", min(i, 1)), text.Clean(path))
			}
			if err := r.text(out, f.detail); err != nil {
				return err
			}
		}
		if err := text.Warn(cmd.ErrOrStderr(), r.warnings); err != nil {
			return err
		}
	}
	if !f.json {
		return nil
	}
	if len(files) == 1 {
		return printJSON(out, documents[0])
	}
	return printJSON(out, map[string]any{"files": files, "runs": documents})
}

func reportByKind(file *record.Reader) (report, error) {
	reporter := reporters[file.Header.Kind]
	if reporter == nil {
		return report{}, fmt.Errorf("this rawlat cannot report on a file of kind %q: use a newer one", file.Header.Kind)
	}
	return reporter(file)
}

func printJSON(out io.Writer, document any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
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
			return nil, fmt.Errorf("the folder %s holds no .rawlat file", path)
		}
	}
	return files, nil
}
