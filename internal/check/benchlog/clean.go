package benchlog

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/width"

	"github.com/rawlat/rawlat/internal/units"
)

// line is a line of input without what mail, terminals and launchers put round it.
type line struct {
	text   string
	number int
	source string // the rank or host that printed it
}

const (
	unknownPrefix = "XX" // stands for a unit's prefix that was lost

	clockTime = `\d\d:\d\d:\d\d(?:[.,]\d+)?`
	// Only date(1)'s form has a year after the time. After any other, four digits are a row's size.
	timestamp = `(?:(?:[A-Z][a-z]{2} ){2} ?\d+ ` + clockTime + `(?: [A-Z]{3,4})? 20[0-3]\d\b|` +
		`(?:\d{4}[-/]\d\d[-/]\d\d[T _]|(?:[A-Z][a-z]{2} )?[A-Z][a-z]{2} +\d+ )?` + clockTime + `(?:Z| ?[+-]\d\d:?\d\d| UTC)?)`
)

var (
	// Colour codes, also with the escape spelled out or lost.
	colour = verbatim(`(?:\x1b|\^\[|\\033|\\e|\\x1b|#033|\x{241b}|\x{fffd})\[[0-9;?]*[A-Za-z]|\[\d(?:;\d{1,3})*m|\[\d\d(?:;\d{1,3})*m`)
	// What is left of "µs" in another encoding than UTF-8. It must pass neither for seconds nor for microseconds.
	lostPrefix = verbatim(`(?:\?|[^[:ascii:]\pZ\pP\pC])+(?i:s(ecs?|econds)?)\b`)

	quoting   = verbatim(`^(?:\s*>|\s{0,4}[A-Za-z]{1,12}> )+`)
	timeLabel = verbatim(`^\s*(?:\[ *(?:` + timestamp + `|\d+\.\d+)\]|` + timestamp + `(?: \S+ \S+\[\d+\]:|<std(?:out|err)>:| std(?:out|err) [FP]\b)?):?`)
	// Open MPI's --tag-output, MPICH's -prepend-rank, srun's --label and torchrun's.
	rankLabel = verbatim(`^\s*(\[[\w.,:/@ -]{1,80}\](?:<std(?:out|err)>)?:?|\d{1,6}:(?:\s|$))`)
	// grep's, with or without a line number.
	fileLabel = verbatim(`^([\w./-]{1,200}\.(?:out|log|txt))[:-](\d{1,9}[:-])?`)
	// pdsh's. A capitalised word, such as "Summary:" or "GID:", is a tool's own.
	hostLabel = verbatim(`^\s*([a-z][A-Za-z0-9.-]{0,62}:|[A-Z][A-Za-z.-]{0,31}\d[A-Za-z0-9.-]{0,31}:|\d+(?:\.\d+){3}:)(?:\s|$)`)
	// NetPIPE numbers its rows as srun labels its ranks.
	netpipeIndex = verbatim(`^\s*\d+:\s+[\d.]+\s+(?:bytes|[KMG]?B)\s+\d+(?:\s+times|\s*$)`)

	// iperf numbers its streams as MPICH labels its ranks.
	iperfIndex = verbatim(`^\s*\[ *(?:\d+|SUM|ID)\](?:\[[\w-]{4}\])?\s*(?:[\d.]+ *- *[\d.]+\s+sec|local \S+ port|Interval|Sent \d|Server Report)`)

	spellings = strings.NewReplacer("\r\n", "\n", "\r", "\n", "µ", "u", "μ", "u", "Μ", "U",
		"、", ",", "ПІНГ", "PING", "мсек", "ms", "мс", "ms", "მწმ", "ms", "毫秒", "ms", "ミリ秒", "ms", "밀리초", "ms", // ping's translations
		`\#`, "#", `\_`, "_", `\[`, "[", `\]`, "]", `\>`, ">", // Markdown's escapes
		`\r\n`, " ", `\n`, " ", `\t`, " ") // JSON's
	// The tags of a list archive's page. Those of sockperf and Open MPI, such as <MAX> and <stdout>, are none of them.
	markup = verbatim(`(?i)</?(?:a|b|br|code|div|em|font|i|p|pre|span|strong|table|tbody|td|th|thead|tr|tt)(?:\s[^<>\n]{0,300})?/?>`)
)

