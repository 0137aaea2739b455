package hostlist

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A bracket that holds a colon is an IPv6 address, and is left alone.
var bracket = regexp.MustCompile(`\[[^\]:]*\]`)

// expand spells out the Slurm-style ranges of one name, such as rack[1-2]n[01-03,07].
func expand(name string, room int) ([]string, error) {
	names, rest := []string{""}, name
	for {
		at := bracket.FindStringIndex(rest)
		if at == nil {
			break
		}
		numbers, err := numbersOf(rest[at[0]+1:at[1]-1], room/len(names))
		if err != nil {
			return nil, fmt.Errorf("%.80q: %w", name, err)
		}
		var longer []string
		for _, start := range names {
			for _, number := range numbers {
				longer = append(longer, start+rest[:at[0]]+number)
			}
		}
		names, rest = longer, rest[at[1]:]
	}
	for i := range names {
		names[i] += rest
	}
	return names, nil
}

func numbersOf(ranges string, room int) (numbers []string, err error) {
	for span := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(span, "-")
		from, to = strings.TrimSpace(from), strings.TrimSpace(to)
		if !isRange {
			to = from
		}
		first, err1 := strconv.ParseUint(from, 10, 30)
		last, err2 := strconv.ParseUint(to, 10, 30)
		if err1 != nil || err2 != nil || last < first {
			return nil, fmt.Errorf("%.40q is no range: write it as node[01-16,20]", span)
		}
		if len(numbers)+int(last-first) >= room {
			return nil, errTooMany
		}
		for n := first; n <= last; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(from), n))
		}
	}
	return numbers, nil
}

var numbered = regexp.MustCompile(`^(.*?)([0-9]{1,9})$`)

// Fold writes names as a list that Parse reads, with runs of numbers as ranges.
func Fold(names []string) string {
	var words []string
	for len(names) > 0 {
		parts := numbered.FindStringSubmatch(names[0])
		var spans []string
		taken := 0
		for parts != nil && taken < len(names) {
			next := numbered.FindStringSubmatch(names[taken])
			if next == nil || next[1] != parts[1] {
				break
			}
			first, _ := strconv.Atoi(next[2])
			span, run := next[2], 1
			for ; taken+run < len(names) && names[taken+run] == fmt.Sprintf("%s%0*d", parts[1], len(next[2]), first+run); run++ {
				span = fmt.Sprintf("%s-%0*d", next[2], len(next[2]), first+run)
			}
			spans, taken = append(spans, span), taken+run
		}
		if taken < 2 {
			words, names = append(words, names[0]), names[1:]
		} else {
			words, names = append(words, parts[1]+"["+strings.Join(spans, ",")+"]"), names[taken:]
		}
	}
	return strings.Join(words, ",")
}
