package claim

import (
	"fmt"
	"strings"
	"testing"
)

func (c Claim) summary() string {
	size, sign := "", "<="
	if c.Size != nil {
		size = fmt.Sprint(*c.Size)
	}
	if c.AtLeast {
		sign = ">="
	}
	return strings.Join(strings.Fields(fmt.Sprintf("%s %s %s %s %s %s %s %s %s %.0f",
		c.Layer, c.Operation, c.Wait, size, c.Part, c.Framing, c.Statistic, c.Convention, sign, c.Limit.Value)), " ")
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"1.2us half-rtt":                         "p50 half-rtt <= 1200",
		"verbs p50 half-rtt <= 1.2us":            "verbs p50 half-rtt <= 1200",
		"TCP p99.9 RTT<40 µs":                    "tcp p999 rtt <= 40000",
		"udp 1K stack mean full-rtt ≥ 0,5 usec":  "udp 1024 stack mean rtt >= 500",
		"verbs rc-read spin size=8 rtt <= 2us":   "verbs rc-read spin 8 p50 rtt <= 2000",
		"600 ns half round trip at 8 bytes":      "8 p50 half-rtt <= 600",
		"eth 64B network median rtt/2 < 1ms":     "eth 64 network p50 half-rtt <= 1000000",
		"2us <= udp rtt":                         "udp p50 rtt >= 2000",
		"switch lifo <= 300ns":                   "switch lifo p50 <= 300",
		"roce-emu p99 rtt<=0.1ms":                "roce-emu p99 rtt <= 100000",
		"udp size=4M p50 rtt <= 5 milliseconds ": "udp 4194304 p50 rtt <= 5000000",

		"switch: 450ns":                          "switch p50 <= 450",
		"MPI latency of 1us (half RTT).":         "mpi p50 half-rtt <= 1000",
		"sub-2us RDMA round-trip time @ 64-byte": "verbs 64 p50 rtt <= 2000",
		"99.9th percentile rtt is under 40us":    "p999 rtt <= 40000",
		"rtt no more than 5us":                   "p50 rtt <= 5000",
		"rtt no less than 5us":                   "p50 rtt >= 5000",
		"rtt at least 5us":                       "p50 rtt >= 5000",
		"rtt = 5ms for size=10M":                 "10485760 p50 rtt <= 5000000",
	} {
		if c, err := Parse(text); err != nil || c.summary() != want {
			t.Errorf("%q: got %q, %v; want %q", text, c.summary(), err, want)
		}
	}
	for text, cause := range map[string]string{
		"1.2us":                  "'1.2us half-rtt' or '1.2us rtt'",
		"1.2us one-way":          "'1.2us half-rtt' or '1.2us rtt'",
		"udp stack p50 <= 3us":   "half or a full",
		"1.2 half-rtt":           "one time with its unit",
		"1us <= rtt <= 2us":      "one time with its unit",
		"1,200ns rtt":            "unclear number",
		"0us rtt":                "no latency",
		"-1us rtt":               `unknown word "-"`,
		"udp p95 rtt <= 3us":     `unknown word "p95"`,
		"1us half-rtt at 100G":   "--link",
		"25GbE rtt <= 9us":       "--link",
		"1.5KB rtt <= 9us":       "bad size",
		"rtt 9us below 1K":       `unknown word "below"`,
		"rtt not under 9us":      `unknown word "not"`,
		"udp tcp rtt <= 3us":     "contradicts",
		"half-rtt rtt <= 3us":    "contradicts",
		"udp lifo rtt <= 3us":    "about the switch",
		strings.Repeat("x", 201): "200 characters",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", text, err, cause)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("verbs rc-send 64B p50 half-rtt <= 1.2us")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := Parse(text); err == nil && (c.Limit.Value <= 0 || c.Convention == "" && c.Part != Switch) {
			t.Fatalf("accepted %+v", c)
		}
	})
}
