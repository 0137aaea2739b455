package reporttest

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// series is the part of --json that a page is checked against.
type series struct {
	Name string
	Bare struct {
		P50, P99  float64
		Intervals map[string][2]float64
	} `json:"bare_rtt_ns"`
	Typical struct {
		RTT   float64 `json:"rtt_ns"`
		Steps []struct {
			Component, Host string
			Mean            float64 `json:"mean_ns"`
		}
	}
}

func TestThePageInChromium(t *testing.T) {
	b := newBrowser(t)
	t.Run("a careless page is noticed", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "careless.html")
		rig.Must(t, os.WriteFile(path, []byte(`<img src="absent.png"><script>throw Error("oops")</script>`), 0o600))
		if requests, complaints := b.load(t, path); len(requests) != 1 || !strings.Contains(strings.Join(complaints, ""), "oops") {
			t.Errorf("the requests are %q and the complaints %q", requests, complaints)
		}
	})
	t.Run("lab", func(t *testing.T) {
		run := rawlat(t, "lab --wait block --count 2200 --json --html lab.html")
		b.open(t, filepath.Join(run.Dir, "lab.html"))
		wantFiguresOfJSON(t, b, run.Out())
		wantFigures(t, b, []string{"breakdown", "journey-1", "tail", "distribution", "timeline", "probe-effect"}, []string{"size", "load", "pairs", "rate"})
		text := evaluate[string](t, b, "document.body.innerText")
		for _, phrase := range []string{"The median UDP round trip of 64 B takes", "Hosts and path", "rawlat lab --wait block --count 2200"} {
			if !strings.Contains(text, phrase) {
				t.Errorf("the page lacks %q", phrase)
			}
		}
	})
	for name, run := range map[string]synth.Run{"one series": {Series: forty().Series[:1], PerRound: 120}, "forty series": forty()} {
		t.Run(name, func(t *testing.T) {
			report := rawlat(t, "report --json --html run.html", run.File(t, t.TempDir(), "run.rawlat"))
			b.open(t, filepath.Join(report.Dir, "run.html"))
			wantFiguresOfJSON(t, b, report.Out())
			if swept := []string{"size", "load"}; len(run.Series) > 1 {
				wantFigures(t, b, swept, nil)
			} else {
				wantFigures(t, b, nil, swept)
			}
		})
	}
}

// forty is four layers at five sizes, idle and under load.
func forty() synth.Run {
	run := synth.Run{PerRound: 120}
	for i, layer := range []record.Layer{record.UDP, record.TCP, record.Eth, record.RoCEEmu} {
		for size := record.Size(64); size <= 1024; size *= 2 {
			for load := range 2 {
				s := synth.Layer(layer, size)
				s.ID, s.Conditions.Load = s.ID+record.SeriesID(fmt.Sprint("/", load)), load
				s.Path = synth.Delayed(synth.Observed(), record.Prober, record.QueueOut, time.Duration(i)*2*time.Microsecond)
				s.Path = synth.Delayed(s.Path, record.Observer, record.DevOut, time.Duration(size)+time.Duration(load)*8*time.Microsecond)
				run.Series = append(run.Series, s)
			}
		}
	}
	return run
}

func number(text string) float64 {
	value, err := strconv.ParseFloat(strings.ReplaceAll(text, ",", ""), 64)
	if err != nil {
		return math.NaN()
	}
	return value
}

// wantRounded checks a cell in microseconds, of three digits or two decimals, against nanoseconds.
func wantRounded(t *testing.T, what, cell string, nanos float64) {
	t.Helper()
	if want := nanos / 1e3; !(math.Abs(number(cell)-want) <= max(0.0051*want, 0.0051)) {
		t.Errorf("%s is %q on the page and %v ns in the JSON", what, cell, nanos)
	}
}

func wantFiguresOfJSON(t *testing.T, b *browser, document string) {
	t.Helper()
	var run struct{ Series []series }
	rig.Must(t, json.Unmarshal([]byte(document), &run))
	rows, bars := b.tables(t)["table-round-trips"], b.figures(t)["figure-breakdown"]
	if len(run.Series) == 0 || len(rows) != len(run.Series)+1 {
		t.Fatalf("%d series have the table %q", len(run.Series), rows)
	}
	for i, s := range run.Series {
		p50, p99 := slices.Index(rows[0], "p50"), slices.Index(rows[0], "p99")
		row := rows[i+1]
		low, high, _ := strings.Cut(row[p50+1], "–")
		wantRounded(t, s.Name+" p50", row[p50], s.Bare.P50)
		wantRounded(t, s.Name+" p99", row[p99], s.Bare.P99)
		wantRounded(t, s.Name+" lower bound", low, s.Bare.Intervals["p50"][0])
		wantRounded(t, s.Name+" upper bound", high, s.Bare.Intervals["p50"][1])
		if s.Typical.RTT > 0 {
			wantBar(t, bars, s)
		}
	}
}

