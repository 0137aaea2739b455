package compose_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

func TestMain(m *testing.M) { testenv.Main(m) }

// TestCommands runs report and compare on files whose right readings are known.
func TestCommands(t *testing.T) {
	binary := testenv.Binary(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata", UpdateScripts: *update,
		Setup: func(env *testscript.Env) error {
			env.Setenv("RAWLAT", binary)
			layers().File(t, env.WorkDir, "layers.rawlat")
			cut := layers()
			cut.Cut, cut.Rounds, cut.PerRound = true, 3, 100
			cut.File(t, env.WorkDir, "cut.rawlat")
			for side, name := range []string{"direct", "switched"} {
				dir := filepath.Join(env.WorkDir, name)
				if err := os.Mkdir(dir, 0o755); err != nil {
					return err
				}
				for i := range 3 {
					sweep(uint64(3*side+i), side == 1).File(t, dir, fmt.Sprintf("%d.rawlat", i))
				}
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"one-document": func(script *testscript.TestScript, _ bool, _ []string) {
				if !json.Valid([]byte(script.ReadFile("stdout"))) {
					script.Fatalf("stdout is not one JSON document")
				}
			},
		},
	})
}

func layers() synth.Run {
	run := synth.Run{Rounds: 6, PerRound: 400}
	run.Header.Started = time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC) // or it would pass for a copy of the first sweep
	for i, layer := range []record.Layer{record.Eth, record.UDP, record.TCP, record.RoCEEmu} {
		series := synth.Layer(layer, 64)
		series.Path = synth.Delayed(synth.Observed(), record.Prober, record.QueueOut, time.Duration(i)*time.Microsecond)
		series.Vary = synth.Exact
		run.Series = append(run.Series, series)
	}
	run.Series[3].Caveat = "RoCEv2 packets made in software, not RDMA latency"
	run.Header.Skipped = []record.Skip{{Layer: record.Verbs, Reason: "no RDMA device"}}
	return run
}

// sweep is a run over a direct cable, or through a 10G switch that stores, takes 2 us and forwards.
func sweep(seed uint64, switched bool) synth.Run {
	run := synth.Run{Rounds: 6, PerRound: 20, Seed: seed}
	for _, size := range []record.Size{250, 500, 1000} {
		delay := time.Duration(size)*8/10 + time.Duration(seed%3)*10
		if switched {
			delay += 2*time.Microsecond + time.Duration(size)*8/10
		}
		series := synth.Layer(record.UDP, size)
		series.Path, series.Vary = synth.Delayed(synth.Software(), record.Observer, record.DevOut, delay), synth.Exact
		run.Series = append(run.Series, series)
	}
	return run
}
