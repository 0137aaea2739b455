package live

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/rawlat/record"
)

const barSteps = 1000

// Bar returns a producer that also draws a progress bar, if out is a terminal. The
// bar is drawn only between rounds, so it never competes with a timed loop.
func Bar(out io.Writer, title string, produce store.Producer) store.Producer {
	if file, ok := out.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return produce
	}
	return func(ctx context.Context, handle func(record.Entry) error) error {
		var bar *progressbar.ProgressBar
		var plan record.Plan
		var began time.Time
		rounds := 0
		err := produce(ctx, func(entry record.Entry) error {
			if entry.Header != nil {
				plan, began = entry.Header.Plan, time.Now()
				bar = progressbar.NewOptions(barSteps,
					progressbar.OptionSetWriter(out), progressbar.OptionSetDescription(title),
					progressbar.OptionSetRenderBlankState(true), progressbar.OptionSetWidth(30))
			} else if entry.Trailer == nil {
				rounds++
				done := float64(rounds) / float64(plan.Rounds)
				if plan.Duration > 0 {
					done = float64(time.Since(began)) / float64(plan.Duration)
				}
				_ = bar.Set(min(int(done*barSteps), barSteps-1))
			}
			return handle(entry)
		})
		if bar != nil {
			_ = bar.Clear()
		}
		return err
	}
}
