package units

import "testing"

func TestLengthsAsTyped(t *testing.T) {
	// Zero stands for a refusal.
	for text, want := range map[string]float64{"30m": 30, "0.5 M": 0.5, "30": 30, "2km": 2000, "50cm": 0.5, "-3m": 0, "1,5m": 0, "NaN": 0} {
		if got, err := ParseLength(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("ParseLength(%q) = %v, %v", text, got, err)
		}
	}
}

func TestPercentIsNeverRoundedToAllOrNothing(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 1e-6: "0.0001%", 0.01234: "1.2%", 0.4: "40%", 0.999999: "99.99%", 1: "100%"} {
		if got := Percent(share); got != want {
			t.Errorf("Percent(%v) = %q, want %q", share, got, want)
		}
	}
}
