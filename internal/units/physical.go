package units

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

var (
	lengthPattern  = regexp.MustCompile(`(?i)^(\d{1,7}(?:\.\d+)?)\s*(cm|m|km|ft)?$`)
	bitRatePattern = regexp.MustCompile(`^(\d{1,6}(?:\.\d+)?)\s*([MGTmgt])(?:[Bb][Ee]|[Bb]it|[Bb]it/s|b|b/s|bps)?$`)
)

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

// ParseBitRate reads a speed such as "10G", "2.5GbE" or "100 Mbit/s".
func ParseBitRate(text string) (record.BitRate, error) {
	if match := bitRatePattern.FindStringSubmatch(strings.TrimSpace(text)); match != nil {
		if value, err := strconv.ParseFloat(match[1], 64); err == nil && value > 0 {
			return record.BitRate(value * map[string]float64{"M": 1e6, "G": 1e9, "T": 1e12}[strings.ToUpper(match[2])]), nil
		}
	}
	return 0, fmt.Errorf("%q is not a speed in bits a second: write it as 100M, 10G or 25 Gbit/s", text)
}
