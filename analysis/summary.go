// Package analysis turns the raw stamps of result files into figures: the
// breakdown, percentiles with their intervals, and fits. It prints
// nothing, and its warnings travel with its results. docs/reference/method.md explains
// the arithmetic.
package analysis

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/timeline"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxSeries        = 4096
	maxExchanges     = math.MaxUint32 // of a series: what a histogram's bucket holds
	maxRate          = 1e12           // a second; a figure's scale can hold this and its inverse
	maxBatchWarnings = 20
)

// Summary is what one run found.
type Summary struct {
	Partial   bool       `json:"partial"`
	Rounds    int        `json:"rounds"`                // that the file holds
	Runs      int        `json:"pooled_runs,omitempty"` // that Pool has combined
	Series    []*Series  `json:"series"`
	Contrasts []Contrast `json:"contrasts"`
	Fits      []Fit      `json:"fits,omitempty"` // one for each sweep of three sizes or more
	// Outages has the longest 200 of OutageCount, in order of time.
	Outages     []Outage `json:"outages"`
	OutageCount int      `json:"outage_count"`
	// MPI is set in a run with that layer.
	MPI *Expectation `json:"mpi,omitempty"`
	record.Notices
	Header record.Header `json:"header"`

	// Concerns is the warnings without their series and figures, and so is alike from run to run.
	Concerns record.Notices `json:"-"`

	outages   timeline.OutageFinder
	exchanges []timeline.Exchange // of the latest batch
}

// IsCopyOf reports whether two summaries are of one run, as when its file is given twice.
func (s *Summary) IsCopyOf(other *Summary) bool {
	return !s.Header.Started.IsZero() && s.Header.Started.Equal(other.Header.Started) && s.Header.Plan == other.Header.Plan
}

