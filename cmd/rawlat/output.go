package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/rawlat/record"
)

const forceUsage = "replace an earlier result of that name, once the new one is finished"

// outputFlags says where a result file goes.
type outputFlags struct {
	path  string
	force bool
	label string
}

func (f *outputFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.path, "output", "o", "",
		"write the result to this `FILE` (default: named after the time)")
	cmd.Flags().BoolVar(&f.force, "force", false, forceUsage)
	cmd.Flags().StringVar(&f.label, "label", "", "`TEXT` that names this run in reports")
}

func (f *outputFlags) target() store.Target {
	return store.Target{Path: f.path, Flag: "-o", Kind: store.Result, Force: f.force}
}

// create starts the target's file or, if -o names none, a new one that is named after the time.
func create(target store.Target, prefix, extension string) (*store.File, error) {
	if target.Path == "" {
		return store.CreateNumbered(target, store.Dated(prefix, extension))
	}
	return store.Create(target)
}

// labelled adds the label and the command line to a measurement's header.
func (f *outputFlags) labelled(produce store.Producer) store.Producer {
	return func(ctx context.Context, handle func(record.Entry) error) error {
		return produce(ctx, func(entry record.Entry) error {
			if h := entry.Header; h != nil {
				h.Label, h.Command = f.label, store.PublicCommand(h.Kind, ownCommand())
			}
			return handle(entry)
		})
	}
}

func ownCommand() []string { return append([]string{"rawlat"}, os.Args[1:]...) }

// checkOutputNames refuses a name that is more likely a slip than a file's, and two flags that name one file.
func checkOutputNames(cmd *cobra.Command) error {
	var flags, paths []string
	for _, name := range []string{"output", "html", "json-file", "pcap", "figures"} {
		flag := cmd.Flags().Lookup(name)
		if flag == nil || flag.Value.String() == "" {
			continue
		}
		switch path := flag.Value.String(); {
		case strings.HasPrefix(path, "-"):
			return fmt.Errorf("--%s needs a name to write to, not %s: if that is the name, write ./%[2]s", name, path)
		case path == "~" || strings.HasPrefix(path, "~/"):
			return fmt.Errorf("the shell has left the ~ in --%s %s: write $HOME for it", name, path)
		case name == "figures": // which may share the folder of --repeat
			continue
		}
		for i, path := range paths {
			if store.SamePlace(path, flag.Value.String()) {
				return fmt.Errorf("%s is named for two outputs: give --%s and --%s a file each", path, flags[i], name)
			}
		}
		flags, paths = append(flags, name), append(paths, flag.Value.String())
	}
	return nil
}

// jsonFile is the value of --json-file.
type jsonFile struct {
	path     string
	document *store.Document
}

func (f *jsonFile) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.path, "json-file", "",
		"write the report as JSON to `OUT`; rank 3 turns out.json into out.rank3.json")
}

// prepare checks the file, if one is wanted. The rank is nil outside a job.
func (f *jsonFile) prepare(kind store.Kind, rank *record.Rank) (err error) {
	if f.path == "" {
		return nil
	}
	path := f.path
	if rank != nil && rank.Size > 1 && !store.IsStream(path) {
		path = store.OfRank(path, rank.Rank)
	}
	f.document, err = store.Prepare(store.Target{Path: path, Flag: "--json-file", Kind: kind})
	return err
}

func (f *jsonFile) write(r report.Report) error {
	if f.document == nil {
		return nil
	}
	f.document.Private = r.Private
	return f.document.Write(func(out io.Writer) error { return report.WriteJSON(out, r.Result) })
}
