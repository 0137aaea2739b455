package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Producer measures, and hands each entry of the result to handle, the header first.
type Producer = func(ctx context.Context, handle func(record.Entry) error) error

// enoughReplies makes an unfinished measurement worth more than the result that it is to replace.
const enoughReplies = 20

// Record writes a measurement to the file as it goes, and ends the file. If no
// round or step was finished it removes the file, and Saved is empty.
func (f *File) Record(ctx context.Context, produce Producer) (Saved, error) {
	defer f.Discard()
	var writer *record.Writer
	var entries, replies int
	var whole bool
	parts := "rounds"
	err := produce(ctx, func(entry record.Entry) (err error) {
		if entry.Header != nil {
			writer, err = record.NewWriter(f, *entry.Header)
			return err
		}
		if err := writer.Write(entry); err != nil {
			return err
		}
		if entry.Trailer != nil {
			whole = entry.Trailer.Stopped == ""
			return nil
		}
		entries++
		if entry.Step != nil {
			parts = "steps"
		}
		if replies < enoughReplies && ctx.Err() == nil { // a round that an interruption has cut short does not count
			replies += repliesIn(entry)
		}
		return nil
	})
	if entries == 0 {
		return Saved{}, err
	}
	end := f.SetAside
	if whole || replies >= enoughReplies {
		end = f.Keep
	}
	saved, unsaved := end()
	if errors.Is(err, errWrittenOver) {
		return saved, unsaved
	}
	if err != nil && unsaved == nil {
		err = fmt.Errorf("%w\nThe %s that were finished are kept in %s", err, parts, saved.Name)
	}
	return saved, errors.Join(err, unsaved)
}

func repliesIn(entry record.Entry) (replies int) {
	if entry.Step != nil {
		for _, pair := range entry.Step.Pairs {
			replies += pair.Sent - pair.Lost
		}
	}
	if entry.Round != nil {
		for _, batch := range entry.Round.Batches {
			for _, received := range batch.Columns.At(record.Prober, record.Reply, record.UserRecv) {
				if received != record.Missing {
					replies++
				}
			}
		}
	}
	return replies
}

// Repeats is a folder of runs of one set-up. New runs are added to those that are there, so that set-ups
// can take turns.
type Repeats struct {
	Path string
	Flag string // that gave the path, for messages

	saved []Saved
}

// Record writes a measurement to the first free one of run-001.rawlat, run-002.rawlat and so on.
func (r *Repeats) Record(ctx context.Context, produce Producer) error {
	if err := MakeFolder(r.Path, r.Flag); err != nil {
		return err
	}
	file, err := CreateNumbered(Target{Flag: r.Flag, Kind: Result}, func(n int) string {
		return filepath.Join(r.Path, fmt.Sprintf("run-%03d%s", n, Extension))
	})
	if err != nil {
		return err
	}
	saved, err := file.Record(ctx, produce)
	if saved.Source != "" {
		r.saved = append(r.saved, saved)
	}
	return err
}

// Files returns the paths of the runs that Record has saved. Its error tells of those that have been removed since.
func (r *Repeats) Files() (paths []string, err error) {
	for _, saved := range r.saved {
		if _, err := os.Stat(saved.Source); err == nil && !slices.Contains(paths, saved.Source) {
			paths = append(paths, saved.Source)
		}
	}
	if gone := len(r.saved) - len(paths); gone > 0 {
		err = fmt.Errorf("%d of the %d runs were removed from %s meanwhile", gone, len(r.saved), r.Path)
	}
	return paths, err
}