// clean turns bytes into lines as the tool printed them.
func clean(raw []byte) ([]line, error) {
	decoder := transform.Chain(encoding.BOMOverride(encoding.UTF8.NewDecoder()), width.Fold)
	decoded, _, err := transform.Bytes(decoder, decodeMail(raw))
	if err != nil {
		return nil, err
	}
	text := string(decoded)
	// Packed data has zeros, and much that is no UTF-8. Text has at most a few stray bytes of each kind.
	if zeros := strings.Count(text, "\x00"); zeros > 0 && zeros+strings.Count(text, "\ufffd") > max(8, len(raw)/10) {
		return nil, errors.New("it is not text: unpack it, or save it as UTF-8 text or CSV")
	}
	if strings.Contains(text, "<") {
		text = markup().ReplaceAllString(text, " ")
	}
	text = spellings.Replace(html.UnescapeString(text))
	if strings.Count(text, "\n") > maxLines {
		return nil, fmt.Errorf("it has more than the limit of %s lines: cut it down to the benchmark's output", units.Count(maxLines))
	}
	var lines []line
	hosts := map[string]int{}
	for text := range strings.SplitSeq(text, "\n") {
		if strings.Contains(text, "[") {
			text = colour().ReplaceAllString(text, "")
		}
		if containsAny(text, "?s", "?S") || utf8.RuneCountInString(text) < len(text) {
			text = lostPrefix().ReplaceAllString(text, unknownPrefix+"s$1")
		}
		l := line{text: strings.Map(plainRune, text), number: len(lines) + 1}
		l.strip()
		if strings.HasSuffix(l.source, "<stdout>:") { // Open MPI tags every write, even within a line
			l.text = strings.ReplaceAll(l.text, l.source, "")
		}
		if host := hostLabel().FindStringSubmatch(l.text); host != nil && host[1] != "sockperf:" { // which labels only some of its lines
			hosts[host[1]]++
		}
		lines = append(lines, l)
	}
	for i := range lines {
		l := &lines[i]
		if host := hostLabel().FindStringSubmatch(l.text); host != nil && hosts[host[1]] > 1 {
			l.source, l.text = l.source+host[1], l.text[len(host[0]):]
			l.strip()
		}
	}
	separateSources(lines)
	return lines, nil
}

// plainRune makes a stray byte a gap, never nothing: joining two numbers would invent a third.
func plainRune(r rune) rune {
	switch {
	case r == '\t' || r >= ' ' && r <= '~':
		return r
	case unicode.Is(unicode.Cf, r):
		return -1
	case r == unicode.ReplacementChar || unicode.IsSpace(r) || unicode.IsControl(r):
		return ' '
	}
	return r
}

// strip removes quoting and labels, which come in any order.
func (l *line) strip() {
	for range 6 {
		if span := quoting().FindStringIndex(l.text); span != nil {
			l.text = strings.TrimPrefix(l.text[span[1]:], " ")
		} else if span := timeLabel().FindStringIndex(l.text); span != nil {
			l.text = strings.TrimPrefix(l.text[span[1]:], " ")
		} else if rank := rankLabel().FindString(l.text); rank != "" && !netpipeIndex().MatchString(l.text) && !iperfIndex().MatchString(l.text) {
			l.source, l.text = l.source+strings.TrimSpace(rank), strings.TrimPrefix(l.text[len(rank):], " ")
		} else if file := fileLabel().FindStringSubmatch(l.text); file != nil {
			l.source, l.text = l.source+file[1], l.text[len(file[0]):]
			if netpipeIndex().MatchString(file[2] + l.text) {
				l.text = file[2] + l.text
			}
		} else {
			return
		}
	}
}

// separateSources gathers each rank's lines wherever labelled lines follow one
// another, so that tables printed at the same time do not mix.
func separateSources(lines []line) {
	for start := 0; start < len(lines); start++ {
		end := start
		for end < len(lines) && lines[end].source != "" {
			end++
		}
		if end-start > 2 {
			first := map[string]int{}
			for _, l := range lines[start:end] {
				first[l.source] = cmp.Or(first[l.source], l.number)
			}
			slices.SortStableFunc(lines[start:end], func(a, b line) int { return cmp.Compare(first[a.source], first[b.source]) })
		}
		start = end
	}
}
