package benchlog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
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
	headingWord = verbatim(`(?i)[a-z0-9]+(?:/s(?:ec)?\b|/2\b)?`)
	camelHump   = verbatim(`([a-z]{2})([A-Z])`)
	sizeUnit    = verbatim(`^(?:([kmg])i?)?(?:b|bytes?)$`)
	percentile  = verbatim(`^(?:p\d+|\d+(?:th)?)$`)
	// A unit of time in two words, as in "micro sec" and LaTeX's "$\mu$s".
	splitUnit = verbatim(`(?i)(?:\bmicro|\bmu|\bu|\b(m)(?:illi)?|\b(n)(?:ano)?)[ $}-]{0,3}s(?:ecs?|econds?)?\b`)
	// A factor in a heading, as in "10^-6 s" and "x1000".
	scaleFactor = verbatim(`(?i)10\^|10\*\*|\b1e-?\d|\b10-\d ?s|(?:[\s(\[]x|[×*/]) ?10(?:0*|24)\b|[(\[]10+ ?[num]?s[)\]]`)
	possessive  = verbatim(`['’]s\b`)
	// Words that belong to the one after, and to the one before.
	leadingWord  = verbatim(`(?i)^(?:#|in|avg\.?|average|mean|median|min\.?|max\.?|message|msg\.?|packet|payload|buffer|data|transfer|half|full|round|one|one-way|round-trip)$`)
	trailingWord = verbatim(`(?i)^(?:[(\[].*|.*[)\]]|in)$`)
)

// parseHeading finds the columns of a heading over rows of so many cells.
func parseHeading(text string, delimiter rune, cells int) []column {
	text = strings.TrimLeft(text, " #")
	var names []string
	if delimiter != ' ' {
		names = splitCells(text, delimiter)
	} else if names = wideGap().Split(strings.TrimSpace(text), -1); len(names) != cells {
		names = groupWords(text)
		if len(names) != cells && len(strings.Fields(text)) == cells && !strings.ContainsAny(text, "([") {
			names = strings.Fields(text)
		}
	}
	for len(names) > cells && cells > 0 && names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	return list.Map(names, parseColumn)
}

// groupWords splits a heading whose spaces were squeezed, such as "Size Latency (usec) Bandwidth (Mbps)".
func groupWords(text string) []string {
	var names []string
	joins := false
	for _, word := range strings.Fields(text) {
		opens := strings.ContainsAny(word[1:], "([")
		if n := len(names); n > 0 && (joins || trailingWord().MatchString(word) && !opens || timeUnit(word) > 0 && !hasTimeUnit(names[n-1]) && !parseColumn(names[n-1]).isSize) {
			names[n-1] += " " + word
		} else {
			names = append(names, word)
		}
		name := names[len(names)-1]
		joins = len(name) < 100 && (leadingWord().MatchString(word) || strings.Count(name, "(") > strings.Count(name, ")"))
	}
	return names
}

func hasTimeUnit(heading string) bool {
	return slices.ContainsFunc(headingWord().FindAllString(heading, -1), func(word string) bool { return timeUnit(word) > 0 })
}

