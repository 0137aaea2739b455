package analysis_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

func summarizeMPI(t *testing.T, run synth.Run) (*analysis.Summary, *analysis.Series) {
	t.Helper()
	summary, err := analysis.Summarize(run.Reader())
	if err != nil {
		t.Fatal(err)
	}
	return summary, summary.Series[1]
}

func overTCP(via string, bytes uint64) record.Transfer {
	return synth.Carried(via, record.ProtocolTCP, bytes)
}

func TestTheLibrarysPartNeedsTheSameLink(t *testing.T) {
	uncounted := record.Transfer{
		Via: "eth1", Protocol: record.ProtocolUDP, AtMost: 1e5, Evidence: record.Unknown, Basis: "it had a UDP socket",
	}
	elsewhere := uncounted
	elsewhere.Via = "eth0"
	fewPackets := synth.Carried("mlx5_0", record.ProtocolRDMA, 0)
	fewPackets.Packets.Sent = 10
	for name, c := range map[string]struct {
		transfers        []record.Transfer
		carriers, whyNot string
		verdict          findings.Verdict
	}{
		"TCP's link": {[]record.Transfer{overTCP("eth0", 2e4)}, "eth0 1.00 ", "", findings.Expected},
		"greetings on another": {[]record.Transfer{overTCP("eth0", 2e4), overTCP("eth1", 8)}, "eth0 1.00 ", "",
			findings.Expected},
		"another link": {[]record.Transfer{overTCP("eth1", 2e4)}, "eth1 1.00 ", "no series of tcp",
			findings.Unexpected},
		"both": {[]record.Transfer{overTCP("eth0", 1e4), overTCP("eth1", 3e4)},
			"eth1 0.75 eth0 0.25 ", "several links", findings.Unexpected},
		"RDMA without verbs": {[]record.Transfer{synth.Carried("mlx5_0", record.ProtocolRDMA, 2e4)}, "mlx5_0 1.00 ",
			"no series of verbs", findings.Unexpected},
		// A batch has 12,800 bytes of payload each way.
		"some, beside uncounted bytes": {[]record.Transfer{overTCP("eth0", 8e3), uncounted}, "eth0 1.00 ",
			"it had a UDP socket", findings.Inconclusive},
		"all, beside uncounted bytes": {[]record.Transfer{overTCP("eth0", 2e4), uncounted}, "eth0 1.00 ", "",
			findings.Expected},
		"keep-alives alone":                {[]record.Transfer{overTCP("eth0", 500)}, "", "do not account", findings.Inconclusive},
		"a queue pair's keep-alives alone": {[]record.Transfer{fewPackets}, "", "do not account", findings.Inconclusive},
		"keep-alives, and one link with room": {[]record.Transfer{overTCP("eth0", 500), uncounted}, "eth1 1.00 ",
			"no series of udp", findings.Unexpected},
		"two links with room": {[]record.Transfer{uncounted, elsewhere}, "", "it had a UDP socket",
			findings.Inconclusive},
		"no evidence": {nil, "", "do not account", findings.Inconclusive},
	} {
		summary, mpi := summarizeMPI(t, synth.MPI(64, 4*time.Microsecond, []string{"eth0"}, c.transfers...))
		carriers := ""
		for _, carrier := range mpi.CarriedBy {
			carriers += fmt.Sprintf("%s %.2f ", carrier.Via, carrier.Share)
		}
		if carriers != c.carriers || summary.MPI.Verdict != c.verdict || !strings.Contains(mpi.NoLibrary, c.whyNot) ||
			(mpi.Library == nil) != (c.whyNot != "") {
			t.Errorf("%s: %s%+v, and the verdict %s", name, carriers, mpi.Carriage, summary.MPI.Verdict)
		}
		// The jitter's median is 0.99 of a leg's time.
		if l := mpi.Library; l != nil &&
			(math.Abs(float64(l.Value)-4000) > 100 || !(l.Low <= l.Value && l.Value <= l.High)) {
			t.Errorf("%s: the library takes %+v", name, *l)
		}
	}
}

func TestSharedMemoryIsToldFromALinkAtAnyCount(t *testing.T) {
	for name, c := range map[string]struct {
		perRound  int
		otherHost bool
		transfer  record.Transfer
		want      string
	}{
		"a few messages over TCP":   {1, false, overTCP("lo", 90), "lo"},
		"many beside keep-alives":   {200, false, overTCP("lo", 500), "shared memory"},
		"containers of one machine": {200, true, overTCP("eth0", 500), "shared memory"},
	} {
		run := synth.MPI(64, 0, nil, c.transfer)
		run.PerRound, run.Header.Hosts = c.perRound, synth.Hosts()
		for rank := range run.Header.MPI {
			run.Header.MPI[rank].Watch.SharedMemory = []record.Mapping{{ID: "sysv:7", Processes: 1}}
			run.Header.Hosts[rank].BootID = "one"
			if !c.otherHost {
				run.Header.Hosts[rank].Name = "node1"
			}
		}
		if _, mpi := summarizeMPI(t, run); len(mpi.CarriedBy) != 1 || mpi.CarriedBy[0].Via != c.want {
			t.Errorf("%s: %+v", name, mpi.Carriage)
		}
	}
}

