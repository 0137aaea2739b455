package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/report/export"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/trace/turns"
)

// readTrace analyses one trace file, or two that join.
func readTrace(files ...string) (*turns.Result, error) {
	trace, err := turns.Open(files...)
	if err != nil {
		return nil, err
	}
	return trace.Summarize()
}

// joinTraces returns nil unless the files are two traces that join.
func joinTraces(files []string) (*turns.Result, error) {
	if len(files) != 2 {
		return nil, nil
	}
	result, err := readTrace(files...)
	if err == nil || errors.Is(err, turns.ErrApart) {
		return result, nil
	}
	return nil, fmt.Errorf("%s: %w", strings.Join(files, " and "), err)
}

func reportOfTrace(result *turns.Result) report {
	return report{result: result, document: result.Document()}
}

// exportTrace reports whether it has dealt with the path, which may be a folder with two traces that join.
func exportTrace(cmd *cobra.Command, path string) (done bool, err error) {
	files, _ := resultFiles(path)
	trace, err := turns.Open(files...)
	if errors.Is(err, turns.ErrNoTrace) || errors.Is(err, turns.ErrApart) {
		return false, nil
	}
	var warnings []string
	if err == nil {
		warnings, err = export.Trace(cmd.OutOrStdout(), trace.Run)
	}
	if err != nil {
		return true, fmt.Errorf("%s: %w", path, err)
	}
	return true, text.Warn(cmd.ErrOrStderr(), warnings)
}