func parseColumn(name string) column {
	c := column{name: squeeze(name)}
	for _, word := range headingWord().FindAllString(camelHump().ReplaceAllString(strings.ReplaceAll(name, "_s", "/s_"), "$1 $2"), -1) {
		c.rateUnit = max(c.rateUnit, rateUnit(word))
	}
	for _, word := range headingWord().FindAllString(camelHump().ReplaceAllString(joinUnits(name), "$1 $2"), -1) {
		// A unit comes last: what looks like one before it is a name.
		c.timeUnit, c.rateUnit = cmp.Or(timeUnit(word), c.timeUnit), max(c.rateUnit, rateUnit(word))
		c.words = append(c.words, strings.ToLower(word))
	}
	if c.has("size", "sizes", "msgsize", "len", "length", "payload", "bytes", "nbytes") {
		c.rateUnit = 0
		c.isSize = !c.has("total", "window", "world", "comm", "batch", "socket", "per", "bin", "bucket")
		for _, word := range c.words {
			if unit := sizeUnit().FindStringSubmatch(word); unit != nil {
				c.sizePrefix = unit[1]
			}
		}
		return c
	}
	isLatency := c.has("lat", "latency", "rtt", "rtt/2", "delay", "trip", "roundtrip", "way", "oneway")
	isCentre := c.has("avg", "average", "mean", "median", "p50", "50th", "typical")
	perExchange := c.timeUnit > 0 && c.timeUnit < second && c.has("message", "msg", "iteration", "iter", "op", "exchange", "trip", "roundtrip")
	switch {
	case c.rateUnit > 0, c.has("per") && !perExchange, c.has("bw", "bandwidth", "throughput", "rate", "total", "elapsed", "timestamp", "date", "cpu",
		"std", "stdev", "stddev", "sd", "dev", "deviation", "jitter", "var", "variance", "err", "error", "cycles", "diff", "delta", "change"):
	case !isLatency && !isCentre && c.timeUnit == 0 && !c.has("time", "t"):
	case isCentre && !isLatency && c.timeUnit == 0 && !c.has("time", "t") && len(c.words) > 1: // such as "avg retries"
		c.timeRank = 2
	case c.has("avg", "average", "mean"):
		c.timeRank = 5
	case isCentre:
		c.timeRank = 4
	case c.has("min", "minimum", "max", "maximum", "best", "worst") || slices.ContainsFunc(c.words, percentile().MatchString):
		c.timeRank = 1
	case isLatency:
		c.timeRank = 3
	default:
		c.timeRank = 2
	}
	return c
}

func joinUnits(name string) string {
	return splitUnit().ReplaceAllStringFunc(possessive().ReplaceAllString(name, ""), func(unit string) string {
		return cmp.Or(splitUnit().ReplaceAllString(unit, "$1$2"), "u") + "s"
	})
}

// unreadable says why a column's numbers are not what its unit makes them, or "".
func (c column) unreadable() string {
	switch {
	case scaleFactor().MatchString(c.name):
		return "is scaled by a factor: multiply it out, and name a plain unit"
	case c.isSize && c.has("bits", "words", "doubles", "ints", "floats", "elements", "log", "log2", "log10", "exponent"):
		return "is not in bytes: convert it"
	}
	return ""
}

// caveat says why a column of times may honestly be shorter than its bytes take on the link, or "".
func (c column) caveat(size column) string {
	switch {
	case !c.has("lat", "latency", "rtt", "trip", "roundtrip") && c.has("send", "isend", "post", "copy", "memcpy", "pack", "overhead", "compute", "setup"):
		return "the column may time only a part of the exchange"
	case size.has("frame") && c.convention() != FullRTT:
		return "a switch's latency, which testers give by frame size, leaves out the frame's own time"
	}
	return ""
}

// unitsRow returns the cells of a line that holds only units, such as "(bytes) (us)", or nil.
func unitsRow(text string, delimiter rune) []string {
	if len(text) > 1000 {
		return nil
	}
	cells, named := splitCells(strings.TrimLeft(text, " #"), delimiter), false
	for _, cell := range cells {
		unit := strings.Trim(cell, "()[] ")
		if timeUnit(unit) > 0 || rateUnit(unit) > 0 || sizeUnit().MatchString(strings.ToLower(unit)) {
			named = true
		} else if strings.Trim(unit, "-%") != "" {
			return nil
		}
	}
	if !named {
		return nil
	}
	return cells
}

// withUnits adds a row of units to the columns above it: by place, or else by kind where one unit is of that kind.
func withUnits(columns []column, units []string) []column {
	var sizes, times []string
	for _, cell := range units {
		if unit := strings.Trim(cell, "()[] "); timeUnit(unit) > 0 {
			times = append(times, cell)
		} else if sizeUnit().MatchString(strings.ToLower(unit)) {
			sizes = append(sizes, cell)
		}
	}
	sizes, times = slices.Compact(sizes), slices.Compact(times)
	for i, c := range columns {
		switch {
		case len(units) == len(columns):
			columns[i] = parseColumn(c.name + " " + units[i])
		case c.isSize && len(sizes) == 1:
			columns[i] = parseColumn(c.name + " " + sizes[0])
		case c.timeRank > 0 && c.timeUnit == 0 && len(times) == 1:
			columns[i] = parseColumn(c.name + " " + times[0])
		}
	}
	return columns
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
