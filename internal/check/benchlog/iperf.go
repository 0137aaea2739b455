package benchlog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	iperfBanner = `Connecting to host|Accepted connection from|Client connecting to \S+ (?:TCP|UDP)|Server listening on (?:TCP|UDP)`
	iperfEnds   = `\blocal ([^\s%]+)\S* port \d+ connected (?:to|with) (\S+)`
	iperfRow    = `(?:\[ ?\*?(\d+|SUM)\](?:\[([TR]X)-[CS]\])? ?)?\b(NUM) ?- ?(NUM) sec NUM [KMGT]?Bytes (NUM) ([KMGT]?)(bits|Bytes)/sec`

	senderCaveat = "a sender also counts what it dropped or still holds: give the receiver's line"
)

var (
	iperf = format{[]string{"onnect", "listening", "s/sec"}, pattern(iperfBanner + `|` + iperfEnds + `|` + iperfRow), readIperf}

	iperfUnits     = map[string]string{"bits": "bps", "Bytes": "iB/s"}
	iperfCells     = pattern(iperfRow)
	iperfAddresses = pattern(iperfEnds)
	iperfHost      = pattern(`^(?:Connecting to host|Client connecting to|Accepted connection from) ([^\s,]+)`)
	iperfLabel     = pattern(`^(?: (?:[\d(][^\s-]*|ms|[KMG]?Bytes))* \(?(sender|receiver|omitted)\b`)
	iperfLoss      = pattern(`^ NUM ms (\d{1,15})/ ?([1-9]\d{0,14}) \(`)
)

// iperfFlow is the rows of one stream, or of the sum of several, as one end counted them.
type iperfFlow struct {
	at                   mark
	id, direction, label string
	rate                 Figure
	seconds, lost, sent  float64
	rows                 int
	whole                bool // its last row covered the whole test
}

// rank prefers the sum to a stream, and what arrived to what was sent.
func (f *iperfFlow) rank() int {
	rank := slices.Index([]string{"", "sender", "receiver"}, f.label)
	if f.id == "SUM" {
		rank += 3
	}
	return rank
}

// readIperf reads versions 2 and 3, at either end. Each direction of a test is a run.
func readIperf(d *document, marks []mark) {
	const mostFlows = 1024 // iperf3 allows 128 streams
	var flows []*iperfFlow
	var setup Run
	banner := ""
	finish := func() {
		d.addIperf(setup, banner, flows)
		flows = nil
	}
	for _, m := range marks {
		cells := iperfCells().FindStringSubmatch(m.text)
		if cells == nil {
			finish()
			if ends := iperfAddresses().FindStringSubmatch(m.text); ends == nil {
				banner, setup = squeeze(m.text), Run{SameEnds: loopback(last(iperfHost, m.text+d.after(m)))}
			} else {
				setup.SameEnds = sameEnds(ends[1], ends[2])
			}
			continue
		}
		start, end := figure(cells[3]).Value, figure(cells[4]).Value
		row := iperfFlow{at: m, id: cells[1], direction: cells[2], label: last(iperfLabel, d.after(m)), seconds: max(end-start, 0),
			rate: figure(cells[5]).times(rateUnit(cells[6] + iperfUnits[cells[7]])), rows: 1}
		setup.Tool = Iperf
		if row.label != "" || containsAny(banner, "host", "Accepted") && !strings.HasPrefix(banner, "Client") || banner == "" && decimals(cells[4]) == 2 {
			setup.Tool = Iperf3
		}
		loss := iperfLoss().FindStringSubmatch(d.after(m))
		if loss != nil || strings.HasSuffix(banner, "UDP") || strings.Contains(d.before(m), "Datagrams") {
			setup.Transport = UDP
		}
		if loss != nil {
			row.lost, row.sent = figure(loss[1]).Value, figure(loss[2]).Value
		}
		if setup.Tool == Iperf && loss != nil { // iperf 2 shows loss only as its receiver counted
			row.label = "receiver"
		}
		// An end that did not report, as after Ctrl-C, is printed as zeros. In a test that ended well they are true.
		isTrue := row.label == "receiver" && strings.Contains(d.after(m), "iperf Done")
		if row.label == "omitted" || row.label != "" && row.rate.Value == 0 && !isTrue {
			continue
		}
		i := slices.IndexFunc(flows, func(f *iperfFlow) bool { return f.id == row.id && f.direction == row.direction && f.label == row.label })
		switch {
		case i < 0 && len(flows) < mostFlows:
			flows = append(flows, &row)
		case i >= 0 && start > 0 && !flows[i].whole && row.seconds > 0:
			f := flows[i]
			share := row.seconds / (f.seconds + row.seconds)
			f.rate = Figure{f.rate.Value + share*(row.rate.Value-f.rate.Value), max(f.rate.Slack, row.rate.Slack)}
			f.seconds, f.lost, f.sent, f.rows = f.seconds+row.seconds, f.lost+row.lost, f.sent+row.sent, f.rows+1
		case i >= 0 && start > 0: // a last interval of no length
		case i >= 0 && !flows[i].whole && flows[i].rows > 1 && end >= 0.9*flows[i].seconds:
			row.whole, flows[i] = true, &row
		default: // another test, whose banner is cut
			finish()
			flows = []*iperfFlow{&row}
		}
	}
	finish()
}

func (d *document) addIperf(setup Run, banner string, flows []*iperfFlow) {
	// In less than this, what still lies in the sender's socket can outweigh the headers that the limit leaves out.
	const drownsBuffer = 100e6 * 8
	best := map[string]int{}
	for _, f := range flows {
		best[f.direction] = max(best[f.direction], f.rank())
	}
	flows = slices.DeleteFunc(flows, func(f *iperfFlow) bool { return f.rank() < best[f.direction] })
	streams := map[string]int{}
	for _, f := range flows {
		streams[f.direction]++
	}
	for _, f := range flows {
		run := setup
		run.Test, run.Convention, run.Basis = strings.TrimSpace(string(run.Tool)+" "+f.direction), Stream, "what was received"
		run.Transport, run.Lost, run.Points = cmp.Or(run.Transport, TCP), min(f.lost/max(f.sent, 1), 1), []Point{{Rate: f.rate}}
		if f.label == "receiver" && f.rate.Value == 0 {
			run.Void = "nothing arrived"
		}
		// Only a receiver's intervals show loss.
		if f.label != "receiver" && !strings.HasPrefix(banner, "Server") && (f.rows == 1 || f.sent == 0) {
			run.Basis, run.MayBeSent = "what one end counted, perhaps the sender", true
			if run.Transport == UDP || f.rate.Value*f.seconds < drownsBuffer {
				run.Caveat = senderCaveat
			}
		}
		// Over TCP, iperf3 labels every line of its summary.
		if f.rows > 1 || run.Tool == Iperf3 && run.Transport == TCP && f.label == "" {
			run.Basis += "; the mean of the intervals shown, since the summary is missing"
		}
		if n := streams[f.direction]; n > 1 {
			run.Basis += fmt.Sprintf("; one of %d streams with no [SUM] line, so the link may have carried more", n)
		}
		if run.Tool == Iperf && f.id == "SUM" && containsAny(d.text[max(0, f.at.start-8000):f.at.start], "full-duplex", "full duplex") {
			run.Summed, run.Basis = 2, "the sum of both directions"
		}
		d.add(f.at, run)
	}
}
