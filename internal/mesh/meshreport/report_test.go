package meshreport

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/export"
	"github.com/rawlat/rawlat/rawlat/record"
)

func read(nodes int, steps ...record.Step) (*fabric.Mesh, error) {
	header := record.Header{Kind: record.KindMesh, Mesh: &record.Mesh{}}
	for node := range nodes {
		header.Mesh.Nodes = append(header.Mesh.Nodes, record.Node{Host: record.Host{Name: fmt.Sprint("n", node)}})
	}
	var file bytes.Buffer
	writer, err := record.NewWriter(&file, header)
	for i := 0; i < len(steps) && err == nil; i++ {
		err = writer.Write(record.Entry{Step: &steps[i]})
	}
	if err != nil || writer.Write(record.Entry{Trailer: &record.Trailer{}}) != nil {
		return nil, err
	}
	reader, err := record.NewReader(&file)
	if err != nil {
		return nil, err
	}
	return fabric.Read(reader)
}

// allPairs takes 20 us between any two nodes, unless change says otherwise.
func allPairs(nodes int, recheck bool, change func(*record.Pair)) (step record.Step) {
	for a := range nodes {
		for b := range a {
			pair := record.Pair{Client: a, Server: b, Layer: record.UDP, Size: 64, Sent: 100, RTT: &record.Spread{Min: 19e3, P50: 20e3}}
			change(&pair)
			step.Pairs, step.Recheck = append(step.Pairs, pair), recheck
		}
	}
	return step
}

func TestFindings(t *testing.T) {
	const sound = "No node or pair stands out"
	same := func(*record.Pair) {}
	slowIf := func(applies func(*record.Pair) bool) func(*record.Pair) {
		return func(p *record.Pair) {
			if applies(p) {
				p.RTT = &record.Spread{Min: 59e3, P50: 60 * time.Microsecond}
			}
		}
	}
	path := slowIf(func(p *record.Pair) bool { return p.Client == 2 && p.Server == 1 })
	node := slowIf(func(p *record.Pair) bool { return p.Client == 2 || p.Server == 2 })
	loses := func(p *record.Pair) { p.Lost = 2 }
	roundTrips := func(spread record.Spread, peer int) func(*record.Pair) {
		return func(p *record.Pair) {
			if p.Client == 2 && p.Server == peer || peer < 0 && (p.Client == 2 || p.Server == 2) {
				p.RTT = &spread
			}
		}
	}
	const everyone = -1
	resent := record.Spread{Min: 19e3, P50: 20e3, Mean: 2e6, Max: 204 * time.Millisecond}
	cable, route := roundTrips(resent, everyone), roundTrips(resent, 1)
	crawls, brief := roundTrips(record.Spread{Min: 420e6, Max: 700e6}, everyone), roundTrips(record.Spread{Min: 19e3, Max: 30e3}, everyone)
	for _, c := range []struct {
		nodes           int
		together, alone func(*record.Pair)
		want, not       string
	}{
		{8, same, same, sound, "slow to"},
		{8, node, node, "n2 is slow to everyone: 60", sound},
		{8, node, same, "1 pair or node stood out at first", "slow to"},
		{8, path, path, "n2 to n1 takes 60", sound},
		{8, loses, loses, "100% of the pairs lost exchanges", sound},
		{8, cable, cable, "n2 stalls with most of its peers at udp 64, for up to 204 ms", sound},
		{8, cable, same, "1 pair or node stood out at first", "stalls"},
		{8, route, route, "n2 to n1 stalls", sound},
		{8, crawls, crawls, "n2 is slow to everyone: 420 ms", "stalls"},
		{8, crawls, crawls, "7 pairs were too slow", sound},
		{8, brief, brief, "7 pairs have too few exchanges", sound},
		{3, path, same, "transient", "  contention"},
	} {
		m, err := read(c.nodes, allPairs(c.nodes, false, c.together), allPairs(c.nodes, true, c.alone))
		var out strings.Builder
		if err != nil || document.Terminal(&out, Document(m), false) != nil {
			t.Fatal(err)
		}
		if said := out.String() + strings.Join(m.Warnings, "\n"); !strings.Contains(said, c.want) || strings.Contains(said, c.not) {
			t.Errorf("want %q and not %q in:\n%s", c.want, c.not, said)
		}
	}
}

func TestGapInOneOperationHidesNoFailureInAnother(t *testing.T) {
	step := allPairs(4, false, func(p *record.Pair) {
		if p.Layer, p.Operation = record.Verbs, "rc-send"; p.Client == 2 && p.Server == 1 {
			p.RTT, p.Error = nil, "the queue pair failed"
		}
	})
	step.Gaps = []record.Gap{{Node: 2, Reason: "no datagrams", Layer: record.Verbs, Operation: "ud-send", Size: 64}}
	m, err := read(4, step)
	var out strings.Builder
	if err != nil || document.Terminal(&out, Document(m), false) != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"Gap at n2 at verbs ud-send 64", "verbs rc-send 64: 1 pair failed"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("want %q in:\n%s", want, &out)
		}
	}
}

// FuzzSteps takes any figures, as a node or a file may give them, through everything that is made of a mesh.
func FuzzSteps(f *testing.F) {
	const nodes = 6
	uneven := func(p *record.Pair) {
		p.RTT.P50 += time.Duration(p.Client/3^p.Server/3) * 9e3
		p.Typical.Network, p.Lost = p.RTT.P50-9e3, p.Client/5
	}
	seed, _ := json.Marshal([]record.Step{allPairs(nodes, false, uneven), allPairs(3, true, uneven), {Gaps: []record.Gap{{Node: 1}}}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var steps []record.Step
		if json.Unmarshal(data, &steps) != nil {
			return
		}
		m, err := read(nodes, steps...)
		if err != nil || m == nil {
			return
		}
		var encoded bytes.Buffer
		if err := m.WriteJSON(&encoded); err != nil || !json.Valid(encoded.Bytes()) {
			t.Fatalf("%v\n%s", err, &encoded)
		}
		_ = document.Terminal(io.Discard, Document(m), true)
		for _, s := range m.Series {
			_ = export.NewMatrix(m, []*fabric.Series{s}, export.Bandwidth).CSV(io.Discard)
			if len(s.Distribution) > 0 {
				newHeatMap(m.Names, s).picture()
			}
		}
	})
}

func TestTheBandwidthOfAPairWithoutAMedianIsNotZero(t *testing.T) {
	m, err := read(4, allPairs(4, false, func(p *record.Pair) {
		if p.Size, p.Bandwidth = 1<<20, 8e9; p.Client == 1 {
			p.RTT, p.Bandwidth = &record.Spread{Min: 2e6, Max: 3e6}, 0
		}
	}))
	if err != nil {
		t.Fatal(err)
	}
	if row := (reporter{m}).bandwidth().Rows[0]; row[1].Text != "0.080" || row[5].Text != "8.000" {
		t.Errorf("a pair that takes 100 times as long as the others gives the row %v", row)
	}
}
