package benchlog

import (
	"regexp"
	"slices"
	"strings"
)

// column is what a heading says of the cells under it.
type column struct {
	name  string
	words []string // in lower case

	isSize     bool
	sizePrefix string  // "", "k", "m" or "g"
	timeRank   int     // how well it stands for the typical exchange; 0 if it is no time
	timeUnit   float64 // nanoseconds; 0 if unsaid
	rateUnit   float64 // bits per second; 0 if it is no rate
}

var (
	headingWord = regexp.MustCompile(`(?i)[a-z0-9]+(?:/s(?:ec)?\b|/2\b)?`)
	camelHump   = regexp.MustCompile(`([a-z]{2})([A-Z])`)
	sizeUnit    = regexp.MustCompile(`^(?:([kmg])i?)?(?:b|bytes?)$`)
	percentile  = regexp.MustCompile(`^(?:p\d+|\d+(?:th)?)$`)
	// Words that belong to the one after, and to the one before.
	leadingWord  = regexp.MustCompile(`(?i)^(?:#|in|avg\.?|average|mean|median|min\.?|max\.?|message|msg\.?|packet|payload|buffer|data|transfer|half|full|round|one|one-way|round-trip)$`)
	trailingWord = regexp.MustCompile(`(?i)^(?:[(\[].*|.*[)\]]|in)$`)
)

// parseHeading finds the columns of a heading over rows of so many cells.
func parseHeading(text string, delimiter rune, cells int) []column {
	text = strings.TrimLeft(text, " #")
	var names []string
	if delimiter != ' ' {
		names = splitCells(text, delimiter)
	} else if names = wideGap.Split(strings.TrimSpace(text), -1); len(names) != cells {
		if names = groupWords(text); len(names) != cells && len(strings.Fields(text)) == cells && !strings.ContainsAny(text, "([") {
			names = strings.Fields(text)
		}
	}
	for len(names) > cells && cells > 0 && names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	columns := make([]column, len(names))
	for i, name := range names {
		columns[i] = parseColumn(name)
	}
	return columns
}

// groupWords splits a heading whose spaces were squeezed, such as "Size Latency (usec) Bandwidth (Mbps)".
func groupWords(text string) []string {
	var names []string
	joins := false
	for _, word := range strings.Fields(text) {
		opens := strings.ContainsAny(word[1:], "([")
		if n := len(names); n > 0 && (joins || trailingWord.MatchString(word) && !opens || timeUnit(word) > 0 && !hasTimeUnit(names[n-1]) && !parseColumn(names[n-1]).isSize) {
			names[n-1] += " " + word
		} else {
			names = append(names, word)
		}
		name := names[len(names)-1]
		joins = len(name) < 100 && (leadingWord.MatchString(word) || strings.Count(name, "(") > strings.Count(name, ")"))
	}
	return names
}

func hasTimeUnit(heading string) bool {
	return slices.ContainsFunc(headingWord.FindAllString(heading, -1), func(word string) bool { return timeUnit(word) > 0 })
}

func parseColumn(name string) column {
	c := column{name: squeeze(name)}
	for _, word := range headingWord.FindAllString(camelHump.ReplaceAllString(strings.ReplaceAll(name, "_s", "/s_"), "$1 $2"), -1) {
		c.rateUnit = max(c.rateUnit, rateUnit(word))
	}
	for _, word := range headingWord.FindAllString(camelHump.ReplaceAllString(name, "$1 $2"), -1) {
		c.timeUnit, c.rateUnit = max(c.timeUnit, timeUnit(word)), max(c.rateUnit, rateUnit(word))
		c.words = append(c.words, strings.ToLower(word))
	}
	if c.has("size", "sizes", "msgsize", "len", "length", "payload", "bytes", "nbytes") {
		c.rateUnit = 0
		c.isSize = !c.has("total", "window", "world", "comm", "batch", "socket", "per", "bits", "words", "doubles", "ints", "floats", "elements")
		for _, word := range c.words {
			if unit := sizeUnit.FindStringSubmatch(word); unit != nil {
				c.sizePrefix = unit[1]
			}
		}
		return c
	}
	isLatency := c.has("lat", "latency", "rtt", "rtt/2", "delay", "trip", "roundtrip", "way", "oneway")
	isCentre := c.has("avg", "average", "mean", "median", "p50", "50th", "typical")
	switch {
	case c.rateUnit > 0, c.has("bw", "bandwidth", "throughput", "rate", "per", "total", "elapsed", "timestamp", "date", "cpu",
		"std", "stdev", "stddev", "sd", "dev", "deviation", "jitter", "var", "variance", "err", "error", "cycles"):
	case !isLatency && !isCentre && c.timeUnit == 0 && !c.has("time", "t"):
	case c.has("avg", "average", "mean"):
		c.timeRank = 5
	case isCentre:
		c.timeRank = 4
	case c.has("min", "minimum", "max", "maximum", "best", "worst") || slices.ContainsFunc(c.words, percentile.MatchString):
		c.timeRank = 1
	case isLatency:
		c.timeRank = 3
	default:
		c.timeRank = 2
	}
	return c
}

func (c column) has(words ...string) bool {
	return slices.ContainsFunc(c.words, func(word string) bool { return slices.Contains(words, word) })
}

// convention is what the column's name says its times are.
func (c column) convention() Convention {
	switch {
	case c.has("half", "rtt/2", "oneway", "owd") || c.has("one") && c.has("way") || strings.Contains(c.name, "1/2") || strings.Contains(c.name, "½"):
		return HalfRTT
	case c.has("rtt", "roundtrip") || c.has("round") && c.has("trip"):
		return FullRTT
	}
	return Unsaid
}

// pickColumns returns the column of sizes, or -1, and the columns of times that rank best.
func pickColumns(columns []column) (sizes int, times []int) {
	sizes, best := -1, 1
	for i, c := range columns {
		if c.isSize && sizes >= 0 {
			return -1, nil // such as a socket's and a message's
		} else if c.isSize {
			sizes = i
		}
		if c.timeRank > best {
			best, times = c.timeRank, nil
		}
		if c.timeRank == best {
			times = append(times, i)
		}
	}
	return sizes, times
}
