// Package watchreport composes the report on what watch has found.
package watchreport

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Without detail, the rows of a kind past this many are summed or left out.
const fewRows = 6

// words makes every cell here, since amounts carry their units and so do not line up by their digits.
var words = document.Words

// job adds the parts of a report to the findings.
type job struct{ *findings.Job }

// Document returns the report on a job. That on one rank among others is a line or two.
func Document(found *findings.Job) document.Document {
	j := job{found}
	d := document.Document{Title: "rawlat watch: " + j.title(), Warnings: j.Warnings, Unwrapped: true}
	if j.Rank != nil && len(j.Hosts) == 1 {
		d.Title = fmt.Sprintf("rawlat watch: rank %d on %s: %s",
			j.Rank.Rank, j.Hosts[0].Name, strings.Join(j.summary(), "; "))
	} else {
		var summary document.List
		summary.Add("", j.summary()...)
		d.Add(document.Always, summary)
		for _, table := range []func(detail bool) document.Table{j.transferTable, j.linkTable, j.processTable} {
			short := table(false)
			short.Caption = ""
			d.Add(document.Short, short)
			d.Add(document.Long, table(true))
		}
	}
	if j.Advice != nil {
		d.Add(document.Always, Advice(j.Advice)...)
	}
	return d
}

// Advice returns its reason, and under it the option to paste.
func Advice(a *findings.Advice) []document.Block {
	return []document.Block{
		document.List{Items: []document.Item{{Text: a.Reason + ":"}}}, document.Verbatim{Text: a.Option},
	}
}

func (j job) title() string {
	var parts []string
	if len(j.Command) > 0 {
		parts = append(parts, j.Command[0])
	}
	if j.Size > 0 {
		parts = append(parts, fmt.Sprintf("%d of %d ranks", j.Size-len(j.Missing), j.Size))
	}
	if len(j.Hosts) == 0 {
		return strings.Join(append(parts, "unfinished"), ", ")
	}
	method := "counted by eBPF"
	if slices.ContainsFunc(j.Hosts, func(h *findings.Host) bool { return !h.EBPF }) {
		method = "counted by socket diagnostics"
	}
	return strings.Join(append(parts, units.Time(j.Duration), "exit status "+strconv.Itoa(j.Status), method), ", ")
}

func (j job) summary() []string {
	var paths []string
	for _, path := range j.Payload.Paths {
		var protocols []string
		for _, protocol := range path.Protocols {
			protocols = append(protocols, string(protocol))
		}
		paths = append(paths, fmt.Sprintf("%s on %s (%s, %s, %s, %s)", units.Percent(path.Share), path.Via,
			speed(path.Link), strings.Join(protocols, " and "), path.Evidence, record.JobOnly))
	}
	payload := findings.Some(paths)
	switch {
	case j.Payload.SharedMemory:
		payload = "shared memory, no link (inferred, job-only)"
	case len(paths) == 0 && j.Payload.Complete && j.MapsSharedMemory():
		payload = "none seen on any link; there are signs of shared memory (inferred, job-only)"
	case len(paths) == 0 && j.Payload.Complete:
		payload = "none seen on any link; where it went, if there was any, is unknown"
	case len(paths) == 0:
		payload = "unknown"
	case !j.Payload.Complete:
		payload += ", of what could be counted; the rest is unknown"
	case j.MapsSharedMemory():
		payload += ", of what crossed a link; shared memory may have carried more"
	}
	lines := []string{"payload: " + payload}
	if j.Verdict != "" {
		lines = append(lines, j.Verdict.Sentence(j.Expect))
	}
	return lines
}

func speed(link findings.Link) string {
	switch {
	case link.Loopback:
		return "loopback"
	case link.Virtual && link.RDMA:
		return "software"
	case link.Virtual:
		return "virtual"
	case link.Speed == 0:
		return "speed unknown"
	}
	return units.BitRate(link.Speed)
}

// hostCell is empty where there is only one host to speak of.
func (j job) hostCell(h *findings.Host) document.Cell {
	return words("host", text.When(j.Size > 0, h.Name))
}