func TestAComparisonSaysThatMPIWentAnotherWay(t *testing.T) {
	other := synth.MPI(64, 0, nil, overTCP("eth1", 2e4))
	other.Header.MPI[1].Library.Version = "MPICH 4.0.2"
	a, _ := summarizeMPI(t, synth.MPI(64, 0, nil, overTCP("eth0", 2e4)))
	b, _ := summarizeMPI(t, other)
	comparison, err := compare.Runs([]*analysis.Summary{a}, []*analysis.Summary{b})
	if err != nil {
		t.Fatal(err)
	}
	if s := comparison.Settings; len(s) != 2 || s[0].Name != "rank 1 MPI library" ||
		s[1] != (compare.Setting{Name: "mpi 64 carried by", A: "eth0", B: "eth1"}) {
		t.Errorf("%q", s)
	}
}

func TestWaitingForACPUDoesNotPassForTheLibrary(t *testing.T) {
	for name, rare := range map[string]bool{"in every exchange": false, "in a few long stalls": true} {
		run := synth.MPI(64, 4*time.Microsecond, nil, overTCP("eth0", 2e4))
		carry := run.Edit
		run.Edit = func(round *record.Round) {
			carry(round)
			batch := &round.Batches[1]
			batch.CPU = map[record.Role]record.Scheduled{record.Prober: {Wall: 2, RunQueue: 1}}
			if replies := batch.Columns.At(record.Prober, record.Reply, record.UserRecv); rare {
				replies[len(replies)-1] += record.Stamp(len(replies) * 14_000)
			}
		}
		if _, mpi := summarizeMPI(t, run); (mpi.Library != nil) != rare {
			t.Errorf("%s: %+v", name, mpi.Carriage)
		}
	}
}

func TestAFailoverInMidRunIsSeen(t *testing.T) {
	run := synth.MPI(64, 0, nil, overTCP("eth0", 2e4))
	before, after := run.Edit, synth.MPI(64, 0, nil, overTCP("eth1", 2e4)).Edit
	run.Edit = func(round *record.Round) {
		if before(round); round.Index >= 15 {
			after(round)
		}
	}
	if _, mpi := summarizeMPI(t, run); len(mpi.CarriedBy) != 2 || mpi.CarriedBy[1].Share != 0.25 || mpi.Library != nil {
		t.Errorf("%+v", mpi.Carriage)
	}
}

func TestMPIOverRDMAIsSetAgainstItsKindOfSend(t *testing.T) {
	for datagrams, want := range map[bool]record.SeriesID{false: "rc-send", true: "ud-send"} {
		transfer := synth.Carried("mlx5_0", record.ProtocolRDMA, 2e4)
		transfer.Datagrams = datagrams
		run := synth.MPI(64, 0, nil, transfer)
		for _, other := range []string{"rc-send on mlx5_1", "rc-write on mlx5_0", "rc-send on mlx5_0",
			"ud-send on mlx5_0"} {
			operation, device, _ := strings.Cut(other, " on ")
			verbs, facts := synth.Layer(record.Verbs, 64), []record.Fact{{Name: "device", Value: device}}
			verbs.ID, verbs.Conditions.Operation = record.SeriesID(other), record.Operation(operation)
			verbs.Settings = map[record.Role][]record.Fact{record.Prober: facts, record.Reflector: facts}
			run.Series = append(run.Series, verbs)
		}
		if _, mpi := summarizeMPI(t, run); mpi.CarriedBy[0].Series != want+" on mlx5_0" || mpi.Library == nil {
			t.Errorf("%+v, want %s", mpi.Carriage, want)
		}
	}
}

// 2 x 4 KiB in 10 us is 6.6 Gbit/s.
func TestAFigureThatTheLinkCannotCarryIsImpossible(t *testing.T) {
	for name, c := range map[string]struct {
		expect     []string
		transfers  []record.Transfer
		impossible bool
		verdict    findings.Verdict
	}{
		"on 10G": {[]string{"eth0"}, []record.Transfer{overTCP("eth0", 1e6)}, false,
			findings.Expected},
		"on 1G":                      {nil, []record.Transfer{overTCP("eth1", 1e6)}, true, ""},
		"on both":                    {nil, []record.Transfer{overTCP("eth1", 1e6), overTCP("eth0", 1e6)}, false, ""},
		"1G expected, with no trace": {[]string{"eth1"}, nil, true, findings.Unexpected},
	} {
		summary, mpi := summarizeMPI(t, synth.MPI(4096, 0, c.expect, c.transfers...))
		if (mpi.Impossible != "") != c.impossible || summary.Has(notice.OverLinkLimit) != c.impossible ||
			summary.MPI.Verdict != c.verdict {
			t.Errorf("%s: %+v, the verdict %q and %q", name, mpi.Carriage, summary.MPI.Verdict, summary.Warnings)
		}
	}
}

func TestRepeatsOfMPIArePooled(t *testing.T) {
	pool := func(links ...string) *analysis.Summary {
		var runs []*analysis.Summary
		for i, link := range links {
			run := synth.MPI(64, time.Duration(3+i)*time.Microsecond, []string{"eth0"}, overTCP(link, 2e4))
			run.Seed = uint64(i)
			summary, _ := summarizeMPI(t, run)
			runs = append(runs, summary)
		}
		return compare.Pool(runs)
	}
	alike := pool("eth0", "eth0", "eth0")
	if l := alike.Series[1].Library; l == nil || math.Abs(float64(l.Value)-4000) > 100 || l.Low > 3000 ||
		alike.MPI.Verdict != findings.Expected {
		t.Errorf("%v, and %+v", l, alike.MPI)
	}
	mixed := pool("eth0", "eth1")
	if mpi := mixed.Series[1]; mpi.Library != nil || len(mpi.CarriedBy) != 2 ||
		mixed.MPI.Verdict != findings.Unexpected {
		t.Errorf("%+v, and %+v", mpi.Carriage, mixed.MPI)
	}
}
