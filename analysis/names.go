package analysis

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// nameSeries gives each series its layer, its size and whichever conditions are not the usual ones.
func (s *Summary) nameSeries() {
	blocks := func(series *Series) bool { return series.Conditions.Wait == record.Block }
	spins := func(series *Series) bool { return series.Conditions.Wait == record.Spin }
	waitsDiffer := slices.ContainsFunc(s.Series, blocks) && slices.ContainsFunc(s.Series, spins)
	for _, series := range s.Series {
		conditions := series.Conditions
		if !waitsDiffer {
			conditions.Wait = ""
		}
		series.Name, series.sweepName = nameOf(series.Layer, series.Size, conditions), nameOf(series.Layer, 0, conditions)
	}
}

// nameOf leaves out a size of 0.
func nameOf(layer record.Layer, size record.Size, c record.Conditions) string {
	words := []string{string(layer)}
	add := func(when bool, word string) {
		if when {
			words = append(words, word)
		}
	}
	add(c.Operation != "", string(c.Operation))
	add(size > 0, units.Size(size))
	add(c.Wait != "", string(c.Wait))
	if c.Rate >= 1000 {
		add(true, strconv.FormatFloat(c.Rate/1000, 'f', -1, 32)+"k/s")
	} else {
		add(c.Rate > 0, strconv.FormatFloat(c.Rate, 'f', -1, 32)+"/s")
	}
	add(c.Poisson, "poisson")
	add(c.Pause > 0, "pause="+strings.Replace(c.Pause.String(), "µ", "u", 1))
	add(c.Load > 0, fmt.Sprintf("load=%d", c.Load))
	add(c.Pairs > 1, fmt.Sprintf("pairs=%d", c.Pairs))
	add(c.Flows > 1, fmt.Sprintf("flows=%d", c.Flows))
	add(c.DSCP > 0, fmt.Sprintf("dscp=%d", c.DSCP))
	add(c.Rail != "", "rail="+c.Rail)
	return strings.Join(words, " ")
}

// listNames joins names for a sentence, and counts those past the first few.
func listNames(names []string) string {
	const most = 4
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
	}
	return strings.Join(names, ", ")
}
