package benchlog

import (
	"cmp"
	"slices"
	"strings"
)

var netperfHeadingPart = verbatim(`^\s*\d*[A-Za-z(][\w ,/()%]*$`)

// continuesNetperfHeading reports whether two lines are parts of -o's heading, which mail wraps.
func continuesNetperfHeading(first, second string) bool {
	return strings.Contains(first, ",") && containsAny(first+" "+second, "Latency Microseconds", "Throughput Units") &&
		containsAny(first, "Latency", "Microseconds", "Throughput") &&
		containsAny(second, "Latency", "Microseconds", "Throughput", "Units", "Width", "(%)") &&
		netperfHeadingPart().MatchString(first) && netperfHeadingPart().MatchString(second)
}

// netperfLayout reads the classic table, -k's keys, -o's CSV or -O's columns. It
// takes the first result, and of the last three layouts says whether more follow.
func netperfLayout(text string) (values netperfValues, more bool) {
	values = netperfValues{}
	if row := netperfClassic().FindStringSubmatch(text); row != nil {
		values["REQUEST_SIZE"], values["RESPONSE_SIZE"], values["THROUGHPUT"] = row[2], row[3], row[4]
		if strings.Contains(row[1], "Trans.") {
			values["THROUGHPUT_UNITS"] = "Trans/s"
		} else {
			values["THROUGHPUT_UNITS"] = netperfUnit().FindString(row[1])
		}
		values["RT_LATENCY"] = last(netperfVerbose, text)
		return values, false
	}
	for _, pair := range netperfKey().FindAllStringSubmatch(text, -1) {
		more = values[pair[1]] != "" && containsAny(pair[1], "LATENCY", "THROUGHPUT", "RATE")
		if more {
			break
		}
		values[pair[1]] = cmp.Or(values[pair[1]], pair[2])
	}
	if len(values) > 0 && containsAny(text, "LATENCY=", "THROUGHPUT=", "RATE=") {
		return values, more
	}
	var headings []string
	read := false
	for line := range strings.SplitSeq(text, "\n") {
		cells := strings.Fields(line)
		if commas := strings.Split(strings.TrimSpace(line), ","); len(commas) > 1 && (headings == nil || len(commas) == len(headings)) {
			cells = commas
		} else if headings == nil && containsAny(line, " Latency ", " Rate ") {
			cells = []string{strings.TrimSpace(line)} // -o with one column
		}
		switch {
		case headings == nil:
			if slices.ContainsFunc(cells, func(cell string) bool { return netperfHeadings[firstWord(cell)] != "" }) && !containsAny(line, "TEST", "AF_INET") {
				headings = cells
			}
		case len(cells) == len(headings) && slices.ContainsFunc(cells, netperfNumber().MatchString):
			if read {
				return values, true
			}
			for i, cell := range cells {
				key := netperfHeadings[firstWord(headings[i])]
				if key == "THROUGHPUT" && !netperfNumber().MatchString(cell) {
					key = "THROUGHPUT_UNITS"
				} else if key == "THROUGHPUT" && mayBeConfidence(text, headings, cells, i) {
					continue
				}
				values[key] = cmp.Or(values[key], cell)
			}
			read = true
		case read && len(cells) > 0:
			return values, false
		}
	}
	return values, false
}

// mayBeConfidence tells "Throughput Confidence Width" from "Throughput". Under -O
// both begin alike, and only the throughput is known by its units coming next.
func mayBeConfidence(text string, headings, cells []string, i int) bool {
	if strings.Contains(strings.Join(headings, ""), " ") {
		return strings.Contains(headings[i], "Confidence")
	}
	unitsNext := i+1 < len(cells) && headings[i+1] == "Throughput" && !netperfNumber().MatchString(cells[i+1])
	return strings.Contains(text, "Width") && !unitsNext
}

func firstWord(text string) string {
	word, _, _ := strings.Cut(strings.TrimSpace(text), " ")
	return word
}
