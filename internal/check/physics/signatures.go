package physics

import (
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxNotes = 10
	// How many earlier runs each run is compared with, which keeps the work linear.
	twinReach = 8
)

// noteSignatures notes the known patterns in a log. They explain a verdict and never change it.
func (r *Report) noteSignatures(runs []benchlog.Run) {
	for i, run := range runs {
		if len(r.Notes) >= maxNotes {
			break
		}
		if run.SameEnds != "" && (i == 0 || runs[i-1].SameEnds != run.SameEnds) {
			r.Notef(notice.SameAddress, "run %d has the same address at both ends (%.60s): "+
				"its traffic probably stayed within one host or adapter", i+1, run.SameEnds)
		}
		r.remark(i+1, run)
		for j := i - 1; j >= max(0, i-twinReach); j-- {
			if stalled(run, runs[j]) {
				r.Notef(notice.LogStall, stalledNote, i+1, j+1)
				break
			} else if stalled(runs[j], run) {
				r.Notef(notice.LogStall, stalledNote, j+1, i+1)
				break
			}
			if gap, ok := typicalGap(runs[j], run); ok && gap == 0 {
				r.Notef(notice.QuotedCopy, "run %d repeats the figures of run %d: it is probably a quoted copy",
					i+1, j+1)
				break
			} else if ok && gap < 0.03 && choosesItsOwnPath(run) {
				r.Notef(notice.RunsAgree, "runs %d and %d agree suspiciously well, typically within %.1f%%: "+
					"if they were meant to use different networks or transports, they used the same one",
					j+1, i+1, max(100*gap, 0.1))
				break
			}
		}
	}
}

const stalledNote = "run %d takes far longer over UDP than run %d over TCP: " +
	"qperf's ping-pong stops at a lost datagram, and still divides the whole test's time by its messages"

// stalled reports whether a qperf ping-pong over UDP is far slower than one over TCP with messages no smaller.
func stalled(udp, tcp benchlog.Run) bool {
	isLatency := func(run benchlog.Run, over benchlog.Transport) bool {
		return run.Tool == benchlog.Qperf && run.Transport == over && run.Convention == benchlog.HalfRTT
	}
	return isLatency(udp, benchlog.UDP) && isLatency(tcp, benchlog.TCP) &&
		sizeOf(udp.Points[0]) <= sizeOf(tcp.Points[0]) && udp.Points[0].Time.Value > stallRatio*tcp.Points[0].Time.Value
}

// choosesItsOwnPath is true of MPI programs, whose library picks the network.
func choosesItsOwnPath(run benchlog.Run) bool {
	return run.Transport == "" && slices.Contains([]benchlog.Tool{
		benchlog.OSULatency, benchlog.OSUBw, benchlog.OSUBibw, benchlog.OSUMbwMr,
		benchlog.IMB, benchlog.NetPIPE, benchlog.Table}, run.Tool)
}

// typicalGap is the median relative difference of two sweeps at the sizes they share.
func typicalGap(a, b benchlog.Run) (float64, bool) {
	const fewestSizes = 5
	if a.Tool != b.Tool || a.Convention != b.Convention || min(len(a.Points), len(b.Points)) < fewestSizes {
		return 0, false
	}
	figures := map[record.Size]float64{}
	for _, p := range a.Points {
		if p.Size != nil {
			figures[*p.Size] = p.Time.Value + p.Rate.Value
		}
	}
	var gaps []float64
	for _, p := range b.Points {
		if p.Size != nil && figures[*p.Size] > 0 {
			gaps = append(gaps, math.Abs((p.Time.Value+p.Rate.Value)/figures[*p.Size]-1))
		}
	}
	if len(gaps) < fewestSizes {
		return 0, false
	}
	slices.Sort(gaps)
	if gaps[len(gaps)-1] == 0 {
		return 0, true
	}
	return max(gaps[len(gaps)/2], math.SmallestNonzeroFloat64), true
}

