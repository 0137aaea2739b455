package benchlog

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	microsecond = 1e3 // in a Figure's nanoseconds
	millisecond = 1e6
	second      = 1e9
	mebi        = 1 << 20

	maxFigure = 1e15 // far above any result, and far below overflow
)

// figure reads a number that a pattern has matched, with a decimal point or comma.
func figure(text string) Figure {
	text = strings.Replace(text, ",", ".", 1)
	value, _ := strconv.ParseFloat(text, 64)
	digits, power, _ := strings.Cut(strings.ToLower(text), "e")
	exponent, _ := strconv.Atoi(power)
	return Figure{value, math.Pow10(exponent-decimals(digits)) / 2}
}

func decimals(text string) int {
	if mark := strings.LastIndexAny(text, ".,"); mark >= 0 {
		return len(text) - mark - 1
	}
	return 0
}

func ungroup(text string) string { return strings.ReplaceAll(text, ",", "") }

// size reads a whole number of bytes that a pattern has matched.
func size(text string) *record.Size { return sized(figure(ungroup(text)).Value) }

func sized(bytes float64) *record.Size { return new(record.Size(math.Round(min(bytes, maxFigure)))) }

var timeUnits = map[string]float64{
	"n": 1, "ns": 1, "nano": 1, "nanos": 1, "u": microsecond, "us": microsecond, "micro": microsecond,
	"micros": microsecond, "m": millisecond, "ms": millisecond, "milli": millisecond, "millis": millisecond, "s": second,
}

// timeUnit returns the nanoseconds in a unit of time, such as "us", "usecs" or "microsecond", or 0.
func timeUnit(name string) float64 {
	stem := strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), "s"), "ond"), "ec")
	return timeUnits[cmp.Or(stem, strings.ToLower(name))]
}

var rateName = verbatim(`(?i)^([kmgt]?)(i?)(b|bits?|bytes?)(?:ps|/s|/sec)$`)

// rateUnit returns the bits per second in a unit such as "MB/s" or "Gbps", or 0.
func rateUnit(name string) float64 {
	match := rateName().FindStringSubmatch(name)
	if match == nil {
		return 0
	}
	unit := prefixed(match[1], match[2] != "")
	if match[3] == "B" || strings.HasPrefix(strings.ToLower(match[3]), "by") {
		unit *= 8
	}
	return unit
}

// prefixed returns the factor of "", "k", "M", "G" or "T".
func prefixed(prefix string, binary bool) float64 {
	power := float64(strings.Index(" kmgt", strings.ToLower(prefix)))
	if binary {
		return math.Pow(1024, power)
	}
	return math.Pow(1000, power)
}

// agree reports whether two figures can be the same to within a share of them.
func agree(a, b Figure, share float64) bool {
	return a.Least() <= b.Most()*(1+share) && b.Least() <= a.Most()*(1+share)
}

// per divides by a figure that is not zero.
func per(amount float64, by Figure) Figure {
	return Figure{amount / by.Value, amount/by.Least() - amount/by.Value}
}

// ParseTime reads a positive time such as "1.2us" or "0,5 msec", keeping its precision.
func ParseTime(text string) (Figure, error) {
	cell := quantity().FindStringSubmatch(text)
	if cell == nil || strings.Count(cell[1], ".")+strings.Count(cell[1], ",") > 1 || eitherWay().MatchString(cell[1]) && strings.Contains(cell[1], ",") {
		return Figure{}, fmt.Errorf("has the unclear number %q: write it with a decimal point and no separators", text)
	}
	f := figure(cell[1]).times(timeUnit(cell[2]))
	if f.Value <= 0 || f.Value > maxFigure {
		return Figure{}, fmt.Errorf("has %q, which is no latency", text)
	}
	return f, nil
}