func (j job) transferTable(detail bool) document.Table {
	table := document.Table{Name: "transfers", Caption: "Where the job's bytes went"}
	add := func(h *findings.Host, via, rate, what, peer, sent, received, evidence string) {
		table.Add(j.hostCell(h), words("via", via), words("speed", rate), words("what", what), words("peer", peer),
			words("sent", sent), words("received", received), words("evidence", evidence))
	}
	var bases []string
	mark := func(evidence record.Evidence, scope record.Scope, basis string) string {
		cell := string(evidence) + ", " + string(scope)
		if basis == "" {
			return cell
		}
		if !slices.Contains(bases, basis) {
			bases = append(bases, basis)
			table.Footnotes = append(table.Footnotes, fmt.Sprintf("[%d] %s", len(bases), basis))
		}
		return fmt.Sprintf("%s [%d]", cell, slices.Index(bases, basis)+1)
	}
	for _, h := range j.Hosts {
		for _, t := range foldPeers(h.Transfers, detail) {
			what := string(t.Protocol)
			if t.Launcher {
				what = "launcher"
			}
			sent, received := amounts(record.Counters{Bytes: t.Bytes, Packets: t.Packets})
			if findings.Counted(t.Transfer) == 0 {
				sent, received = "?", "?"
				if t.AtMost < record.Unbounded {
					sent, received = "<="+units.Bytes(t.AtMost), "<="+units.Bytes(t.AtMost)
				}
			}
			via, rate := "unknown", ""
			if t.Via != "" {
				via, rate = t.Via, speed(h.Link(t.Via))
			}
			add(h, via, rate, what, t.peers, sent, received, mark(t.Evidence, t.Scope, t.Basis))
		}
		if shm := h.SharedMemory; shm != nil {
			basis := "mapped shared, which does not prove use"
			if detail || len(j.Hosts) == 1 {
				basis += ": " + findings.Some(shm.Files)
			}
			add(h, "shared memory", "", "", "", "?", "?", mark(shm.Evidence, shm.Scope, basis))
		} else if j.Size > 0 && len(h.Transfers) == 0 {
			add(h, "no link", "", "", "", "0 B", "0 B", mark(record.Measured, record.JobOnly, ""))
		}
	}
	return table
}

type folded struct {
	record.Transfer
	peers string
}

// foldPeers sums the lesser peers of each link. The transfers are sorted, largest first.
func foldPeers(transfers []record.Transfer, detail bool) []folded {
	var rows []folded
	counts, rest := map[record.Transfer]int{}, map[record.Transfer]int{}
	for _, t := range transfers {
		kind := record.Transfer{
			Via: t.Via, Protocol: t.Protocol, Launcher: t.Launcher, Evidence: t.Evidence, Scope: t.Scope,
			Basis: t.Basis,
		}
		if counts[kind]++; detail || counts[kind] <= fewRows {
			row := folded{Transfer: t}
			if t.Peer.IsValid() {
				row.peers = t.Peer.String()
			}
			rest[kind], rows = len(rows), append(rows, row)
			continue
		}
		row := &rows[rest[kind]]
		row.Bytes, row.peers = row.Bytes.Plus(t.Bytes), fmt.Sprintf("%d more", counts[kind]-fewRows+1)
	}
	return rows
}

func (j job) linkTable(detail bool) document.Table {
	table := document.Table{Name: "links", Caption: "All traffic on each link"}
	for _, h := range j.Hosts {
		for _, link := range h.Links {
			sent, received := "?", "?"
			if link.Carried != nil {
				if *link.Carried == (record.Counters{}) && !detail && !slices.Contains(j.Expect, link.Name) {
					continue
				}
				sent, received = amounts(*link.Carried)
			}
			table.Add(j.hostCell(h), words("all traffic on", link.Name), words("speed", speed(link)),
				words("over", strings.Join(link.Over, ",")), words("sent", sent), words("received", received),
				words("evidence", string(link.Evidence)+", "+string(link.Scope)))
		}
	}
	return table
}

func (j job) processTable(detail bool) document.Table {
	table := document.Table{Name: "processes", Caption: "Where the job's threads ran"}
	for _, h := range j.Hosts {
		for _, process := range notable(h.Processes, detail) {
			rank, run, wait := "", "unknown", "unknown"
			if process.Rank != nil {
				rank = strconv.Itoa(*process.Rank)
			}
			if process.Run+process.Wait > 0 {
				run = units.Time(process.Run)
				wait = units.Time(process.Wait) + " (" + units.Percent(findings.WaitShare(process.Run,
					process.Wait)) + ")"
			}
			table.Add(j.hostCell(h), words("rank", rank), words("process", process.Name),
				words("cores", cmp.Or(process.CPUs, "unknown")), words("threads", strconv.Itoa(process.Threads)),
				words("CPU time", run), words("run-queue wait", wait))
		}
	}
	return table
}

// notable picks the busiest process of each rank, and the busiest few of no rank.
func notable(processes []record.Process, detail bool) []record.Process {
	processes = slices.SortedStableFunc(slices.Values(processes), func(a, b record.Process) int {
		return cmp.Compare(b.Run, a.Run)
	})
	shown := map[int]int{}
	rankOf := func(p record.Process) int { return *cmp.Or(p.Rank, new(-1)) }
	processes = slices.DeleteFunc(processes, func(p record.Process) bool {
		rank := rankOf(p)
		shown[rank]++
		return !detail && (rank >= 0 && shown[rank] > 1 && len(p.Busy) == 0 || shown[rank] > fewRows)
	})
	slices.SortStableFunc(processes, func(a, b record.Process) int { return cmp.Compare(rankOf(a), rankOf(b)) })
	return processes
}

func amounts(c record.Counters) (sent, received string) {
	if c.Bytes.Total() == 0 && c.Packets.Total() > 0 {
		return units.Count(int64(c.Packets.Sent)) + " packets", units.Count(int64(c.Packets.Received)) + " packets"
	}
	return units.Bytes(c.Bytes.Sent), units.Bytes(c.Bytes.Received)
}
