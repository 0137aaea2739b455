package physics

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Link is what two hosts are said to be joined by.
type Link struct {
	Name string         `json:"name"`
	Rate record.BitRate `json:"bits_per_second"` // of data, in one direction, over all its ports
}

func (l Link) String() string { return fmt.Sprintf("%s (%s)", l.Name, units.BitRate(l.Rate)) }

func (l Link) isInfiniBand() bool { return generation.MatchString(strings.ToLower(l.Name)) }

// The standard links, slowest first. InfiniBand's are four lanes, less their line code.
var (
	ethernet = []Link{{"10M Ethernet", 10e6}, {"100M Ethernet", 100e6}, {"1GbE", 1e9}, {"2.5GbE", 2.5e9}, {"5GbE", 5e9},
		{"10GbE", 10e9}, {"25GbE", 25e9}, {"40GbE", 40e9}, {"50GbE", 50e9}, {"100GbE", 100e9}, {"200GbE", 200e9},
		{"400GbE", 400e9}, {"800GbE", 800e9}}
	infiniBand = []Link{{"SDR", 8e9}, {"DDR", 16e9}, {"QDR", 32e9}, {"FDR10", 40e9}, {"FDR", 4 * 14.0625e9 * 64 / 66},
		{"EDR", 100e9}, {"HDR", 200e9}, {"NDR", 400e9}, {"XDR", 800e9}}
)

var (
	portCount  = regexp.MustCompile(`^(\d{1,2}) ?[x×*] ?(.+)$`)
	portsLast  = regexp.MustCompile(`^(.+[a-z]) ?[x×*] ?(\d{1,2})$`)
	portWords  = strings.NewReplacer("dual-port ", "2x", "dual ", "2x", "quad-port ", "4x", "quad ", "4x")
	generation = regexp.MustCompile(`(?:^|[\s(])(?:(4|12)x ?)?([sdqfehnx]dr)[- ]?(10|14|100|200|400|800)?(?:[\s)]|$)`)
	speed      = regexp.MustCompile(`^(\d{1,6}(?:\.\d{1,6})?)[- ]?` +
		`(?:(m|g|t)(?:e|be|ige?|(?:b|bits?)(?:/s|/sec|ps)?|igabit|egabit)?|(g?)[- ]?base-?\w+)$`)
	inBytes = regexp.MustCompile(`[MGT]B(?:/s|ps)`)
	// Nodes with four adapters of these generations are common.
	lanesOrPorts = regexp.MustCompile(`^4 ?x ?[hnx]dr$`)
	technology   = regexp.MustCompile(`\b(?:infiniband|ib|ethernet|eth|roce(?:v2)?|iwarp|link)\b`)

	nicknames = map[string]string{"gigabit": "1g", "gige": "1g", "gbe": "1g", "ge": "1g", "fast": "100m",
		"opa": "100g", "omni-path": "100g", "omnipath": "100g"}
)

// ParseLink reads a link as people name it: "10G", "1GbE", "25 Gb/s", "1000BASE-T", "QDR", "HDR100", "2x10G".
func ParseLink(text string) (Link, error) {
	link := Link{Name: strings.Join(strings.Fields(text), " ")}
	if inBytes.MatchString(text) {
		return Link{}, fmt.Errorf("the link %q may be in bytes or in bits: write bits, as in 10Gb/s", text)
	}
	name := strings.TrimSpace(technology.ReplaceAllString(strings.ToLower(link.Name), ""))
	if lanesOrPorts.MatchString(name) {
		return Link{}, fmt.Errorf("the link %q may be four lanes or four ports: write HDR or NDR for one port, "+
			"and 4xHDR200 or 4xNDR400 for four", text)
	}
	if link.Rate = rateOf(name); link.Rate == 0 {
		if !strings.Contains(name, "dr") { // "EDR x4" and "quad QDR" may count lanes
			name = portWords.Replace(portsLast.ReplaceAllString(name, "${2}x$1"))
		}
		if ports := portCount.FindStringSubmatch(name); ports != nil {
			count, _ := strconv.Atoi(ports[1])
			link.Rate = record.BitRate(count) * rateOf(ports[2])
		}
	}
	if link.Rate == 0 {
		return Link{}, fmt.Errorf("%q is not a link: name it as 1GbE, 10G, 25Gb/s, 100M, QDR, HDR100 or 2x10G", text)
	}
	return link, nil
}

// rateOf returns the rate of one link, or 0.
func rateOf(name string) record.BitRate {
	if nickname, ok := nicknames[name]; ok {
		name = nickname
	}
	if match := speed.FindStringSubmatch(name); match != nil {
		value, _ := strconv.ParseFloat(match[1], 64)
		return record.BitRate(value * map[string]float64{"": 1e6, "m": 1e6, "g": 1e9, "t": 1e12}[match[2]+match[3]])
	}
	match := generation.FindStringSubmatch(name)
	if match == nil {
		return 0
	}
	lanes, kind, suffix := match[1], strings.ToUpper(match[2]), match[3]
	// "4X QDR" is ibstat's name for one link of four lanes. "2xQDR" and "4xHDR100" count ports.
	rest := strings.TrimSpace(strings.Replace(name, match[0], " ", 1))
	if rest != "" && !speed.MatchString(rest) || lanes != "" && len(suffix) == 3 {
		return 0
	}
	if gigabits, _ := strconv.Atoi(suffix); gigabits >= 100 {
		return record.BitRate(gigabits) * 1e9
	}
	if suffix == "10" {
		kind += suffix
	}
	for _, link := range infiniBand {
		if link.Name == kind {
			count, _ := strconv.Atoi(lanes)
			return link.Rate * record.BitRate(max(count, 4)) / 4
		}
	}
	return 0
}

// slowestFit names the slowest standard link with a given rate or more, and
// after it the slowest of the other family.
func slowestFit(rate record.BitRate) (name, description string) {
	first := func(links []Link) Link {
		for _, link := range links {
			if link.Rate >= rate {
				return link
			}
		}
		return Link{}
	}
	switch eth, ib := first(ethernet), first(infiniBand); {
	case eth.Rate == 0:
		return "", "no single standard link is that fast"
	case ib.Rate < eth.Rate:
		return ib.Name, fmt.Sprintf("the slowest standard link that fits is %s InfiniBand (in Ethernet, %s)",
			ib.Name, eth.Name)
	case eth.Rate <= 1e9:
		return eth.Name, "the slowest standard link that fits is " + eth.Name
	default:
		return eth.Name, fmt.Sprintf("the slowest standard link that fits is %s (in InfiniBand, %s)", eth.Name, ib.Name)
	}
}

// ParseConvention reads "half-rtt" or "rtt". The empty text stays empty.
func ParseConvention(text string) (benchlog.Convention, error) {
	switch strings.ToLower(text) {
	case "":
		return "", nil
	case "half-rtt", "half":
		return benchlog.HalfRTT, nil
	case "rtt", "full-rtt", "full":
		return benchlog.FullRTT, nil
	}
	return "", fmt.Errorf("%q is not a convention: write half-rtt or rtt", text)
}

// ParseTransport reads a transport's name. The empty text stays empty.
func ParseTransport(text string) (benchlog.Transport, error) {
	switch name := strings.ToLower(text); name {
	case "", "tcp", "udp", "rdma", "bypass":
		return benchlog.Transport(name), nil
	case "verbs", "roce", "ib", "infiniband":
		return benchlog.RDMA, nil
	}
	return "", fmt.Errorf("%q is not a transport: write tcp, udp, rdma or bypass", text)
}
