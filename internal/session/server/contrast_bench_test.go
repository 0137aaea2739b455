package server

import (
	"math"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/session/prober"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// twin is UDP under another name, so it differs from UDP by nothing.
type twin struct{ socket.UDP }

func (twin) Name() record.Layer { return "twin" }

func BenchmarkTargetContrasts(b *testing.B) {
	const runs = 30
	layers := []probe.Layer{socket.UDP{}, twin{}, socket.TCP{}}
	far := onLoopback(b, layers...)
	var paired, apart []float64
	different := 0
	for range runs {
		summary, err := analysis.SummarizeRun(func(handle func(record.Entry) error) error {
			return run(b.Context(), far, prober.Plan{Layers: layers}, handle)
		})
		must(b, err)
		if d := summary.Contrasts[0].Difference; d.Low > 0 || d.High < 0 {
			different++
		}
		d, udp, tcp := summary.Contrasts[1].Difference, summary.Series[0].BareRTT.P50, summary.Series[2].BareRTT.P50
		paired = append(paired, float64(d.High-d.Low)/2)
		apart = append(apart, math.Hypot(float64(udp.High-udp.Low), float64(tcp.High-tcp.Low))/2)
	}
	slices.Sort(paired)
	slices.Sort(apart)
	target.Show(b, "paired-reach-ns", paired[runs/2])
	target.Show(b, "unpaired-reach-ns", apart[runs/2])
	target.AtMost(b, "twins-called-different-%", 100*float64(different)/runs, 10)
}
