package text

import (
	"math"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/units"
)

const withheld = "-"

// Micros writes a time in microseconds, the one unit of every table.
func Micros(n analysis.Nanos) string {
	if !n.Known() {
		return withheld
	}
	text := units.Digits(float64(n) / 1e3)
	if text == "-0.00" {
		return "0.00"
	}
	return text
}

// Fine is Micros to the nanosecond, for a switch that takes a few hundred of them.
func Fine(n analysis.Nanos) string {
	if math.Abs(float64(n)) < 1000 {
		return strconv.FormatFloat(float64(n.Duration())/1e3, 'f', 3, 64)
	}
	return Micros(n)
}

// PerByte writes nanoseconds for each byte.
func PerByte(n analysis.Nanos) string { return Fine(1e3 * n) }

// Signed is Micros for a difference.
func Signed(n analysis.Nanos) string {
	text := Micros(n)
	if strings.HasPrefix(text, "-") {
		return text
	}
	return "+" + text
}

// bounds writes an interval, or nothing where there is none.
func bounds(e analysis.Estimate) string {
	if !e.Bounded() {
		return ""
	}
	return Micros(e.Low) + ".." + Micros(e.High)
}

// margin writes the longer arm of an interval, or nothing where there is none.
func margin(e analysis.Estimate) string {
	if !e.Bounded() {
		return ""
	}
	const finest = 10 // what Micros can show; a margin never reads as none
	return "±" + Micros(max(finest, e.High-e.Value, e.Value-e.Low))
}

// when returns text or nothing, for a cell that only some rows have.
func when(applies bool, text string) string {
	if !applies {
		return ""
	}
	return text
}

func count(n int) string { return when(n > 0, units.Count(n)) }
