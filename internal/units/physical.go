package units

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var lengthPattern = regexp.MustCompile(`(?i)^(\d{1,7}(?:\.\d+)?)\s*(cm|m|km|ft)?$`)

// ParseLength reads a length such as "30m", "50cm", "2km" or "10ft", in metres.
// A bare number is metres.
func ParseLength(text string) (float64, error) {
	match := lengthPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return 0, fmt.Errorf("%q is not a length: write it as 30m, 0.5m or 2km", text)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	return value * map[string]float64{"": 1, "cm": 0.01, "m": 1, "km": 1000, "ft": 0.3048}[strings.ToLower(match[2])], err
}
