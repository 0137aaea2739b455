package claim

import (
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestRunsOfSeveralSetUpsAreToldApart(t *testing.T) {
	var seed uint64
	run := func(topology string, wait record.Wait) runs {
		series := udp(64, synth.Software(), 0)
		series.Conditions.Wait = wait
		seed++
		header := record.Header{Lab: &record.Lab{Topology: topology}}
		return summarize(t, synth.Run{Header: header, Series: []synth.Series{series}, Rounds: 4, Seed: seed})
	}
	spins, again := run("switched", record.Spin), run("switched", record.Spin)
	blocks, direct := run("direct", record.Block), run("direct", record.Spin)
	const averaged = "the runs are averaged as repeats, but are not of one set-up, as they differ in lab topology:"
	for _, test := range []struct {
		runs           runs
		names, warning string
	}{
		{slices.Concat(spins, blocks), "udp 64 spin/udp spin, udp 64 block/udp block",
			"the runs are not of one set-up, as they differ in way of waiting, lab topology:"},
		{slices.Concat(blocks, spins, direct), "udp 64 block/udp block, udp 64 spin/udp spin", averaged},
		{slices.Concat(spins, direct), "udp 64/udp", averaged},
		{slices.Concat(spins, again), "udp 64/udp", ""},
	} {
		names := list.Names(list.Map(Gather(test.runs), func(r Repeats) string { return r[0].Name + "/" + r[0].Sweep }))
		warning := Mixture(test.runs)
		if names != test.names || !strings.HasPrefix(warning, test.warning) || test.warning == "" && warning != "" {
			t.Errorf("got %q and %q, want %q and %q", names, warning, test.names, test.warning)
		}
	}
}
