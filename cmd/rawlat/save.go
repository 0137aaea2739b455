package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/rawlat/record"
)

// producer measures, and hands each entry of the result to handle, the header first.
type producer func(ctx context.Context, handle func(record.Entry) error) error

// save writes a measurement to a result file as it goes, and returns the number
// of rounds or steps saved. It claims the file first, so that a bad path costs no time.
func (f *outputFlags) save(ctx context.Context, path string, bar *progress, produce producer) (saved int, err error) {
	file, err := f.create(path)
	if err != nil {
		return 0, err
	}
	defer bar.clear()
	markGrowing(file.File)
	out := newReplacement(file)
	var writer *record.Writer
	var unwritable error
	err = produce(ctx, func(entry record.Entry) (err error) {
		if header := entry.Header; header != nil {
			header.Label, header.Command = f.label, append([]string{"rawlat"}, os.Args[1:]...)
			bar.start(header.Plan)
			writer, err = record.NewWriter(out, *header)
			return err
		}
		// Whatever followed half an entry would make the file corrupt rather than partial.
		if unwritable == nil {
			unwritable = cmp.Or(writer.Write(entry), out.weigh(entry, ctx.Err() != nil))
		}
		if unwritable == nil && entry.Trailer == nil {
			saved++
			bar.step()
		}
		return unwritable
	})
	if out.holding && saved > 0 {
		return 0, errors.Join(err, out.setAside(), file.Close())
	}
	file.written = saved > 0 // a header alone is no result
	return saved, errors.Join(err, file.Close())
}

// printSaved reports on the files of a measurement, and says where they are.
func (f *reportFlags) printSaved(cmd *cobra.Command, destination string, paths ...string) error {
	defer f.sayWhere(cmd, destination)
	return f.print(cmd, paths...)
}

func (f *reportFlags) sayWhere(cmd *cobra.Command, destination string) {
	where := cmd.OutOrStdout()
	if !f.forPeople() {
		where = cmd.ErrOrStderr()
	}
	fmt.Fprintf(where, "\nSaved to %s\n", destination)
}
