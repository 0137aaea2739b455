package units

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

var sizePattern = regexp.MustCompile(`(?i)^(\d{1,10})\s*(?:([kmg])i?)?b?$`)

// ParseSize reads a size such as "64", "1K" or "4MiB". K, M and G are powers of two.
func ParseSize(text string) (record.Size, error) {
	match := sizePattern.FindStringSubmatch(strings.TrimSpace(text))
	if match != nil {
		shift := map[string]int{"k": 10, "m": 20, "g": 30}[strings.ToLower(match[2])]
		if n, err := strconv.Atoi(match[1]); err == nil && n <= (1<<40)>>shift {
			return record.Size(n << shift), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size: write bytes as 64, 1K or 4M", text)
}

// ParseSizes reads a list such as "64,1K" whose items may be ranges such as
// "16..4M", which go by powers of two. The result is sorted and has no repeats.
func ParseSizes(text string) ([]record.Size, error) {
	var sizes []record.Size
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "..")
		if !isRange {
			to = from
		}
		low, err := ParseSize(from)
		if err != nil {
			return nil, err
		}
		high, err := ParseSize(to)
		if err != nil {
			return nil, err
		}
		if low > high {
			return nil, fmt.Errorf("the range %q runs backwards: write the smaller size first", item)
		}
		sizes = append(sizes, low, high)
		for size := record.Size(1); size < high; size *= 2 {
			if size > low {
				sizes = append(sizes, size)
			}
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes), nil
}

// ParseNumber reads a positive number such as "50000", "50k" or "1.5M". The
// suffixes are powers of ten.
func ParseNumber(text string) (float64, error) {
	digits := strings.NewReplacer("k", "e3", "K", "e3", "M", "e6", "G", "e9", "T", "e12").Replace(strings.TrimSpace(text))
	value, err := strconv.ParseFloat(digits, 64)
	if value > 1e15 {
		return 0, fmt.Errorf("%q is too large", text)
	}
	if err != nil || math.IsNaN(value) || value <= 0 {
		return 0, fmt.Errorf("%q is not a positive number: write it as 5000, 50k or 1M", text)
	}
	return value, nil
}
