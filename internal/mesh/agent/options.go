package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Run measures, and hands each entry of the result to handle as rawlat.Run does.
type Run = func(handle func(record.Entry) error) error

// Options is what only the program around a server can give its agent.
type Options struct {
	// Summarize carries out a run, and reduces it to what is sent to the coordinator.
	// Without it the agent refuses every coordinator.
	Summarize func(Run) (Outcome, error)
	// Adjust, if set, returns the server's layers with a task's Settings, which come off the network.
	Adjust func(settings json.RawMessage) ([]probe.Layer, error)
}

type optionsKey struct{}

// WithOptions returns a context under which a rawlat.Server takes part in meshes.
// The context carries them because a field of rawlat.Server would be public for good.
func WithOptions(ctx context.Context, options Options) context.Context {
	return context.WithValue(ctx, optionsKey{}, options)
}

// maxFile bounds the compressed stamps that are held for a summarizer of files.
const maxFile = 256 << 20

// OptionsOf returns the context's Options. If it has none, and rawlat.Server's
// Summarize is set, they make a result file in memory for that function.
func OptionsOf(ctx context.Context, ofFile func(*record.Reader) (*record.Pair, []string, []string, error)) Options {
	if given, ok := ctx.Value(optionsKey{}).(Options); ok || ofFile == nil {
		return given
	}
	return Options{Summarize: func(run Run) (outcome Outcome, err error) {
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
	}}
}
