package reporttest

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"html"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/klauspost/compress/zstd"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// markup means something in every medium. Figures shorten a long text, so what matters to them is at its ends.
const (
	markup = `=<x-y>"'></pre></text><script>throw 1</script><img src=x> [a](b) ![c](d) **e** ` + "`f`" +
		` | www.a.invalid \input{g} $h^2$ % & # _ ~ ,";=1 &lt; ]]><x-z/>`
	controls = "\x1b[2J\x1b]0;title\a\r\n\n# i\n\u009b31m\u202e\x00"
)

// structural lists the keys whose values give a file its shape, and are not shown as they are.
var structural = []string{
	"kind", "started", "ended", "seed", "role", "host", "direction", "point", "clock", "answerer", "address", "gateway", "peer", "from", "to",
}

func poison(key string, value any) any {
	switch v := value.(type) {
	case string:
		if !slices.Contains(structural, key) {
			return markup + controls + v + "<x-w>"
		}
	case []any:
		for i := range v {
			v[i] = poison(key, v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = poison(key, v[key])
		}
	}
	return value
}

// hostile writes a result file again, with markup and control characters in every text.
func hostile(t *testing.T, file []byte) string {
	t.Helper()
	text, err := zstd.DecodeTo(nil, file)
	rig.Must(t, err)
	var out bytes.Buffer
	lines := json.NewDecoder(bytes.NewReader(text))
	for lines.UseNumber(); lines.More(); {
		var entry any
		rig.Must(t, lines.Decode(&entry))
		rig.Must(t, json.NewEncoder(&out).Encode(poison("", entry)))
	}
	path := filepath.Join(t.TempDir(), "hostile.rawlat")
	rig.Must(t, os.WriteFile(path, zstd.EncodeTo(nil, out.Bytes()), 0o600))
	return path
}

// wordy is a run in which every optional text is set.
func wordy(seed uint64) []byte {
	facts := []record.Fact{{Name: "fact", Value: strings.Repeat("v", int(seed)), Concern: "concern"}}
	run := synth.Run{Series: forty().Series[:6], Rounds: 6, PerRound: 340, Seed: seed, Header: record.Header{
		Label: "label", Command: []string{"rawlat"}, Hosts: synth.Hosts(),
		Notices: record.Notices{Warnings: []string{"warning"}, Notes: []string{"note"}},
		Skipped: []record.Skip{{Layer: record.Verbs, Reason: "reason"}},
	}}
	run.Header.Hosts[0].Facts = facts
	for i := range run.Series {
		s := &run.Series[i]
		s.Caveat, s.Conditions.Operation, s.Settings, s.Loss = "caveat", "op", map[record.Role][]record.Fact{record.Prober: facts}, 0.001
	}
	return run.Bytes()
}

func TestTextFromAFileStaysText(t *testing.T) {
	b := newBrowser(t)
	first, second, mesh := hostile(t, wordy(1)), hostile(t, wordy(2)), hostile(t, sample(t, record.KindMesh))
	for name, command := range map[string]string{
		"run": "report --detail " + first, "lab": "report --detail " + hostile(t, sample(t, record.KindRun)),
		"mesh": "report --detail " + mesh, "watch": "report --detail " + hostile(t, sample(t, record.KindWatch)),
		"compare": "compare " + first + " " + second, "switch": "compare --switch " + first + " " + second,
	} {
		t.Run(name, func(t *testing.T) {
			report := rawlat(t, command, "--html page.html --figures fig")
			wantPrintable(t, "the terminal", report.Out()+report.Err())
			files, _ := filepath.Glob(filepath.Join(report.Dir, "fig", "*.svg"))
			for _, file := range append(files, filepath.Join(report.Dir, "page.html")) {
				b.open(t, file)
				if tags := evaluate[[]string](t, b, `[...document.querySelectorAll("script, img, x-y, x-z, x-w, parsererror")].map(e => e.tagName)`); len(tags) > 0 {
					t.Errorf("%s has the elements %q", filepath.Base(file), tags)
				}
			}
			wantShown(t, "the page", evaluate[string](t, b, "document.body.textContent"))
			wantPrintable(t, "the JSON", rawlat(t, command, "--json").Out())
			wantTextInMarkdown(t, rawlat(t, command, "--format markdown").Out())
			wantTextInLaTeX(t, rawlat(t, command, "--format latex").Out())
		})
	}
	for name, args := range map[string]string{"exchanges": first, "pairs": mesh, "matrix": mesh + " --matrix latency"} {
		t.Run("csv of "+name, func(t *testing.T) {
			export := rawlat(t, "export", args)
			wantPrintable(t, "the export", export.Out()+export.Err())
			wantTextInCSV(t, export.Out())
		})
	}
}

func wantPrintable(t *testing.T, where, text string) {
	t.Helper()
	if i := strings.IndexFunc(text, func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Cf) }); i >= 0 {
		t.Errorf("%s gets a control character: %.60q", where, text[max(0, i-20):])
	}
}

