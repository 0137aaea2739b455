package agent

import (
	"bytes"
	"context"
	"errors"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Run measures, and hands each entry of the result to handle as rawlat.Run does.
type Run = func(handle func(record.Entry) error) error

// Summarizer carries out a run and reduces it to what is sent to the coordinator.
type Summarizer func(Run) (Outcome, error)

type summarizerKey struct{}

// WithSummarizer returns a context under which a rawlat.Server takes part in meshes.
// The context carries it because a field of rawlat.Server would be public for good.
func WithSummarizer(ctx context.Context, summarize Summarizer) context.Context {
	return context.WithValue(ctx, summarizerKey{}, summarize)
}

// maxFile bounds the compressed stamps that are held for a summarizer of files.
const maxFile = 256 << 20

// SummarizerOf returns the context's Summarizer, or else one that hands a
// result file to ofFile, which is rawlat.Server's Summarize. It returns nil if there is neither.
func SummarizerOf(ctx context.Context, ofFile func(*record.Reader) (*record.Pair, []string, []string, error)) Summarizer {
	if given, ok := ctx.Value(summarizerKey{}).(Summarizer); ok || ofFile == nil {
		return given
	}
	return func(run Run) (outcome Outcome, err error) {
		var file bytes.Buffer
		var writer *record.Writer
		err = run(func(entry record.Entry) (err error) {
			if entry.Header != nil {
				writer, err = record.NewWriter(&file, *entry.Header)
				return err
			} else if file.Len() > maxFile {
				return errors.New("the task made more stamps than this host keeps")
			}
			return writer.Write(entry)
		})
		if err != nil {
			return outcome, err
		}
		reader, err := record.NewReader(&file)
		if err == nil {
			outcome.Pair, outcome.Warnings, outcome.Notes, err = ofFile(reader)
		}
		return outcome, err
	}
}
