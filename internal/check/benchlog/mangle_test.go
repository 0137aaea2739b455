package benchlog

import (
	"encoding/base64"
	"flag"
	"fmt"
	"maps"
	"math"
	"mime/quotedprintable"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

// The property tests are seeded; -rapid.seed 0 draws afresh.
func init() { _ = flag.Set("rapid.seed", "1") }

// samples returns every log that reads cleanly, by name.
func samples(t testing.TB) map[string]string {
	paths, _ := filepath.Glob("testdata/*.txt")
	texts := map[string]string{}
	for _, path := range paths {
		text := contents(t, path)
		if _, err := Read(strings.NewReader(text), Options{}); err == nil {
			texts[filepath.Base(path)] = strings.ReplaceAll(text, "\r", "")
		}
	}
	if len(texts) < 40 {
		t.Fatalf("only %d samples are readable", len(texts))
	}
	return texts
}

// figures describes a log's runs alone.
func figures(log Log) string { return describe(Log{Runs: log.Runs}) }

func eachLine(change func(int, string) string) func(string) string {
	return func(text string) string {
		lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
		for i := range lines {
			lines[i] = change(i, lines[i])
		}
		return strings.Join(lines, "\n") + "\n"
	}
}

func prefix(text string) func(string) string {
	return eachLine(func(_ int, line string) string { return text + line })
}

func replace(expression, with string) func(string) string {
	compiled := regexp.MustCompile(expression)
	return func(text string) string { return compiled.ReplaceAllString(text, with) }
}

// lineManglings change the text, and may be stacked.
var lineManglings = map[string]func(string) string{
	"quoted":         prefix("> "),
	"quoted thrice":  prefix("> >>"),
	"indented":       prefix("    "),
	"srun label":     prefix(" 0: "),
	"tagged output":  prefix("[1,0]<stdout>:"),
	"MPICH rank":     prefix("[0] "),
	"pdsh":           prefix("node01: "),
	"CI time":        prefix("2026-03-01T10:20:30.1234567Z "),
	"bracketed time": eachLine(func(i int, line string) string { return fmt.Sprintf("[10:20:%02d] %s", i%60, line) }),
	"syslog":         prefix("Mar  1 10:20:30 node01 job[4242]: "),
	"Open MPI time":  prefix("Sun Mar  1 10:20:30 2026<stdout>:"),
	"ts":             prefix("Mar 01 10:20:30 "),
	"container log":  prefix("2026-03-01T10:20:30.123456789Z stdout F "),
	"grep":           prefix("slurm-12.out:"),
	"grep -n":        eachLine(func(i int, line string) string { return fmt.Sprintf("runs/a.log:%d:%s", i+1, line) }),
	"coloured":       eachLine(func(_ int, line string) string { return "\x1b[1;32m" + line + "\x1b[0m" }),
	"squeezed":       replace(`[ \t]+`, " "),
	"double spaced":  replace(`\n`, "\n\n"),
	"no-break space": replace(` `, "\u00a0"),
	"trailing bytes": eachLine(func(_ int, line string) string { return line + " \xff\xfe" }),
	"in prose": func(text string) string {
		return "Hi all,\n\nwe have 2 nodes with 2.40 GHz CPUs and the latency for size 8 is odd:\n\n" + text +
			"\nIs 4 1.50 what I should see? The 10 Gb switch is\n3 years old.\n\n-- \nRoom 12 3.14, tel. 555 0100\n"
	},
}

// fileManglings change the bytes, and come last.
var fileManglings = map[string]func(string) string{
	"CRLF":             replace(`\n`, "\r\n"),
	"CR":               replace(`\n`, "\r"),
	"byte-order mark":  func(text string) string { return "\ufeff" + text },
	"no final newline": func(text string) string { return strings.TrimRight(text, "\n") },
	"HTML":             strings.NewReplacer(">", "&gt;", "<", "&lt;", "  ", "&nbsp; ", "\n", "<br>\n").Replace,
	"list archive": func(text string) string {
		escaped := strings.NewReplacer(">", "&gt;", "<", "&lt;").Replace(text)
		return eachLine(func(_ int, line string) string { return `<span class="quote">&gt; ` + line + "</span><br>" })(escaped)
	},
	"Markdown": strings.NewReplacer("#", `\#`, "_", `\_`, "[", `\[`, "]", `\]`, ">", `\>`).Replace,
	"UTF-16": func(text string) string {
		encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ToValidUTF8(text, ""))
		return encoded
	},
	"quoted-printable": func(text string) string {
		var mail strings.Builder
		mail.WriteString("From someone Sun Mar  1 10:20:30 2026\nSubject: latency\nContent-Transfer-Encoding: quoted-printable\n\n")
		writer := quotedprintable.NewWriter(&mail)
		_, _ = writer.Write([]byte(text))
		_ = writer.Close()
		return mail.String()
	},
	"attached": func(text string) string {
		return "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html\n\n<p>see the log</p>\n--b\n" +
			"Content-Type: application/octet-stream\nContent-Transfer-Encoding: base64\n\n" + base64.StdEncoding.EncodeToString([]byte(text)) + "\n--b--\n"
	},
}

