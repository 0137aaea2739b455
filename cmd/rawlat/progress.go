package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/rawlat/rawlat/rawlat/record"
)

// progress is a bar on a terminal, and nothing anywhere else. It is drawn only
// when told to, between rounds, so it never competes with a timed loop.
type progress struct {
	out   io.Writer
	title string
	bar   *progressbar.ProgressBar

	plan   record.Plan
	began  time.Time
	rounds int
}

const progressSteps = 1000

func newProgress(out io.Writer, title string) *progress {
	if file, ok := out.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		out = io.Discard
	}
	return &progress{out: out, title: title}
}

// start takes a plan's duration as the whole, or else its rounds.
func (p *progress) start(plan record.Plan) {
	p.plan, p.began = plan, time.Now()
	p.bar = progressbar.NewOptions(progressSteps,
		progressbar.OptionSetWriter(p.out), progressbar.OptionSetDescription(p.title),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionSetWidth(30))
}

func (p *progress) step() {
	p.rounds++
	done := float64(p.rounds) / float64(p.plan.Rounds)
	if p.plan.Duration > 0 {
		done = float64(time.Since(p.began)) / float64(p.plan.Duration)
	}
	_ = p.bar.Set(min(int(done*progressSteps), progressSteps-1))
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
