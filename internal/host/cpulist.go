package host

import (
	"slices"
	"strconv"
	"strings"
)

const maxCPUs = 8192 // the largest CONFIG_NR_CPUS

// ParseCPUs reads a list as the kernel writes it, such as "0-3,8". Anything else gives nil.
func ParseCPUs(list string) []int {
	var cpus []int
	for span := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || last >= maxCPUs {
			return nil
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// FormatCPUs writes a set of numbers as ParseCPUs reads it.
func FormatCPUs(cpus []int) string {
	cpus = slices.Compact(slices.Sorted(slices.Values(cpus)))
	var spans []string
	for first := 0; first < len(cpus); {
		last := first
		for last+1 < len(cpus) && cpus[last+1] == cpus[last]+1 {
			last++
		}
		span := strconv.Itoa(cpus[first])
		if last > first {
			span += "-" + strconv.Itoa(cpus[last])
		}
		spans, first = append(spans, span), last+1
	}
	return strings.Join(spans, ",")
}