// Other people's logs come damaged already. More damage may leave rows unread, with a cause, but changes no figure.
func TestMangledPublicLogsAreReadOrRefused(t *testing.T) {
	for _, path := range append(publicLogs(t, "*.txt"), publicLogs(t, "new/*.txt")...) {
		text := strings.ReplaceAll(contents(t, path), "\r", "")
		whole, _ := Read(strings.NewReader(text), Options{})
		for _, manglings := range []map[string]func(string) string{lineManglings, fileManglings} {
			for how, mangle := range manglings {
				log, err := Read(strings.NewReader(mangle(text)), Options{})
				isNamed := (err != nil || len(log.Omitted) > 0) && strings.HasPrefix(figures(whole), figures(log))
				if figures(log) != figures(whole) && !isNamed {
					t.Errorf("%s, %s: got\n%s\nwant\n%s", filepath.Base(path), how, describe(log), figures(whole))
				}
			}
		}
	}
}

func TestManglingChangesNothing(t *testing.T) {
	for name, text := range samples(t) {
		want := figures(mustRead(t, text, Options{}))
		for _, manglings := range []map[string]func(string) string{lineManglings, fileManglings} {
			for how, mangle := range manglings {
				log, err := Read(strings.NewReader(mangle(text)), Options{})
				if err != nil || figures(log) != want {
					t.Errorf("%s, %s: got %v\n%s\nwant\n%s", name, how, err, describe(log), want)
				}
			}
		}
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func TestMangledLogsInOneMail(t *testing.T) {
	texts := samples(t)
	// A file with no heading is only read alone.
	names := slices.DeleteFunc(sortedKeys(texts), func(name string) bool { return strings.HasSuffix(name, "_out.txt") })
	rapid.Check(t, func(t *rapid.T) {
		var mail string
		var want []string
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(names), 1, 3).Draw(t, "logs") {
			text := texts[name]
			log, _ := Read(strings.NewReader(text), Options{})
			want = append(want, figures(log))
			for _, how := range rapid.SliceOfN(rapid.SampledFrom(sortedKeys(lineManglings)), 0, 2).Draw(t, "manglings") {
				text = lineManglings[how](text)
			}
			mail += text + "\nAnd then:\n"
		}
		mail = fileManglings[rapid.SampledFrom(sortedKeys(fileManglings)).Draw(t, "saved")](mail)
		if log, err := Read(strings.NewReader(mail), Options{}); err != nil || figures(log) != strings.Join(want, "\n") {
			t.Fatalf("got %v\n%s\nwant\n%s", err, describe(log), strings.Join(want, "\n"))
		}
	})
}

// wrap breaks long lines between words, as mail does.
var wrap = eachLine(func(_ int, line string) string {
	if cut := strings.LastIndexAny(line[:min(len(line), 72)], " \t"); len(line) > 72 && cut > 0 {
		return line[:cut] + "\n" + line[cut+1:]
	}
	return line
})

func TestReflowedLogsAreReadOrRefused(t *testing.T) {
	// These layouts have nothing but line ends to tell their cells apart.
	needsLines := regexp.MustCompile(`_out\.txt|netperf_(omni\.|omni_columns|rr_columns|rr_csv)`)
	for name, text := range samples(t) {
		text = replace(`(?m)^(>+ ?|\[rank \d\] )`, "")(text)
		want := figures(mustRead(t, text, Options{}))
		for how, reflow := range map[string]func(string) string{
			"collapsed": replace(`\s+`, " "),
			"wrapped":   wrap,
			"warnings": eachLine(func(_ int, line string) string {
				if !regexp.MustCompile(`^\s*\d`).MatchString(line) {
					return line
				}
				return "[node1:4242] 3 more processes have sent help message 2 of 4.50 kinds\n" + line
			}),
		} {
			log, err := Read(strings.NewReader(reflow(text)), Options{})
			if (err != nil && !needsLines.MatchString(name)) || (err == nil && figures(log) != want) {
				t.Errorf("%s, %s: got %v\n%s\nwant\n%s", name, how, err, describe(log), want)
			}
		}
	}
}

func TestCutLogsInventNothing(t *testing.T) {
	for name, text := range samples(t) {
		// The last progress row and the replies or intervals so far are honest figures, though not the whole run's.
		if strings.HasPrefix(name, "ping") || strings.HasPrefix(name, "iperf") || name == "ucx_put_lat_old.txt" {
			continue
		}
		text = strings.TrimRight(text, "-+ \t\n")
		whole := mustRead(t, text, Options{})
		for end := max(0, len(text)-100); end < len(text); end++ {
			cut, _ := Read(strings.NewReader(text[:end]), Options{})
			for i, run := range cut.Runs {
				for j, got := range run.Points {
					want := whole.Runs[i].Points[j]
					near := func(a, b Figure) bool { return math.Abs(a.Value-b.Value) <= b.Value/100 }
					if run.Convention != whole.Runs[i].Convention || got.Size != nil && (want.Size == nil || *got.Size != *want.Size) ||
						!near(got.Time, want.Time) || run.Convention == Stream && !near(got.Rate, want.Rate) {
						t.Errorf("%s cut after %q: got %s %s, want %s", name, text[max(0, end-30):end],
							run.Convention, describePoint(run, got), describePoint(whole.Runs[i], want))
					}
				}
			}
		}
	}
}
