package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/socket/capture"
	"github.com/rawlat/rawlat/internal/sys/privilege"
)

// checkOutputs finds before measuring whatever would fail after it.
func (f *measureFlags) checkOutputs(cmd *cobra.Command) error {
	named := map[string]bool{}
	for _, path := range []string{f.output.path, f.report.files.Page, f.pcap} {
		absolute, _ := filepath.Abs(path)
		if path != "" && named[absolute] {
			return usageError{fmt.Errorf("%s is named for two outputs: give -o, --html and --pcap a file each", path)}
		}
		named[absolute] = true
	}
	if err := f.report.check(cmd); err != nil || f.pcap == "" {
		return err
	}
	if err := privilege.Use(capture.Check); err != nil {
		return fmt.Errorf("%w: run as root, see 'rawlat doctor' for setcap, or leave out --pcap", err)
	}
	file, err := f.output.claim(f.pcap, "--pcap")
	if err != nil {
		return err
	}
	return file.Close()
}

// capture writes the file of --pcap, from a short run of its own.
func (f *measureFlags) capture(ctx context.Context, cmd *cobra.Command, m measurement) error {
	var captured *capture.Capture
	if err := privilege.Use(func() (err error) {
		captured, err = capture.Run(ctx, m.target, m.plan)
		return err
	}); err != nil {
		return fmt.Errorf("nothing was captured for --pcap: %w", err)
	}
	file, err := f.output.claim(f.pcap, "--pcap")
	if err != nil {
		return err
	}
	if err := errors.Join(captured.Write(file), file.Close()); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %d packets to %s\n", captured.Len(), f.pcap)
	return text.Warn(cmd.ErrOrStderr(), captured.Warnings)
}