// wantShown checks that the markup came through letter for letter, but for where lines break.
func wantShown(t *testing.T, where, text string) {
	t.Helper()
	wantPrintable(t, where, text)
	if !strings.Contains(strings.Join(strings.Fields(text), ""), strings.Join(strings.Fields(markup), "")) {
		t.Errorf("%s does not show the text as it is:\n%.2000s", where, text)
	}
}

// wantTextInMarkdown renders with GitHub's own parser, which would pass raw HTML on.
func wantTextInMarkdown(t *testing.T, markdown string) {
	t.Helper()
	cmark := rig.Command(t, "cmark-gfm --unsafe -e table -e autolink -e strikethrough")
	cmark.Stdin = strings.NewReader(markdown)
	page, tag := rig.Start(t, nil, cmark).Expect(0).Out(), regexp.MustCompile(`</?([^\s>]+)[^>]*>`)
	for _, found := range tag.FindAllStringSubmatch(page, -1) {
		if !slices.Contains(strings.Fields("h2 p ul li blockquote strong table thead tbody tr th td pre code"), found[1]) {
			t.Fatalf("the Markdown makes %s", found[0])
		}
	}
	if strings.Contains(page, "<strong>e<") || strings.Contains(page, "<code>f<") {
		t.Error("the Markdown makes emphasis or code of a text")
	}
	wantShown(t, "the Markdown", html.UnescapeString(tag.ReplaceAllString(page, "")))
}

// wantTextInLaTeX takes away all that a table is made of, after which nothing special may be left.
func wantTextInLaTeX(t *testing.T, latex string) {
	t.Helper()
	wantPrintable(t, "the LaTeX", latex)
	if !strings.Contains(latex, `\textbackslash{}input\{g\}`) {
		t.Errorf("the text is gone from the LaTeX:\n%.2000s", latex)
	}
	escapes := regexp.MustCompile(`\\[{}$&#%_]|\\text(backslash|asciicircum|asciitilde|asciigrave|less|greater|bar|mu)\{\}|\$\\(pm|times|leq|geq)\$|\{([][*]|''|)\}`)
	frame := regexp.MustCompile(`^(% .*|\\(begin|end)\{table\}|\\begin\{tabular\}\{([lr]|p\{[.\d]+\\linewidth\})+\}|\\end\{tabular\}|` +
		`\\centering\\footnotesize\S*|\\(top|mid|bottom)rule|\\clearpage|\\label\{tab:[-\w]+\})$`)
	words := regexp.MustCompile(`^(\\caption\{[^\\{}$&#%_^~]*\}|\\par\\smallskip [^\\{}$&#%_^~]*|([^\\{}$&#%_^~]* & )*[^\\{}$&#%_^~]* \\\\|)$`)
	for line := range strings.SplitSeq(latex, "\n") {
		if !frame.MatchString(line) && !words.MatchString(escapes.ReplaceAllString(line, "?")) {
			t.Fatalf("this line of LaTeX does more than set text: %s", line)
		}
	}
}

// wantTextInCSV checks that no cell is a formula, even for a spreadsheet that splits at semicolons.
func wantTextInCSV(t *testing.T, text string) {
	t.Helper()
	rows, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	rig.Must(t, err)
	formula := regexp.MustCompile(`(^|;)\s*[=+@]`)
	if cells := slices.Concat(rows...); slices.ContainsFunc(cells, formula.MatchString) || !strings.Contains(text, "<script>") {
		t.Errorf("a cell is a formula, or the text is gone:\n%.2000s", text)
	}
}
