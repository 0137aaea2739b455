// Package claim reads claims such as "verbs p50 half-rtt <= 1.2us" and judges
// them against measurements.
package claim

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Switch is the part of a claim that is about one crossing of a switch.
const Switch = analysis.Switch

// Framing is where a switch's latency starts and ends in a frame.
type Framing string

// The framings: first or last bit in, to first or last bit out.
const (
	FIFO Framing = "fifo"
	FILO Framing = "filo"
	LIFO Framing = "lifo"
)

// Claim is a bound on one figure. Empty fields match any series.
type Claim struct {
	Text       string
	Limit      benchlog.Figure // nanoseconds
	AtLeast    bool            // else at most
	Convention benchlog.Convention
	Statistic  analysis.Statistic
	Part       analysis.Component // empty for the whole round trip
	Framing    Framing

	Layer     record.Layer
	Size      *record.Size // nil for every size that fits a packet
	Operation record.Operation
	Wait      record.Wait
}

const maxLength = 200

var (
	timePattern = regexp.MustCompile(`(^|[^\w.,])((?:\d[\d.,]*|\.\d+) ?(?:[num]?s|[num]?secs?|(?:nano|micro|milli)?seconds?))\b`)
	sizePattern = regexp.MustCompile(
		`\b(?:size[= ] ?([\d.]+ ?(?:[kmg]i?)?b?)|([\d.]+ ?(?:[kmg]i?b?|b))|(\d+)[- ]?bytes?)\b`)
	// linkSpeed is what would pass for a size, and is far more often a link's rate.
	linkSpeed = regexp.MustCompile(`(size[= ]+)?\b([\d.]+ ?g|10+ ?m)(?:b|be|bps|bit)?\b`)
	// atMost and atLeast are comparisons in words, which count only right before the time.
	atMost  = regexp.MustCompile(`\b(?:under|below|within|sub|up to|at most|less than|no more than)[- ]*$`)
	atLeast = regexp.MustCompile(`\b(?:above|at least|more than|no less than) *$`)
	nth     = regexp.MustCompile(`\b([\d.]+)(?:th|%)[- ]percentile\b`)
	// punctuation adds nothing to a claim. A full stop in a number, as in p99.9, is none.
	punctuation = regexp.MustCompile(`[,:;()@"']|\.(?:\s|$)|(?:^|\s)=`)
	operation   = regexp.MustCompile(`^(?:rc|uc|ud)-[a-z-]+$`)
	half        = regexp.MustCompile(`\bhalf[- _]?(?:rtt|round[- ]?trip)\b|\brtt ?/ ?2\b|\b1/2 ?rtt\b`)
	full        = regexp.MustCompile(`\b(?:full[- _]?)?(?:rtt|round[- ]?trip)\b`)
	// ofSwitch is how data sheets say that a figure is a switch's own.
	ofSwitch = regexp.MustCompile(`\b(?:(?:port|pin)[- _]?(?:to|2)[- _]?(?:port|pin)|cut[- ]?through|` +
		`store[- ]and[- ]forward|(?:per[- ])?hop|forwarding|switching|router)\b`)

	spelling = strings.NewReplacer("µ", "u", "μ", "u", "≤", " <= ", "≥", " >= ", "<=", " <= ", ">=", " >= ", "<",
		" <= ", ">", " >= ")
	fillers = []string{
		"latency", "at", "crossing", "time", "of", "is", "for", "with", "a", "the", "message", "messages", "payload",
	}

	statistics = map[string]analysis.Statistic{"p50": analysis.P50, "median": analysis.P50, "p99": analysis.P99,
		"p999": analysis.P999, "p99.9": analysis.P999, "mean": analysis.Mean, "avg": analysis.Mean,
		"average": analysis.Mean}
	parts = []analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace, analysis.Unattributed, Switch}
)

// ErrUnknownWord is wrapped by the error of a claim that might name a plugin's layer.
var ErrUnknownWord = errors.New("has the unknown word")

// Parse reads a claim, whose words may come in any order. It knows rawlat's own layers and those given.
func Parse(text string, layers ...record.Layer) (Claim, error) {
	if len(text) > maxLength {
		return Claim{}, fmt.Errorf("a claim may have %d characters at most", maxLength)
	}
	c := Claim{Text: strings.Join(strings.Fields(text), " ")}
	if err := c.parse(slices.Concat(layers, points.Layers(), []record.Layer{record.MPI, record.AFXDP})); err != nil {
		return Claim{}, fmt.Errorf("the claim %q %w", c.Text, err)
	}
	return c, nil
}