var colours = map[string]string{
	"switch": "rgb(8, 40, 77)", "network": "rgb(74, 159, 216)", "stack": "rgb(245, 196, 81)",
	"userspace": "rgb(0, 138, 98)", "unattributed": "rgb(180, 180, 180)",
}

// wantBar reads a bar as a person does: by its label, its colours and the axis under it.
func wantBar(t *testing.T, d drawing, s series) {
	t.Helper()
	label := slices.IndexFunc(d.Texts, func(text shape) bool { return strings.TrimRight(text.Text, " *") == s.Name })
	zero := slices.IndexFunc(d.Texts, func(text shape) bool { return text.Text == "0" })
	if label < 0 || zero < 0 {
		t.Fatalf("the breakdown has no bar for %s, or no axis", s.Name)
	}
	pixelsPerNano := (d.Texts[zero+1].x() - d.Texts[zero].x()) / (1e3 * number(d.Texts[zero+1].Text))
	want, drawn := map[string]float64{}, map[string]float64{}
	for _, step := range s.Typical.Steps {
		if step.Host == "observer" {
			step.Component = "switch"
		}
		want[colours[step.Component]] += step.Mean * pixelsPerNano
	}
	for _, path := range d.Paths {
		if y := d.Texts[label].y(); path.Top < y && y < path.Bottom {
			drawn[path.Fill] += path.Right - path.Left
		}
	}
	for component, colour := range colours {
		// Parts are set off from each other by a pixel.
		if !(math.Abs(drawn[colour]-want[colour]) < 2) {
			t.Errorf("%s: %s is drawn %.1f pixels wide, and the JSON makes it %.1f", s.Name, component, drawn[colour], want[colour])
		}
	}
}

// wantFigures checks which figures there are, and that every text of each can be read.
func wantFigures(t *testing.T, b *browser, present, absent []string) {
	t.Helper()
	figures := b.figures(t)
	for _, name := range slices.Concat(present, absent) {
		if _, drawn := figures["figure-"+name]; drawn != slices.Contains(present, name) {
			t.Errorf("the figures are %q; want %q and not %q", slices.Sorted(maps.Keys(figures)), present, absent)
		}
	}
	for name, d := range figures {
		for i, a := range d.Texts {
			if a.Left < d.Frame.Left || a.Right > d.Frame.Right || a.Top < d.Frame.Top || a.Bottom > d.Frame.Bottom {
				t.Errorf("%s cuts off %q", name, a.Text)
			}
			for _, other := range d.Texts[:i] {
				if min(a.Right, other.Right)-max(a.Left, other.Left) > 1 && min(a.Bottom, other.Bottom)-max(a.Top, other.Top) > 2 {
					t.Errorf("%s writes %q over %q", name, a.Text, other.Text)
				}
			}
		}
	}
	if evaluate[bool](t, b, "document.documentElement.scrollWidth > innerWidth") {
		t.Error("the page is wider than the window")
	}
}

func TestFiguresInEveryFormat(t *testing.T) {
	file := synth.Run{Series: forty().Series[:1], PerRound: 120}.File(t, t.TempDir(), "run.rawlat")
	dir := filepath.Join(rawlat(t, "report --figures fig --figure-format svg,pdf,png", file).Dir, "fig")
	for _, name := range []string{"breakdown", "journey-1", "tail", "distribution", "timeline", "probe-effect"} {
		for extension, start := range map[string]string{".svg": "<svg", ".pdf": "%PDF-", ".png": "\x89PNG"} {
			if data, err := os.ReadFile(filepath.Join(dir, name+extension)); err != nil || !strings.HasPrefix(string(data), start) {
				t.Errorf("%s starts with %.8q: %v", name+extension, data, err)
			}
		}
	}
	rig.Start(t, nil, rig.Command(t, "pdftotext", filepath.Join(dir, "breakdown.pdf"), "-")).Expect(0, "udp 64", "typical round trip (µs)")
}
