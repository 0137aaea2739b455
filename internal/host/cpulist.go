package host

import (
	"regexp"
	"strings"

	"k8s.io/utils/cpuset"
)

// No kernel has 10,000 CPUs, and a range is expanded in memory.
var tooManyCPUs = regexp.MustCompile(`\d{5}`)

// ParseCPUs reads a list as the kernel writes it, such as "0-3,8", and keeps its order. Anything else gives nil.
func ParseCPUs(list string) (cpus []int) {
	if tooManyCPUs.MatchString(list) {
		return nil
	}
	for span := range strings.SplitSeq(list, ",") {
		set, err := cpuset.Parse(span)
		if err != nil || set.IsEmpty() {
			return nil
		}
		cpus = append(cpus, set.List()...)
	}
	return cpus
}

// FormatCPUs writes a set of numbers as ParseCPUs reads it.
func FormatCPUs(cpus []int) string { return cpuset.New(cpus...).String() }
