package compat

import (
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestOldServeIsOneOfSeveralBoxes(t *testing.T) {
	sideBySide(t, func(t *testing.T, old, now program) {
		c := rig.NewChain(t, 3)
		now.serve(t, c.Reflector)
		for i, server := range []program{now, old, now} {
			server.serve(t, c.Boxes[i])
		}
		e := ends{Net: c.Net, near: now}
		for _, s := range e.measure(t, 4, record.SourceEBPF, c.Via(1, 2, 0)) {
			var order []string
			for _, hop := range s.Hops {
				order = append(order, hop.Address)
			}
			if !slices.Equal(order, c.Addresses) {
				t.Errorf("%s crosses %q", s.ID, order)
			}
		}
		// A run through one box stays one that the release reads.
		run := e.run(t, "--layers udp", c.Via(1)).Expect(0)
		header := run.Summary().Header
		if !slices.ContainsFunc(header.Notes, func(note string) bool {
			return header.Codes[note] == code.OldPeer && strings.Contains(note, c.Addresses[1]) && strings.Contains(note, "tunnels")
		}) {
			t.Errorf("the notes are %q", header.Notes)
		}
		old.start(t, nil, "report", run.File()).Expect(0, "(switch)")
	})
}
