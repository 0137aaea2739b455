// Package conditions holds the program to the rate, the load and the duration that it was asked for, on bad paths.
package conditions

import (
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// exchange is one row of a result file.
type exchange struct{ due, sent, received record.Stamp }

// exchanges returns those of a finished run's rounds of both kinds, in the file's order.
func exchanges(run *rig.Process, layer record.Layer) (all []exchange) {
	header, rounds := run.Rounds()
	id := header.Series[slices.IndexFunc(header.Series, func(s record.Series) bool { return s.Layer == layer })].ID
	for _, round := range rounds {
		for _, b := range round.Batches {
			due, sent := b.Columns.At(record.Prober, record.Request, record.Due), b.Columns.At(record.Prober,
				record.Request, record.UserSend)
			if due == nil {
				due = sent
			}
			for i, received := range b.Columns.At(record.Prober, record.Reply, record.UserRecv) {
				if b.Series == id {
					all = append(all, exchange{due[i], sent[i], received})
				}
			}
		}
	}
	return all
}

// roundTrips returns those of the answered exchanges, sorted.
func roundTrips(all []exchange) (times []time.Duration) {
	for _, e := range all {
		if e.received != record.Missing {
			times = append(times, time.Duration(e.received-e.due))
		}
	}
	slices.Sort(times)
	return times
}

func median(sorted []time.Duration) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[len(sorted)/2]
}

func warns(summary *analysis.Summary, c record.Code) bool {
	return slices.ContainsFunc(summary.Warnings, func(w string) bool { return summary.Codes[w] == c })
}

// begun waits until a run has written its header, and a little longer. It may still be attaching hooks then.
func begun(t testing.TB, run *rig.Process) *rig.Process {
	rig.Eventually(t, "the header", func() bool { header, _ := run.Rounds(); return header.Format > 0 })
	time.Sleep(500 * time.Millisecond)
	return run
}

// probing waits until a run's loop is sending. The witness is the prober's interface, which must have sent more
// packets since the header than the control connection and an open loop's warm-up account for.
func probing(t testing.TB, n *rig.Net, run *rig.Process) *rig.Process {
	const enough = 50
	sent := func() uint64 {
		var link netlink.Link
		rig.Must(t, n.Prober.Do(func() (err error) { link, err = netlink.LinkByName(netlab.HostInterface); return err }))
		return link.Attrs().Statistics.TxPackets
	}
	rig.Eventually(t, "the header", func() bool { header, _ := run.Rounds(); return header.Format > 0 })
	before := sent()
	rig.Eventually(t, "the first probes", func() bool { return sent() >= before+enough })
	return run
}

// outage drops the prober's packets for a while, and returns the least and the most that it can have lasted.
func outage(n *rig.Net, match string, length time.Duration) (least, most time.Duration) {
	began := time.Now()
	restore := n.Drop(match)
	time.Sleep(length)
	restore()
	return length, time.Since(began)
}
