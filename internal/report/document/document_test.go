package document

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/report/text"
)

func onTerminal(d Document, detail bool) string {
	var out strings.Builder
	_ = Terminal(&out, d, detail)
	return out.String()
}

func TestEachMediumShowsItsLevels(t *testing.T) {
	var d Document
	columns, names := []Cell{Words("name", "row")}, []string{"always", "short", "long", "detail", "page"}
	for level, name := range names {
		d.Add(Level(level), List{Items: []Item{{Text: "block-" + name}}})
		columns = append(columns, Number("head", "column-"+name).At(Level(level)))
	}
	d.Add(Always, Table{Rows: [][]Cell{columns}})
	page, _ := HTML(d)
	for medium, c := range map[string]struct{ out, want string }{
		"terminal":          {onTerminal(d, false), "always short"},
		"terminal --detail": {onTerminal(d, true), "always long detail"},
		"markdown":          {Markdown([]Document{d}, false), "always long page"},
		"latex --detail":    {LaTeX([]Document{d}, true), "always long detail page"},
		"html":              {string(page), "always long detail page"},
	} {
		for _, name := range names {
			for _, mark := range []string{"block-" + name, "column-" + name} {
				if strings.Contains(c.out, mark) != strings.Contains(c.want, name) {
					t.Errorf("%s is wrong about %s:\n%s", medium, mark, c.out)
				}
			}
		}
	}
}

func TestAPageLeavesOutASectionWithNoBlocks(t *testing.T) {
	var d Document
	d.Section("Empty", "")
	d.Add(Always, Table{}, List{}, Verbatim{}, Figure{})
	d.Section("Full", "")
	d.Add(Always, Verbatim{Text: "true"})
	if page, _ := HTML(d); bytes.Contains(page, []byte("Empty")) || !bytes.Contains(page, []byte("<h2>Full</h2>")) {
		t.Errorf("%s", page)
	}
}

func TestAWideTableFitsAndKeepsEveryFigureWithItsMargin(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table Table
		figures := rapid.IntRange(0, 20).Draw(t, "figures")
		for i := range rapid.IntRange(1, 3).Draw(t, "rows") {
			row := []Cell{Words("name", rapid.StringN(1, 100, -1).Draw(t, "name"))}
			for j := range figures {
				row = append(row, Cell{Head: "p50", Text: fmt.Sprintf("%d.%02d", i, j), Margin: "±0.01"})
			}
			table.Add(append(row, Words("words", rapid.StringN(0, 200, -1).Draw(t, "words")))...)
		}
		var d Document
		d.Add(Always, table)
		out := onTerminal(d, false)
		for line := range strings.SplitSeq(out, "\n") {
			if text.Columns(line) > text.Width {
				t.Fatalf("%d columns: %q", text.Columns(line), line)
			}
		}
		for _, row := range table.Rows {
			for _, cell := range row[1 : 1+figures] {
				if !strings.Contains(out, cell.Text+"  "+cell.Margin) {
					t.Fatalf("%s is missing, or parted from its margin:\n%s", cell.Text, out)
				}
			}
		}
	})
}

func TestColourNeedsATerminalAndHonoursNoColor(t *testing.T) {
	pty, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer pty.Close()
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	painted := (&terminal{colour: wantsColour(pty)}).paint(bold, "a")
	if painted != "\x1b[1ma\x1b[0m" || onTerminal(Document{Title: "a"}, false) != "a\n" {
		t.Error("colour should go to a terminal and nowhere else")
	}
	t.Setenv("NO_COLOR", "1")
	if wantsColour(pty) {
		t.Error("NO_COLOR is ignored")
	}
}
