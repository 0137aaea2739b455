// Package live shows a measurement while it runs.
package live

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/timeline"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// intervalLines prints the lines of --every.
type intervalLines struct {
	out   io.Writer
	every time.Duration

	lock    sync.Mutex // a timer prints too
	meter   *timeline.Meter
	started time.Time
	width   int // of the longest series id
	heard   time.Time
	quiet   *time.Timer // nil once the run is over
}

// Lines returns a producer that also prints a line for each interval and series.
func Lines(out io.Writer, every time.Duration, produce store.Producer) store.Producer {
	return func(ctx context.Context, handle func(record.Entry) error) error {
		lines := &intervalLines{out: out, every: every}
		defer lines.finish()
		return produce(ctx, func(entry record.Entry) error {
			err := handle(entry)
			lines.add(entry)
			return err
		})
	}
}

func (l *intervalLines) add(entry record.Entry) {
	l.lock.Lock()
	defer l.lock.Unlock()
	// A round comes at least once an interval, but is held back while its replies may yet come.
	patience := l.every + max(l.every/2, 2*time.Second)
	switch {
	case entry.Header != nil:
		l.meter, l.started, l.width = timeline.NewMeter(entry.Header, l.every), entry.Header.Started, len("series")
		for _, series := range entry.Header.Series {
			l.width = max(l.width, len(series.ID))
		}
		l.row("time", "series", "sent", "lost", "p50 us", "p99 us", "max us")
		l.heard, l.quiet = time.Now(), time.AfterFunc(patience, l.sayQuiet)
	case entry.Round != nil:
		l.print(l.meter.Add(entry.Round))
		l.heard = time.Now()
		l.quiet.Reset(patience)
	}
}

func (l *intervalLines) sayQuiet() {
	l.lock.Lock()
	defer l.lock.Unlock()
	if l.quiet != nil {
		fmt.Fprintf(l.out, "# at %s no round has been finished for %s; the lines of that time will follow\n",
			units.TimeOfDay(l.started, time.Since(l.started)).Format(time.TimeOnly), units.Length(time.Since(l.heard)))
		l.quiet.Reset(max(l.every, 5*time.Second))
	}
}

func (l *intervalLines) finish() {
	l.lock.Lock()
	defer l.lock.Unlock()
	if l.quiet != nil {
		l.quiet.Stop()
		l.quiet = nil
		l.print(l.meter.Rest())
		fmt.Fprintln(l.out)
	}
}

func (l *intervalLines) print(readings []timeline.Reading) {
	micros := func(n analysis.Nanos) string {
		if !n.Known() {
			return "-"
		}
		return units.Digits(float64(n) / 1e3)
	}
	for _, r := range readings {
		series := string(r.Series)
		if series == "" {
			series = "-"
		}
		l.row(units.TimeOfDay(l.started, r.From).Format(l.clock()), series, fmt.Sprint(r.Sent), fmt.Sprint(r.Lost),
			micros(r.P50), micros(r.P99), micros(r.Max))
	}
}

// clock is the layout of a time, which is as fine as the interval needs.
func (l *intervalLines) clock() string {
	if l.every%time.Second != 0 {
		return time.TimeOnly + ".0"
	}
	return time.TimeOnly
}

func (l *intervalLines) row(when, series, sent, lost, p50, p99, slowest string) {
	fmt.Fprintf(l.out, "%-*s  %-*s %8s %7s %9s %9s %9s\n",
		len(l.clock()), when, l.width, series, sent, lost, p50, p99, slowest)
}
