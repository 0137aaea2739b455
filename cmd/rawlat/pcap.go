package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/socket/capture"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/sys/privilege"
)

// captureKind is pcapng that names rawlat as its application.
var captureKind = store.Marked("a capture of rawlat's", "\n\r\r\n", "rawlat ")

func (f *measureFlags) createCapture() (*store.File, error) {
	return store.Create(store.Target{Path: f.pcap, Flag: "--pcap", Kind: captureKind, Force: f.output.force})
}

// checkOutputs finds before measuring whatever would fail after it.
func (f *measureFlags) checkOutputs(cmd *cobra.Command) error {
	if err := f.report.check(cmd); err != nil || f.pcap == "" {
		return err
	}
	if err := privilege.Use(capture.Check); err != nil {
		return fmt.Errorf("%w: run as root, see 'rawlat doctor' for setcap, or leave out --pcap", err)
	}
	file, err := f.createCapture()
	file.Discard()
	return err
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
	file, err := f.createCapture()
	if err != nil {
		return err
	}
	defer file.Discard()
	if err := captured.Write(file); err != nil {
		return err
	}
	if _, err := file.Keep(); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %d packets to %s\n", captured.Len(), text.Clean(f.pcap))
	return text.Warn(cmd.ErrOrStderr(), captured.Warnings)
}
