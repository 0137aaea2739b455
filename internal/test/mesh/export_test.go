package meshtest

import (
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// writeMesh writes three nodes with names that must stay text, of which one pair failed.
func writeMesh(t *testing.T) string {
	path := filepath.Join(rig.OpenDir(t), "mesh.rawlat")
	file, err := os.Create(path)
	rig.Must(t, err)
	defer file.Close()
	plan := &record.Mesh{Pairs: 3}
	for _, name := range []string{"=1+1", "<script>b", "c\x1b[2J\n9 9"} {
		plan.Nodes = append(plan.Nodes, record.Node{Host: record.Host{Name: name}})
	}
	writer, err := record.NewWriter(file, record.Header{Kind: record.KindMesh, Mesh: plan})
	rig.Must(t, err)
	for size, scale := range map[record.Size]time.Duration{64: 1, 1 << 20: 100} {
		pair := func(client, server int, rtt time.Duration) record.Pair {
			rtt *= scale
			return record.Pair{Client: client, Server: server, Layer: record.TCP, Size: size,
				RTT: &record.Spread{Min: rtt, P50: rtt}, Bandwidth: record.BitRate(16 * float64(size) / rtt.Seconds())}
		}
		rig.Must(t, writer.Write(record.Entry{Step: &record.Step{Pairs: []record.Pair{
			pair(0, 1, 10_000), pair(2, 0, 20_500), {Client: 1, Server: 2, Layer: record.TCP, Size: size, Error: "@no route"},
		}}}))
	}
	rig.Must(t, writer.Write(record.Entry{Trailer: &record.Trailer{}}))
	return path
}

func TestMatrices(t *testing.T) {
	path := writeMesh(t)
	export := func(args string) *rig.Process { return rig.Start(t, nil, rig.Rawlat(t, "export", path, args)) }
	for args, want := range map[string]string{
		"--matrix latency":                 "['=1+1  10.000 20.500]",
		"--matrix latency --series tcp/1M": "['=1+1  1000.0 2050.0]",
		"--matrix bandwidth":               "['=1+1  16.777 8.1840]",
		"--format csv --series tcp/64":     "[0 1 '=1+1 <script>b tcp  64 0 0 10000 10000          102400000  ]",
	} {
		rows, err := csv.NewReader(strings.NewReader(export(args).Expect(0).Out())).ReadAll()
		if err != nil || len(rows) != 4 || fmt.Sprint(rows[1]) != want {
			t.Errorf("%s gives %v, %v; want the row %s", args, rows, err, want)
		}
	}
	export("--series udp/64").Expect(1, `"tcp 64"`)

	plot := exec.Command(testenv.Program(t, "gnuplot"), "-e", "set table; splot '/dev/stdin' matrix")
	plot.Stdin = strings.NewReader(export("--format gnuplot").Expect(0).Out())
	rig.Start(t, nil, plot).Expect(0, "1 0 10 i", "0 2 20.5 i")
}

func TestNamesStayText(t *testing.T) {
	p := rig.Start(t, nil, rig.Rawlat(t, "report --detail --html page.html --figures . --figure-format pdf,png", writeMesh(t))).Expect(0, "1 pair failed")
	page, err := os.ReadFile(filepath.Join(p.Dir, "page.html"))
	if err != nil || strings.Contains(string(page), "<script>") || strings.Contains(p.Out(), "\x1b") {
		t.Errorf("a name got through (%v):\n%s", err, p.Out())
	}
}
