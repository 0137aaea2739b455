package findings

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

func sent(via string, bytes uint64) record.Transfer {
	return record.Transfer{Via: via, Protocol: record.ProtocolTCP, Bytes: record.Volume{Sent: bytes}, Evidence: record.Measured, Scope: record.JobOnly}
}

func perhaps(via string, bytes uint64) record.Transfer {
	return record.Transfer{Via: via, Protocol: record.ProtocolUDP, AtMost: bytes, Evidence: record.Unknown, Scope: record.HostWide}
}

func partWith(expect string, transfers ...record.Transfer) Part {
	return Part{Finished: true, Watch: record.Watch{Expect: strings.Split(expect, ","), Transfers: transfers, Links: []record.Link{
		{Name: "a.7", Over: []string{"a"}}, {Name: "bond", Over: []string{"a", "b"}}, {Name: "roce", RDMA: true, Over: []string{"a"}},
		{Name: "bond.7", Over: []string{"bond"}}, {Name: "loop", Over: []string{"loop"}}, {Name: "lo", Loopback: true},
	}}}
}

func TestVerdict(t *testing.T) {
	chatter := sent("b", 1e9)
	chatter.Launcher = true
	packets := record.Transfer{Via: "roce", Protocol: record.ProtocolRDMA, Packets: record.Volume{Sent: 1000}, Evidence: record.Measured}
	besideNeighbours := func(local int, transfers ...record.Transfer) Part {
		part := partWith("a", transfers...)
		part.Rank, part.SharedMemory = &record.Rank{Size: 4, Local: local}, []record.Mapping{{ID: "1", Processes: 1}}
		return part
	}
	withMPIsMemory := func(via string) Part {
		part := besideNeighbours(4, sent(via, 1e6))
		part.Expect, part.SharedMemory[0].Name = []string{via}, "/dev/shm/vader_segment.0"
		return part
	}
	for name, c := range map[string]struct {
		part Part
		want Verdict
	}{
		"silence":                     {partWith("a"), Inconclusive},
		"one small request":           {partWith("a", sent("a", 80)), Expected},
		"one small request elsewhere": {partWith("a", sent("b", 80)), Unexpected},
		"greetings elsewhere":         {partWith("a", sent("a", 20_000), sent("b", 900)), Expected},
		"a launcher elsewhere":        {partWith("a", sent("a", 100), chatter), Expected},
		"two percent elsewhere":       {partWith("a", sent("a", 98e6), sent("b", 2e6)), Unexpected},
		"a split that was expected":   {partWith("a,b", sent("a", 1e6), sent("b", 1e6)), Expected},
		"doubt elsewhere":             {partWith("a", sent("a", 1e6), perhaps("b", 1e6)), Inconclusive},
		"doubt that changes nothing":  {partWith("a", sent("b", 1e6), perhaps("a", 1e6)), Unexpected},
		"doubt alone":                 {partWith("a", perhaps("a", 1e6)), Inconclusive},
		"doubt of no place":           {partWith("a", sent("b", 1e6), perhaps("", record.Unbounded)), Inconclusive},
		"a VLAN on it":                {partWith("a", sent("a.7", 1e6)), Expected},
		"a bond that has it":          {partWith("a", sent("bond", 1e6)), Inconclusive},
		"a VLAN on an expected bond":  {partWith("bond", sent("bond.7", 1e6)), Expected},
		"a VLAN on a bond of both":    {partWith("a,b", sent("bond.7", 1e6)), Expected},
		"the bond under the VLAN":     {partWith("bond.7", sent("bond", 1e6)), Unexpected},
		"a link over itself":          {partWith("a", sent("loop", 1e6)), Inconclusive},
		"one host's ranks that log":   {withMPIsMemory("a"), Inconclusive},
		"one host's ranks on TCP":     {withMPIsMemory("lo"), Expected},
		"RoCE in place of TCP":        {partWith("a", sent("a", 1500), packets), Unexpected},
		"RDMA after TCP set-up":       {partWith("roce", sent("a", 1500), packets), Expected},
		"all ranks on this host":      {besideNeighbours(4, sent("a", 300)), Unexpected},
		"a quiet rank of two hosts":   {besideNeighbours(2), Inconclusive},
		"a busy rank of two hosts":    {besideNeighbours(2, sent("a", 1e6)), Expected},
	} {
		if got := Of(c.part).Verdict; got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestAdvice(t *testing.T) {
	overRDMA := record.Transfer{Via: "roce", Protocol: record.ProtocolRDMA, Bytes: record.Volume{Sent: 1e6}, Evidence: record.Measured}
	for name, c := range map[string]struct {
		expect, pml, btl, used string
		transfer               record.Transfer
		want                   string
	}{
		"UCX won by itself":        {"", "", "^openib", "ucx", overRDMA, "--mca pml ob1"},
		"UCX beside a list":        {"", "ucx", "tcp,self", "ucx", overRDMA, "--mca pml ob1"},
		"UCX as its manual has it": {"", "ucx", "^openib,uct", "ucx", overRDMA, ""},
		"RDMA as expected":         {"roce", "", "^openib", "ucx", overRDMA, ""},
		"RDMA not used":            {"roce", "", "^openib", "ucx", sent("a", 1e6), "--mca pml ucx -x UCX_NET_DEVICES=roce:1"},
		"RDMA in place of TCP":     {"a", "", "", "ucx", overRDMA, "--mca pml ob1 --mca btl tcp,self,vader --mca btl_tcp_if_include a"},
	} {
		part := partWith("", c.transfer)
		part.Expect, part.PML = strings.Fields(c.expect), c.used
		part.Settings = map[string]string{"OMPI_COMM_WORLD_SIZE": "2", "OMPI_MCA_pml": c.pml, "OMPI_MCA_btl": c.btl}
		if got := cmp.Or(Of(part).Advice, &Advice{}).Option; got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

func TestAdviceIsInTheLaunchersWords(t *testing.T) {
	const openMPI, mpich = "Open MPI v5.0.8", "MPICH 4.0.2"
	for name, c := range map[string]struct {
		by                    launcher.Name
		library, expect, host string
		want                  string
	}{
		"Open MPI under srun": {launcher.Slurm, openMPI, "a", "two",
			"OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self,vader OMPI_MCA_btl_tcp_if_include=a"},
		"its RDMA under srun": {launcher.Slurm, openMPI, "roce", "two", "OMPI_MCA_pml=ucx UCX_NET_DEVICES=roce:1"},
		"MPICH": {launcher.MPICH, mpich, "a", "two",
			"UCX_TLS=tcp,self,sm UCX_NET_DEVICES=a FI_PROVIDER=tcp FI_TCP_IFACE=a"},
		"MPICH's RDMA":         {launcher.MPICH, mpich, "roce", "two", "UCX_TLS=ib,self,sm UCX_NET_DEVICES=roce:1"},
		"MPICH on one host":    {launcher.MPICH, mpich, "a", "one", "-ppn 1 -hosts HOST1,HOST2"},
		"srun on one host":     {launcher.Slurm, openMPI, "a", "one", "--nodes=2 --distribution=cyclic"},
		"RDMA within one host": {launcher.OpenMPI, openMPI, "roce", "one", "--map-by node --host HOST1,HOST2"},
	} {
		var parts []Part
		for rank, host := range []string{"one", c.host} {
			part := partWith(c.expect, sent("b", 1e6))
			if c.host == "one" {
				part.Transfers, part.SharedMemory = nil, []record.Mapping{{ID: "1", Processes: 1}}
			}
			part.Host.Name, part.Library = host, c.library
			part.Rank = &record.Rank{Launcher: string(c.by), Rank: rank, Size: 2}
			parts = append(parts, part)
		}
		job, _ := Merge(parts)
		if got := cmp.Or(job.Advice, &Advice{}).Option; got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

// A verdict given under doubt must be the one that full knowledge gives.
func TestDoubtNeverTurnsAVerdict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var seen, truth []record.Transfer
		for range rapid.IntRange(1, 5).Draw(t, "transfers") {
			via, bytes := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "via"), rapid.Uint64Range(1, 1e7).Draw(t, "bytes")
			truth = append(truth, sent(via, bytes))
			if rapid.Bool().Draw(t, "counted") {
				seen = append(seen, sent(via, bytes))
				continue
			}
			doubt := perhaps(rapid.SampledFrom([]string{via, ""}).Draw(t, "known place"), bytes+rapid.Uint64Range(0, 1e7).Draw(t, "slack"))
			doubt.Basis = strings.Repeat(".", len(seen)) // a source of its own
			seen = append(seen, doubt)
		}
		if got, want := Of(partWith("a", seen...)).Verdict, Of(partWith("a", truth...)).Verdict; got != Inconclusive && got != want {
			t.Fatalf("%s, but in truth %s", got, want)
		}
	})
}

func TestMergeSpansCountersOnce(t *testing.T) {
	rank := func(rank int, host string, before, after uint64) Part {
		part := partWith("a", sent("a", 100), perhaps("b", 7))
		part.Rank, part.Host.Name = &record.Rank{Rank: rank, Size: 3}, host
		part.Links = []record.Link{{
			Name: "a", Before: &record.Counters{Bytes: record.Volume{Sent: before}}, After: &record.Counters{Bytes: record.Volume{Sent: after}},
		}}
		return part
	}
	job, err := Merge([]Part{rank(2, "one", 1010, 1250), rank(1, "two", 0, 110), rank(0, "one", 1000, 1200)})
	if err != nil {
		t.Fatal(err)
	}
	one := job.Hosts[0]
	if one.Name != "one" || one.Links[0].Carried.Bytes.Sent != 250 || one.Transfers[0].Bytes.Sent != 200 || one.Transfers[1].AtMost != 7 {
		t.Errorf("%+v", one)
	}
	if _, err := Merge([]Part{rank(1, "one", 0, 0), rank(1, "two", 0, 0)}); err == nil {
		t.Error("one rank was merged twice")
	}
}

func TestPlacement(t *testing.T) {
	spinner := func(cpus string, from, to int64, wait time.Duration) record.Process {
		return record.Process{Busy: []record.Thread{{CPUs: cpus, From: time.Unix(from, 0), To: time.Unix(to, 0), Run: time.Second, Wait: wait}}}
	}
	for name, c := range map[string]struct {
		processes []record.Process
		shared    bool
	}{
		"together":       {[]record.Process{spinner("3", 0, 2, time.Second), spinner("3", 1, 3, time.Second)}, true},
		"in turn":        {[]record.Process{spinner("3", 0, 2, time.Second), spinner("3", 3, 5, time.Second)}, false},
		"a core each":    {[]record.Process{spinner("3-4", 0, 2, time.Second), spinner("3-4", 0, 2, time.Second)}, false},
		"hardly waiting": {[]record.Process{spinner("3", 0, 2, time.Millisecond), spinner("3", 0, 2, time.Millisecond)}, false},
	} {
		job := Of(Part{Finished: true, Watch: record.Watch{Processes: c.processes}})
		warnings := strings.Join(job.Warnings, "\n")
		if strings.Contains(warnings, "2 busy threads share") != c.shared || (job.Codes[warnings] == notice.TooFewCores) != c.shared {
			t.Errorf("%s: %q with the codes %v", name, warnings, job.Codes)
		}
	}
}
