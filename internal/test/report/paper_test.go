package reporttest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// repeats writes three runs of UDP at some sizes into a new folder. Each takes 10 us, and a nanosecond more for
// each byte, and the given delay.
func repeats(t *testing.T, name string, delay time.Duration, sizes ...record.Size) string {
	dir := filepath.Join(t.TempDir(), name)
	rig.Must(t, os.Mkdir(dir, 0o700))
	for i := range 3 {
		run := synth.Run{Rounds: 6, PerRound: 40, Seed: uint64(i) + uint64(delay)}
		run.Header.Command = []string{"rawlat", "run", "node2", "--repeat", "3", "-o", name}
		run.Header.Warn("of-all", "every run says this")
		for _, size := range sizes {
			s := synth.Layer(record.UDP, size)
			s.Path = synth.Delayed(synth.Observed(), record.Prober, record.QueueOut, delay+time.Duration(size))
			s.Vary = synth.Exact
			run.Series = append(run.Series, s)
		}
		run.File(t, dir, fmt.Sprint(i, ".rawlat"))
	}
	return dir
}

func TestTheTicketOfAClaim(t *testing.T) {
	runs := repeats(t, "runs", 0, 100, 1000, 4000)
	check := func(flags ...string) *rig.Process {
		command := rig.Rawlat(t, "check", runs)
		command.Args = append(append(command.Args, "--claim", "udp rtt <= 10.5us"), flags...)
		return rig.Start(t, nil, command).Expect(3)
	}
	page := filepath.Join(t.TempDir(), "ticket.html")
	if terminal := check("--html", page); !strings.HasPrefix(terminal.Out(), "refuted\n") ||
		strings.Count(terminal.Err(), "every run says this") != 1 {
		t.Errorf("the terminal has:\n%s%s", terminal.Out(), terminal.Err())
	}
	b := newBrowser(t)
	b.open(t, page)
	wantFigures(t, b, []string{"size-1"}, nil)
	if rows := b.tables(t)["table-claim-1"]; len(rows) != 3 || rows[1][4] != "confirmed" || rows[2][4] != "refuted" {
		t.Errorf("the two sizes that fit a packet have the verdicts %q", rows)
	}
	for medium, text := range map[string]string{
		"page":     evaluate[string](t, b, "document.body.innerText"),
		"markdown": check("--format", "markdown").Out(),
		"latex":    check("--format", "latex").Out(),
	} {
		for _, phrase := range []string{
			"10.5us", "refuted", "11.0", "CI: ", "Latency against size", "14.0", "node1", "node2", "eth0", "10 Gbit/s",
			"3 runs, started ", "rawlat serve", "rawlat run node2", "rawlat check ",
		} {
			if !strings.Contains(text, phrase) {
				t.Errorf("the %s lacks %q:\n%s", medium, phrase, text)
			}
		}
	}
}

func TestSetUpsInOneFigureForAColumn(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "fig")
	before, after := repeats(t, "before", 0, 100), repeats(t, "after", 5*time.Microsecond, 100, 1000)
	for _, width := range []string{"12cm", "column"} { // the second replaces the first
		report := rawlat(t, "report --figure-format svg,pdf,png --figure-width", width, "--figures", dir, before, after)
		if strings.Count(report.Err(), "every run says this") != 1 {
			t.Errorf("six runs raise one warning:\n%s", report.Err())
		}
	}
	figure := filepath.Join(dir, "set-ups.pdf")
	rig.Start(t, nil, rig.Command(t, "pdfinfo", figure)).Expect(0, "Page size: 239.76 x")
	rig.Start(t, nil, rig.Command(t, "pdftotext", figure, "-")).Expect(0, "udp 100, before", "udp 100, after", "10.1", "15.1")
	captions, err := os.ReadFile(filepath.Join(dir, "captions.tex"))
	rig.Must(t, err)
	for _, phrase := range []string{"{set-ups}", "before: node1 (ixgbe, 10 Gbit/s, MTU 1500) to node2", "Linux 6.12.0", "in 3 runs"} {
		if !strings.Contains(string(captions), phrase) {
			t.Errorf("the captions lack %q:\n%s", phrase, captions)
		}
	}
	rig.Start(t, nil, rig.Rawlat(t, "report --figure-width 2cm --figures", dir, before)).Expect(2, "from 7cm to 50cm")
}

// Every figure, laid out for a column, has its texts whole and apart.
func TestFiguresAtAColumnsWidth(t *testing.T) {
	run := synth.Run{Series: forty().Series[:12], PerRound: 120}
	report := rawlat(t, "report --figures . --figure-width column", run.File(t, t.TempDir(), "run.rawlat"))
	files, _ := filepath.Glob(filepath.Join(report.Dir, "*.svg"))
	page := "<!DOCTYPE html><link rel=icon href=data:,><style>svg{width:600px;height:auto}</style>"
	for _, file := range files {
		svg, err := os.ReadFile(file)
		rig.Must(t, err)
		page += fmt.Sprintf(`<figure id="figure-%s"><div>%s</div></figure>`, strings.TrimSuffix(filepath.Base(file), ".svg"), svg)
	}
	path := filepath.Join(report.Dir, "all.html")
	rig.Must(t, os.WriteFile(path, []byte(page), 0o600))
	b := newBrowser(t)
	b.open(t, path)
	wantFigures(t, b, []string{"breakdown", "journey-1", "tail", "size", "load", "path-1"}, nil)
}
