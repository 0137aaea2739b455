package export

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/report/text"
)

// Pairs writes a row for each pair and series of a mesh. What was not measured is left empty.
func Pairs(out io.Writer, m *fabric.Mesh, series []*fabric.Series) error {
	w := csv.NewWriter(out) // keeps its first error
	_ = w.Write(strings.Fields("client server client_name server_name layer operation size_bytes sent lost " +
		"min_ns p50_ns p99_ns p999_ns max_ns mean_ns network_ns stack_ns userspace_ns unattributed_ns alone_p50_ns " +
		"bits_per_second error rail"))
	for _, s := range series {
		for i := range s.Pairs {
			p := &s.Pairs[i]
			row := []string{
				fmt.Sprint(p.Client), fmt.Sprint(p.Server), inert(m.Names[p.Client]), inert(m.Names[p.Server]),
				inert(string(s.Layer)), inert(string(s.Operation)), fmt.Sprint(s.Size), fmt.Sprint(p.Sent),
				fmt.Sprint(p.Lost),
			}
			r, t, alone := p.RTT, p.Typical, cmp.Or(s.Alone(p), &fabric.Pair{}).RTT.P50
			for _, d := range []time.Duration{r.Min, r.P50, r.P99, r.P999, r.Max, r.Mean, t.Network, t.Stack,
				t.Userspace, t.Unattributed, alone} {
				row = append(row, measured(float64(d), 0, ""))
			}
			_ = w.Write(append(row, measured(float64(p.Bandwidth), 0, ""), inert(p.Failure()), inert(s.Rail)))
		}
	}
	w.Flush()
	return w.Error()
}

func measured(value float64, decimals int, missing string) string {
	if value == 0 {
		return missing
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// Quantity is what a matrix holds.
type Quantity string

// The quantities.
const (
	Latency   Quantity = "latency"   // the median round trip in microseconds
	Bandwidth Quantity = "bandwidth" // in Gbit/s
)

// Choose returns the series whose name is given, or else all.
func Choose(m *fabric.Mesh, name string) ([]*fabric.Series, error) {
	var names []string
	for _, s := range m.Series {
		if strings.EqualFold(s.Name(), strings.Join(strings.Fields(strings.ReplaceAll(name, "/", " ")), " ")) {
			return []*fabric.Series{s}, nil
		}
		names = append(names, strconv.Quote(s.Name()))
	}
	if name != "" || len(names) == 0 {
		return nil, fmt.Errorf("the mesh has no series %q: it has %s", name, cmp.Or(strings.Join(names, ", "), "none"))
	}
	return m.Series, nil
}

// Matrix is one quantity of one series between every two nodes. A round trip is
// the same from either end, so it is symmetric.
type Matrix struct {
	Title  string
	names  []string
	values []float32 // 0 where there is none
}

// NewMatrix takes the smallest size among the series for latency, and the largest for bandwidth.
func NewMatrix(m *fabric.Mesh, series []*fabric.Series, quantity Quantity) Matrix {
	bySize := func(a, b *fabric.Series) int { return cmp.Compare(a.Size, b.Size) }
	s, unit := slices.MinFunc(series, bySize), "median round trip in us"
	if quantity == Bandwidth {
		s, unit = slices.MaxFunc(series, bySize), "ping-pong bandwidth in Gbit/s"
	}
	n := len(m.Names)
	matrix := Matrix{Title: text.Clean(s.Name()) + ", " + unit, names: m.Names, values: make([]float32, n*n)}
	for i := range s.Pairs {
		p := &s.Pairs[i]
		value := float32(p.RTT.P50) / 1e3
		if quantity == Bandwidth {
			value = p.Bandwidth / 1e9
		}
		matrix.values[int(p.Client)*n+int(p.Server)], matrix.values[int(p.Server)*n+int(p.Client)] = value, value
	}
	return matrix
}

func (m Matrix) row(node int, missing string) (cells []string) {
	const digits = 5
	for _, value := range m.values[node*len(m.names):][:len(m.names)] {
		decimals := max(0, digits-1-int(math.Floor(math.Log10(max(float64(value), 1e-9)))))
		cells = append(cells, measured(float64(value), decimals, missing))
	}
	return cells
}

// CSV has the nodes' names in its first row and column.
func (m Matrix) CSV(out io.Writer) error {
	w := csv.NewWriter(out)
	head := []string{inert(m.Title)}
	for _, name := range m.names {
		head = append(head, inert(name))
	}
	_ = w.Write(head)
	for node := range m.names {
		_ = w.Write(append([]string{head[node+1]}, m.row(node, "")...))
	}
	w.Flush()
	return w.Error()
}

// Gnuplot writes what "splot FILE matrix" reads.
func (m Matrix) Gnuplot(out io.Writer) error {
	_, err := fmt.Fprintf(out, "# %s\n# nodes: %s\n", m.Title, text.Clean(strings.Join(m.names, " ")))
	for node := 0; node < len(m.names) && err == nil; node++ {
		_, err = fmt.Fprintln(out, strings.Join(m.row(node, "NaN"), " "))
	}
	return err
}