// delayedACK finds a row that waits 40 ms once or twice a round trip while its neighbour, at
// nearly its size, does not; or a first row of that length, over TCP or in a flat sweep of a link.
func (r *Report) delayedACK(run benchlog.Run) *benchlog.Point {
	transport := r.transportOf(run)
	if run.Convention == benchlog.Stream || transport != "" && transport != benchlog.TCP {
		return nil
	}
	for i, p := range run.Points {
		rtt := p.RTT(run.Convention).Value / 1e6
		// Linux's timer is 40 ms at least, and runs over by a tick or two. A table may hold halves.
		waits := rtt >= 39 && rtt <= 50 || rtt >= 78 && rtt <= 100 ||
			run.Convention == benchlog.Unsaid && rtt >= 19.5 && rtt <= 25
		if !waits {
			continue
		}
		flat := r.Link != nil && len(run.Points) > 2 && math.Abs(run.Points[2].Time.Value/p.Time.Value-1) < 0.2
		if i == 0 && (transport == benchlog.TCP && (len(run.Points) == 1 || sizeOf(p) <= oneFrame) || flat) {
			return &p
		}
		for _, other := range run.Points[max(i-1, 0):min(i+2, len(run.Points))] {
			if p.Size != nil && other.Size != nil &&
				other.Time.Value*float64(max(*p.Size/max(*other.Size, 1), 1)) < p.Time.Value/4 {
				return &p
			}
		}
	}
	return nil
}

// advise gives the next steps for adverse verdicts, and for figures far too slow.
func (r *Report) advise() {
	const placement = "put the two ranks on different hosts: mpirun --map-by node, " +
		"or srun --nodes 2 --ntasks-per-node 1"
	r.Next = []string{}
	suggest := func(step string) {
		if !slices.Contains(r.Next, step) {
			r.Next = append(r.Next, step)
		}
	}
	for _, run := range r.Runs {
		if len(run.Readings) > 1 && run.Readings[0].Verdict != run.Readings[1].Verdict {
			suggest("the verdict turns on what the times are: say so with --convention half-rtt or --convention rtt")
		}
		if r.timesRecord(run.Source) > 0 && r.delayedACK(run.Source) == nil {
			suggest("measure the path itself with 'rawlat run HOST'; if that is fast, " +
				"see that each process has a core of its own and takes the right network")
		}
		if !run.Verdict.Adverse() {
			continue
		}
		if run.Tool == benchlog.Claim {
			suggest("ask what was measured, between which points and at what size; " +
				"or measure it with 'rawlat run HOST' and check the claim against the result file")
			continue
		}
		suggest("see which way the traffic really goes: rawlat watch -- COMMAND (under MPI: " +
			"mpirun ... rawlat watch -- PROGRAM)")
		transport := r.transportOf(run.Source)
		switch isMPI := choosesItsOwnPath(run.Source); {
		case run.Source.SameEnds != "":
			suggest("run the two ends on different hosts")
		case run.Source.OnGPU:
			suggest("two GPUs of one host talk over NVLink or PCIe, not the network; " + placement)
		case isMPI && (run.Readings[0].beatsAdapters || transport == benchlog.RDMA ||
			transport == "" && r.Link != nil && r.Link.isInfiniBand()):
			suggest(placement)
		case isMPI:
			if run.Convention == benchlog.Stream { // which cannot show the speed of shared memory
				suggest(placement)
			}
			suggest("MPI picks the fastest network it finds; to force TCP in Open MPI: " +
				"--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include IFACE")
		case transport == benchlog.RDMA:
			suggest("check the port's rate and that the two ends are different hosts: rawlat doctor, on each")
		case run.Verdict == Doubtful && (transport == benchlog.TCP || transport == benchlog.UDP):
			suggest("if Onload or VMA ran under the sockets, add --transport bypass; " +
				"an address of the same host is served by loopback")
		}
	}
	if r.Verdict == Unjudged && r.Link == nil {
		suggest("name the link for a verdict, such as --link 10G")
	}
}
