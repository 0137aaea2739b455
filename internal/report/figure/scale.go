package figure

import (
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/plot/vg"
)

// Axis says how one quantity is laid out.
type Axis struct {
	Title string // with the unit
	Log   bool   // a linear axis always includes zero
	// Ticks replaces the usual ones. Those that would collide are left out.
	Ticks []Tick
}

// Tick is a labelled value.
type Tick struct {
	Value float64
	Label string
}

// scale maps an axis' values onto a stretch of the canvas.
type scale struct {
	Axis
	low, high float64
	from, to  vg.Length
}

func known(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

func (a Axis) shows(value float64) bool { return known(value) && (!a.Log || value > 0) }

// over returns the scale that holds all the values which the axis can show.
func (a Axis) over(values []float64, from, to vg.Length) scale {
	s := scale{a, math.Inf(1), math.Inf(-1), from, to}
	if !a.Log {
		s.low, s.high = 0, 0
	}
	for _, value := range values {
		if a.shows(value) {
			s.low, s.high = min(s.low, value), max(s.high, value)
		}
	}
	switch {
	case s.low > s.high:
		s.low, s.high = 1, 10
	case s.low == s.high && a.Log:
		s.low, s.high = s.low/2, s.high*2
	case s.low == s.high:
		s.high = 1
	}
	return s
}

// rounded widens the scale to round values, so that ticks enclose the data.
func (s scale) rounded() scale {
	if !s.Log {
		step := s.step()
		s.low, s.high = step*math.Floor(s.low/step), step*math.Ceil(s.high/step)
		return s
	}
	ladder := s.ladder()
	for _, value := range ladder {
		if value >= s.high {
			s.high = value
			break
		}
	}
	for _, value := range slices.Backward(ladder) {
		if value <= s.low {
			s.low = value
			break
		}
	}
	return s
}

// ladder lists round values for a logarithmic scale, from below it to above it.
func (s scale) ladder() (values []float64) {
	factors := []float64{1}
	if perDecade := s.length() / math.Log10(s.high/s.low); perDecade > 140 {
		factors = []float64{1, 1.5, 2, 3, 5, 7}
	} else if perDecade > 45 {
		factors = []float64{1, 2, 5}
	}
	for decade := int(math.Floor(math.Log10(s.low))); decade <= int(math.Log10(s.high))+1; decade++ {
		for _, factor := range factors {
			values = append(values, factor*math.Pow10(decade))
		}
	}
	return values
}

// roundUp returns the next of 1, 2, 5, 10, 20 and so on.
func roundUp(value float64) float64 {
	decade := math.Pow(10, math.Floor(math.Log10(value)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*decade >= value*(1-1e-9) {
			return factor * decade
		}
	}
	return 10 * decade
}

// place keeps a value within the scale.
func (s scale) place(value float64) vg.Length {
	value = min(max(value, s.low), s.high)
	share := (value - s.low) / (s.high - s.low)
	if s.Log {
		share = math.Log(value/s.low) / math.Log(s.high/s.low)
	}
	return s.from + vg.Length(share)*(s.to-s.from)
}

func (s scale) length() float64 { return math.Abs(float64(s.to - s.from)) }

func (s scale) step() float64 {
	const room = 36
	return roundUp((s.high - s.low) / min(8, max(2.5, s.length()/room)))
}

func (s scale) ticks() (ticks []Tick) {
	add := func(tick Tick) {
		if slack := 1e-9 * math.Abs(tick.Value); tick.Value >= s.low-slack && tick.Value <= s.high+slack {
			ticks = append(ticks, tick)
		}
	}
	switch {
	case s.Ticks != nil:
		for _, tick := range s.Ticks {
			add(tick)
		}
	case s.Log:
		for _, value := range s.ladder() {
			add(tickAt(value))
		}
	default:
		for n := math.Ceil(s.low/s.step() - 1e-9); n*s.step() <= s.high*(1+1e-9); n++ {
			add(tickAt(n * s.step()))
		}
	}
	return ticks
}

func tickAt(value float64) Tick {
	if value == 0 {
		return Tick{0, "0"} // not "-0"
	}
	return Tick{value, strconv.FormatFloat(value, 'f', -1, 32)}
}

// legibleTicks keeps every second, third or further tick, until their labels are apart.
func (s scale) legibleTicks() []Tick {
	all := s.ticks()
strides:
	for stride := 1; ; stride++ {
		var kept []Tick
		taken := vg.Length(math.Inf(-1))
		for i := 0; i < len(all); i += stride {
			x, half := s.place(all[i].Value), Small.Width(all[i].Label)/2
			if x-half >= taken+5 {
				kept, taken = append(kept, all[i]), x+half
			} else if stride < 4 {
				continue strides
			}
		}
		return kept
	}
}

// axisHeight is the room that xAxis takes.
const axisHeight vg.Length = 28

// xAxis draws grid lines from top to bottom, and the labels below them.
func (c Canvas) xAxis(s scale, top, bottom vg.Length) {
	for _, tick := range s.legibleTicks() {
		x := s.place(tick.Value)
		c.Rule(x, top, x, bottom+2, grid)
		c.Text(Small.Centred(), x, bottom+8, tick.Label)
	}
	c.caption(Plain, (s.from+s.to)/2, bottom+21, s.Title)
}

// yAxis draws grid lines from left to right, and the labels left of them.
func (c Canvas) yAxis(s scale, left, right vg.Length) {
	taken := vg.Length(math.Inf(1))
	for _, tick := range s.ticks() {
		if y := s.place(tick.Value); y < taken-10 {
			taken = y
			c.Rule(left-2, y, right, y, grid)
			c.Text(Small.Right(), left-4, y, tick.Label)
		}
	}
}