// Summarize reads the rest of a run's result file. Its memory grows with the
// number of series, and not with the number of exchanges.
func Summarize(file *record.Reader) (*Summary, error) {
	summary, err := SummarizeRun(func(handle func(record.Entry) error) error {
		err := handle(record.Entry{Header: &file.Header})
		for err == nil {
			var entry record.Entry
			if entry, err = file.Next(); err == nil {
				err = handle(entry)
			}
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		return handle(record.Entry{Trailer: file.Trailer}) // nil if the file was cut short
	})
	if err == nil && file.Damaged {
		summary.Warn(notice.DamagedTail, "the end of the file is damaged, as after a power cut; the rounds before "+
			"it are whole")
	}
	return summary, err
}

// SummarizeRun is Summarize for a run that is not in a file, such as one that
// rawlat.Run is making. It calls run, which must give handle the header and
// then every other entry, and keeps no round. If run fails, it returns that error.
func SummarizeRun(run func(handle func(record.Entry) error) error) (*Summary, error) {
	var summary *Summary
	var gatherers map[record.SeriesID]*gatherer
	var trailer *record.Trailer
	var contrasts []*contrast
	transfers := tallies{}
	err := run(func(entry record.Entry) (err error) {
		switch {
		case summary == nil && entry.Header != nil:
			header := *entry.Header
			summary = &Summary{Header: header, Series: []*Series{}, Notices: record.NoNotices()}
			summary.Merge(record.Notices{Warnings: header.Warnings, Codes: header.Codes})
			if gatherers, err = newGatherers(&header); err == nil {
				contrasts = contrastsOf(&header, gatherers)
			}
		case summary == nil:
			err = errNoHeader
		case entry.Round != nil:
			if err = summary.addRound(entry.Round, gatherers); err == nil {
				transfers.add(entry.Round)
			}
			if err == nil && (!entry.Round.Instrumented || summary.withoutStamps()) {
				addContrasts(contrasts, entry.Round, gatherers)
			}
		case entry.Trailer != nil:
			trailer = entry.Trailer
		}
		return err
	})
	if err != nil || summary == nil {
		return nil, cmp.Or(err, errNoHeader)
	}
	finishDirections(slices.Collect(maps.Values(gatherers)))
	for _, series := range summary.Header.Series {
		summary.outages.FinishSeries(&gatherers[series.ID].listener)
		summary.Series = append(summary.Series, gatherers[series.ID].finish())
		delete(gatherers, series.ID)
	}
	summary.Contrasts = []Contrast{}
	for _, c := range contrasts {
		summary.Contrasts = append(summary.Contrasts, c.finish())
	}
	summary.Header.Paths = nil // the series have theirs, and a reader of the JSON has the segments
	summary.Partial = trailer == nil || trailer.Stopped != ""
	summary.exchanges = nil
	summary.Outages, summary.OutageCount = summary.outages.Finish(&summary.Header, trailer)
	summary.outages = timeline.OutageFinder{}
	summary.nameSeries()
	summary.findCarriers(transfers)
	summary.Concerns.Merge(record.Notices{Warnings: summary.Warnings, Codes: summary.Codes})
	summary.leaveOutImpostors()
	summary.nameHops()
	summary.Fits = Fits(summary.Series)
	summary.warn(trailer)
	summary.note()
	summary.noteStages()
	return summary, nil
}

var errNoHeader = errors.New("a run must begin with its header")

// newGatherers checks a header, and returns a gatherer for each of its series.
func newGatherers(header *record.Header) (map[record.SeriesID]*gatherer, error) {
	if header.Kind != record.KindRun {
		return nil, fmt.Errorf("the file is of kind %q, and this needs the result of run or lab", header.Kind)
	}
	if len(header.Series) > maxSeries {
		return nil, fmt.Errorf("the file has %d series, over the limit of %d", len(header.Series), maxSeries)
	}
	gatherers := map[record.SeriesID]*gatherer{}
	var stages stage.Run
	for _, series := range header.Series {
		if gatherers[series.ID] != nil {
			return nil, fmt.Errorf("the file is corrupt: its header lists the series %q twice", series.ID)
		}
		c := series.Conditions
		if min(int(series.Size), c.Load, c.Pairs) < 0 || c.Rate != 0 && (c.Rate < 1/maxRate || c.Rate > maxRate) {
			return nil, fmt.Errorf("the file is corrupt: the series %q has a size or conditions that no run has",
				series.ID)
		}
		points.DescribeOld(&series, header)
		g := newGatherer(series)
		g.course = timeline.NewCourse(series.Conditions, len(header.Series))
		g.listener = timeline.Listener{Series: &g.Series.Series}
		g.causes = cause.NewGatherer(header, &series)
		g.stages = stages.NewGatherer(header, &series)
		g.directions = breakdown.NewDirectionGatherer(len(header.Series))
		gatherers[series.ID] = g
	}
	return gatherers, nil
}

func (s *Summary) withoutStamps() bool { return s.Header.Plan.Stamps == record.SourceNone }

func (s *Summary) addRound(round *record.Round, gatherers map[record.SeriesID]*gatherer) error {
	s.Rounds++
	for i := range round.Batches {
		batch := &round.Batches[i]
		g := gatherers[batch.Series]
		if g == nil {
			return fmt.Errorf("the file is corrupt: round %d holds the series %q, which its header lacks", round.Index,
				batch.Series)
		}
		if g.Sent+batch.Sent > maxExchanges {
			return fmt.Errorf("the series %q has more than %d exchanges, which is the limit", batch.Series,
				maxExchanges)
		}
		layout := breakdown.NewLayout(&g.Series.Series, batch)
		whole := g.add(batch, layout, round.Instrumented && !s.withoutStamps())
		if err := g.stages.Add(layout, batch); err != nil {
			return fmt.Errorf("the file is corrupt: round %d: %w", round.Index, err)
		}
		s.exchanges = timeline.Append(s.exchanges[:0], batch, whole)
		s.outages.Add(&g.listener, s.exchanges)
		s.outages.EndBatch(&g.listener, batch)
		g.course.Add(s.exchanges)
		g.countOnTime(batch, s.exchanges)
		for _, warning := range batch.Warnings {
			s.warnOnce(batch.Codes[warning], warning)
		}
		for _, note := range batch.Notes {
			if len(s.Notes) < maxBatchWarnings {
				s.Note(batch.Codes[note], note)
			}
		}
		for _, column := range batch.Columns {
			if !breakdown.Knows(g.paths, column.Place) {
				s.warnOnce(notice.UnknownPoint,
					fmt.Sprintf("the %.40s's point %.40q is not on the file's path, so its stamps are not used: "+
						"a plugin must describe its points", column.Host, column.Point))
			}
		}
	}
	return nil
}

// warnOnce adds a warning that every batch may repeat. A long run may have thousands of one
// kind, each with its own time, and those must not crowd out the first of another.
func (s *Summary) warnOnce(c record.Code, warning string) {
	const mostOfAKind = 5
	if slices.Contains(s.Warnings, warning) {
		return
	}
	added, alike := s.Warnings[min(len(s.Header.Warnings), len(s.Warnings)):], 0
	for _, other := range added {
		if s.Codes[other] == c {
			alike++
		}
	}
	if alike >= mostOfAKind || len(added) >= maxBatchWarnings-1 {
		c, warning = notice.MoreWarnings, "the rounds have more warnings than are shown; the result file holds them all"
	}
	s.Notices.Warn(c, warning)
}

// nameSeries gives each series its layer, its size and whichever conditions are not the usual ones.
func (s *Summary) nameSeries() {
	waits := list.Keys(s.Series, func(series *Series) record.Wait { return series.Conditions.Wait })
	waitsDiffer := len(list.Where(waits, func(wait record.Wait) bool { return wait != "" })) > 1
	for _, series := range s.Series {
		conditions := series.Conditions
		if !waitsDiffer {
			conditions.Wait = ""
		}
		series.Name = units.SeriesName(series.Layer, series.Size, conditions)
		series.Sweep = units.SeriesName(series.Layer, 0, conditions)
	}
}
