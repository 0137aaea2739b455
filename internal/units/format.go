// Package units reads and writes quantities the same way in every command.
package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Time writes a duration with three significant digits, such as "9.42 us".
func Time(d time.Duration) string {
	switch size := d.Abs(); {
	case size < time.Microsecond:
		return fmt.Sprintf("%d ns", d)
	case size < time.Millisecond:
		return Digits(float64(d)/1e3) + " us"
	case size < time.Second:
		return Digits(float64(d)/1e6) + " ms"
	}
	return Digits(d.Seconds()) + " s"
}

// Pinning names the CPUs that a host's loops are pinned to, in the order of its pairs. The value is empty if there are none.
func Pinning(cpus []int) record.Fact {
	return record.Fact{Name: "pinned to CPUs", Value: strings.Trim(fmt.Sprint(cpus), "[]")}
}

// Digits writes a number with three significant digits, or all its whole ones.
func Digits(value float64) string {
	decimals := 2
	if size := math.Abs(value); size >= 99.95 {
		decimals = 0
	} else if size >= 9.995 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// Size writes a message size as ParseSizes reads it, such as "64" or "4M".
func Size(size record.Size) string {
	switch {
	case size > 0 && size%(1<<20) == 0:
		return fmt.Sprintf("%dM", size>>20)
	case size > 0 && size%(1<<10) == 0:
		return fmt.Sprintf("%dK", size>>10)
	}
	return strconv.Itoa(int(size))
}

// scaled returns a value below 1000 and its SI prefix, as far as the prefixes go.
func scaled(value float64, prefixes ...string) (_ float64, prefix string) {
	for _, next := range prefixes {
		if value >= 999.5 {
			value, prefix = value/1000, next
		}
	}
	return value, prefix
}

// Bytes writes an amount of traffic such as "512 B" or "40.1 MB".
func Bytes(n uint64) string {
	if value, prefix := scaled(float64(n), "k", "M", "G", "T"); prefix != "" {
		return Digits(value) + " " + prefix + "B"
	}
	return fmt.Sprintf("%d B", n)
}

// BitRate writes a speed such as "35.5 Gbit/s" or "10 Gbit/s".
func BitRate(rate record.BitRate) string {
	value, prefix := scaled(float64(rate), "k", "M", "G")
	if value == math.Trunc(value) {
		return fmt.Sprintf("%.0f %sbit/s", value, prefix)
	}
	return Digits(value) + " " + prefix + "bit/s"
}

// Count writes a whole number with thousands separators.
func Count[T int | int64](n T) string {
	text := strconv.FormatInt(int64(n), 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Counted writes a number with its noun: "1 round", "2,000 rounds".
func Counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return Count(n) + " " + many
}

// Percent writes a share such as "12%" or "0.05%". Only the whole is "100%".
func Percent(share float64) string {
	percent := 100 * share
	switch {
	case percent > 99 && percent < 100:
		return strconv.FormatFloat(math.Floor(percent*100)/100, 'f', -1, 64) + "%"
	case percent != 0 && math.Abs(percent) < 9.95:
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(percent, 'g', 2, 64), 64)
		return strconv.FormatFloat(rounded, 'f', -1, 64) + "%"
	}
	return strconv.FormatFloat(percent, 'f', 0, 64) + "%"
}

// Cores writes a CPU quota such as "0.2 cores".
func Cores(cores float64) string {
	if cores == 1 {
		return "1 core"
	}
	return strconv.FormatFloat(math.Round(cores*1000)/1000, 'f', -1, 64) + " cores"
}

// SeriesName names a series by its layer, its size unless that is 0, and its conditions.
func SeriesName(layer record.Layer, size record.Size, c record.Conditions) string {
	words := []string{string(layer)}
	add := func(when bool, word string) {
		if when {
			words = append(words, word)
		}
	}
	add(c.Operation != "", string(c.Operation))
	add(size > 0, Size(size))
	add(c.Wait != "", string(c.Wait))
	if c.Rate >= 1000 {
		add(true, strconv.FormatFloat(c.Rate/1000, 'f', -1, 32)+"k/s")
	} else {
		add(c.Rate > 0, strconv.FormatFloat(c.Rate, 'f', -1, 32)+"/s")
	}
	add(c.Poisson, "poisson")
	add(c.Pause > 0, "pause="+strings.Replace(c.Pause.String(), "µ", "u", 1))
	add(c.Load > 0, fmt.Sprintf("load=%d", c.Load))
	add(c.Pairs > 1, fmt.Sprintf("pairs=%d", c.Pairs))
	add(c.Flows > 1, fmt.Sprintf("flows=%d", c.Flows))
	add(c.DSCP > 0, fmt.Sprintf("dscp=%d", c.DSCP))
	add(c.Rail != "", "rail="+c.Rail)
	return strings.Join(words, " ")
}
