package compose

import (
	"math"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/units"
)

const withheld = "-"

// micros writes a time in microseconds, the one unit of every table.
func micros(n analysis.Nanos) string {
	if !n.Known() {
		return withheld
	}
	text := units.Digits(float64(n) / 1e3)
	if text == "-0.00" {
		return "0.00"
	}
	return text
}

// fine is micros to the nanosecond, for a switch that takes a few hundred of them.
func fine(n analysis.Nanos) string {
	if math.Abs(float64(n)) < 1000 {
		return strconv.FormatFloat(float64(n.Duration())/1e3, 'f', 3, 64)
	}
	return micros(n)
}

// perByte writes nanoseconds for each byte.
func perByte(n analysis.Nanos) string { return fine(1e3 * n) }

func signed(n analysis.Nanos) string {
	text := micros(n)
	if strings.HasPrefix(text, "-") {
		return text
	}
	return "+" + text
}

// when returns text or nothing, for a cell that only some rows have.
func when(applies bool, text string) string {
	if !applies {
		return ""
	}
	return text
}
