package physics

import (
	"math"
	"testing"
)

func TestParseLink(t *testing.T) {
	for name, gigabits := range map[string]float64{
		"10G": 10, "1GbE": 1, "25 Gb/s": 25, "2.5gbe": 2.5, "100 Gbps": 100, "100M": 0.1, "10000Mb/s": 10, "10 Gbit/s": 10,
		"GigE": 1, "10GigE": 10, "Gigabit Ethernet": 1, "10 Gigabit Ethernet": 10, "Fast Ethernet": 0.1, "40G RoCE": 40,
		"1000BASE-T": 1, "10GBASE-SR": 10, "Omni-Path": 100, "1.6T": 1600,
		"SDR": 8, "ddr": 16, "QDR": 32, "FDR10": 40, "FDR-10": 40, "FDR": 54.55, "FDR14": 54.55, "EDR": 100, "HDR": 200, "HDR100": 100,
		"NDR200": 200, "NDR": 400, "XDR": 800, "InfiniBand EDR": 100, "40G QDR": 32, "100 Gb/sec (4X EDR)": 100, "4xQDR": 32, "12x DDR": 48,
		"2x10G": 20, "2 x 25GbE": 50, "2xEDR": 200, "4xHDR100": 400, "4x25G": 100, "8xHDR": 1600, "8x NDR": 3200,
		"10G-BaseT": 10, "dual 10G": 20, "10Gx2": 20, "25GbE x 4": 100, "10GBASE-CX4": 10,
	} {
		if link, err := ParseLink(name); err != nil || math.Abs(float64(link.Rate)/1e9-gigabits) > 0.005 {
			t.Errorf("%q: got %v, %v; want %v Gbit/s", name, link, err, gigabits)
		}
	}
	for _, name := range []string{"", "10", "0G", "0x10G", "fibre", "10GB/s", "InfiniBand", "EDR10", "-1G", "QDR or EDR", "4xHDR", "EDR x4", "QDRx4"} {
		if link, err := ParseLink(name); err == nil {
			t.Errorf("%q: got %v, want a refusal", name, link)
		}
	}
}