func (c *Claim) parse(layers []record.Layer) error {
	rest := spelling.Replace(strings.ToLower(c.Text))
	times := timePattern.FindAllStringSubmatchIndex(rest, -1)
	if len(times) != 1 {
		return errors.New("needs one time with its unit, as in 'udp p99 rtt <= 20us'")
	}
	printed := rest[times[0][4]:times[0][5]]
	var err error
	if c.Limit, err = benchlog.ParseTime(printed); err != nil {
		return err
	}
	// In "1us <= rtt" the time is the lower bound.
	reversed := containsComparison(rest[times[0][1]:])
	rest = withSymbol(rest[:times[0][4]]) + " " + rest[times[0][5]:]
	rest = nth.ReplaceAllString(punctuation.ReplaceAllString(rest, " "), "p$1")
	if speed := linkSpeed.FindStringSubmatch(rest); speed != nil && speed[1] == "" {
		return fmt.Errorf("has %q, which looks like a link's rate: give that with --link, or write size=%s",
			speed[2], strings.ReplaceAll(speed[2], " ", ""))
	}
	if words := ofSwitch.FindString(rest); words != "" && !slices.Contains(strings.Fields(rest), string(Switch)) {
		return fmt.Errorf("is about a switch, as it says %q: write 'switch <= %s', and name runs without and with "+
			"the switch: rawlat check DIRECT SWITCHED --claim CLAIM", words, printed)
	}
	rest = ofSwitch.ReplaceAllString(rest, " ")
	rest = full.ReplaceAllString(half.ReplaceAllString(rest, " half "), " full ")
	if sizes := sizePattern.FindAllStringSubmatch(rest, -1); len(sizes) == 1 {
		size, err := units.ParseSize(cmp.Or(sizes[0][1:]...))
		if err != nil {
			return fmt.Errorf("has a bad size: %w", err)
		}
		c.Size, rest = &size, sizePattern.ReplaceAllString(rest, " ")
	}
	var comparison string
	var unknown error
	for word := range strings.FieldsSeq(rest) {
		var twice bool
		layer := slices.IndexFunc(layers, func(l record.Layer) bool { return strings.EqualFold(string(l), word) })
		switch {
		case word == "<=", word == ">=":
			twice = set(&comparison, word)
		case word == "half":
			twice = set(&c.Convention, benchlog.HalfRTT)
		case word == "full":
			twice = set(&c.Convention, benchlog.FullRTT)
		case statistics[word] != "":
			twice = set(&c.Statistic, statistics[word])
		case layer >= 0:
			twice = set(&c.Layer, layers[layer])
		case slices.Contains(parts, analysis.Component(word)):
			twice = set(&c.Part, analysis.Component(word))
		case slices.Contains([]Framing{FIFO, FILO, LIFO}, Framing(word)):
			twice = set(&c.Framing, Framing(word))
		case slices.Contains(record.Waits(), record.Wait(word)):
			twice = set(&c.Wait, record.Wait(word))
		case operation.MatchString(word):
			twice = set(&c.Operation, record.Operation(word))
		case word == "rdma":
			twice = set(&c.Layer, record.Verbs)
		case slices.Contains(fillers, word):
		default:
			unknown = cmp.Or(unknown, fmt.Errorf("%w %q: a claim is [LAYER] [SIZE] [COMPONENT] "+
				"[p50|p99|p999|mean] rtt|half-rtt <= TIME, "+
				"such as 'udp 64B stack p50 rtt <= 5us'", ErrUnknownWord, word))
		}
		if twice {
			return fmt.Errorf("contradicts itself at %q: give each claim a --claim of its own", word)
		}
	}
	c.AtLeast, c.Statistic = comparison != "" && (comparison == ">=") != reversed, cmp.Or(c.Statistic, analysis.P50)
	if c.Convention == "" && c.Part != Switch {
		return fmt.Errorf("does not say whether it is half or a full round trip: write '%s half-rtt' or '%s rtt'",
			printed, printed)
	}
	if c.Framing != "" && c.Part != Switch {
		return fmt.Errorf("has %q, which only a claim about the switch can have", c.Framing)
	}
	return unknown
}

// withSymbol turns a comparison in words at the end of a text into its symbol. The longer phrase
// counts, since "no more than" ends in "more than".
func withSymbol(text string) string {
	most, least := atMost.FindString(text), atLeast.FindString(text)
	if len(least) > len(most) {
		return strings.TrimSuffix(text, least) + " >= "
	}
	return atMost.ReplaceAllString(text, " <= ")
}

func containsComparison(text string) bool { return strings.ContainsAny(text, "<>") }

// set stores a value, and reports whether another was there.
func set[T comparable](field *T, value T) (conflict bool) {
	var zero T
	conflict, *field = *field != zero && *field != value, value
	return conflict
}

// AsRun makes a bare figure a run, for physics to judge.
func (c Claim) AsRun() (benchlog.Run, error) {
	if c.Part == Switch {
		return benchlog.Run{}, fmt.Errorf("physics alone cannot judge the claim %q: name the result files of runs "+
			"without and with the switch, as in: rawlat check DIRECT SWITCHED --claim CLAIM", c.Text)
	}
	if c.Part != "" || c.AtLeast {
		return benchlog.Run{}, fmt.Errorf("physics alone cannot judge the claim %q: name the result file of "+
			"a measurement", c.Text)
	}
	return benchlog.Run{
		Tool: benchlog.Claim, Test: "'" + c.Text + "'", Convention: c.Convention, Basis: "the claim says so",
		Transport: TransportOf(points.Describe(c.Layer).Transport),
		Fetch:     strings.Contains(string(c.Operation), "read"),
		Points:    []benchlog.Point{{Size: c.Size, Time: c.Limit}},
	}, nil
}

// TransportOf returns what other tools' logs call a layer's transport, or "".
func TransportOf(transport record.Transport) benchlog.Transport {
	return map[record.Transport]benchlog.Transport{
		record.OverTCP: benchlog.TCP, record.OverUDP: benchlog.UDP, record.OverRDMA: benchlog.RDMA,
	}[transport]
}
