package watchtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/watch/findings"
)

func (r *rig) compile(t *testing.T, flavour string) {
	testenv.Program(t, "mpirun."+flavour)
	mpicc := testenv.Compiler(t, "mpicc."+flavour, "mpi.h")
	capture(t, "", exec.Command(mpicc, "-o", filepath.Join(r.Dir, "pingpong"), "testdata/pingpong.c")).exited(0)
}

func warned(t *testing.T, job findings.Job, phrase string) {
	t.Helper()
	if !strings.Contains(strings.Join(job.Warnings, "\n"), phrase) {
		t.Errorf("no warning has %q: %q", phrase, job.Warnings)
	}
}

func allowedCores() []int {
	return host.ParseCPUs(host.Field(string(must(os.ReadFile("/proc/self/status"))), "Cpus_allowed_list"))
}

func TestOpenMPI(t *testing.T) {
	testenv.Slow(t)
	r := newRig(t)
	r.compile(t, "openmpi")
	const (
		twoHosts = "mpirun.openmpi -np 2 -H nodea,nodeb --mca mpi_yield_when_idle 1 "
		oneHost  = "mpirun.openmpi -np 2 -H nodea:2 "
		onFast   = "--mca btl_tcp_if_include fast0 "
	)
	asEachUser(t, "names on one link and payload on the other", func(t *testing.T, as user) {
		// The launcher carries a hundred times the payload, by the other link.
		job := r.run(t, as, watchJSON+"--expect fast0 -- "+twoHosts+onFast+"--mca oob_tcp_if_include mgmt0 pingpong 8 200 1000000").
			exited(0).said("only the ranks on this host").job()
		payloadOn(t, job, "fast0")
		if chatter := carried(job.Hosts[0], "mgmt0").Bytes.Received; chatter < 1e5 {
			t.Errorf("the launcher's traffic was only %d bytes", chatter)
		}
	})
	asEachUser(t, "split across both, rank by rank", func(t *testing.T, as user) {
		job := r.run(t, as, twoHosts+"rawlat watch --expect mgmt0 -- pingpong 1000000 20").exited(3).merged()
		payloadOn(t, job, "fast0", "mgmt0")
		if job.Advice == nil || !strings.HasSuffix(job.Advice.Option, "--mca btl_tcp_if_include mgmt0") {
			t.Fatalf("advice: %v", job.Advice)
		}
		r.run(t, as, "%s%s rawlat watch --expect mgmt0 -- pingpong 1000000 20", twoHosts, job.Advice.Option).exited(0)
		if len(job.Hosts) != 2 || job.Partial || job.Verdict != findings.Unexpected {
			t.Fatalf("%d hosts, partial %v, verdict %s", len(job.Hosts), job.Partial, job.Verdict)
		}
		for _, h := range job.Hosts {
			both := own(h, "fast0").Plus(own(h, "mgmt0"))
			near(t, h.Name+" sent", both.Sent, 2e7, 0.01)
			near(t, h.Name+" received", both.Received, 2e7, 0.01)
		}
	})
	asEachUser(t, "two ranks on one host", func(t *testing.T, as user) {
		job := r.run(t, as, watchJSON+"--expect fast0 -- "+oneHost+onFast+"pingpong 100000 100").exited(3).said("--map-by node").job()
		if payloadOn(t, job); !job.Payload.SharedMemory {
			t.Error("shared memory was not inferred")
		}
	})
	t.Run("loopback expected, and the advice gives it", func(t *testing.T) {
		const watch, app = watchJSON + "--expect lo -- " + oneHost + "--mca mpi_yield_when_idle 1 ", " pingpong 100000 20"
		advice := r.run(t, nobody, watch+app).exited(3).said("prefer shared memory").job().Advice
		if job := r.run(t, nobody, watch+"%s"+app, advice.Option).exited(0).job(); job.Advice != nil {
			t.Errorf("advice: %v", job.Advice)
		}
	})
	asEachUser(t, "two spinning ranks on one core", func(t *testing.T, as user) {
		core := strconv.Itoa(allowedCores()[0])
		job := r.run(t, as, oneHost+"taskset -c %s rawlat watch -- pingpong 8 60", core).exited(0).merged()
		warned(t, job, "2 busy threads share core "+core+" of nodea (rank 0, rank 1)")
		if !job.Payload.SharedMemory {
			t.Error("shared memory was not inferred")
		}
	})
	t.Run("counters once for two ranks a host, and a missing rank", func(t *testing.T) {
		// Ranks alternate between the hosts, so that every pair crosses the link.
		o := r.run(t, nobody, "mpirun.openmpi -np 4 -H nodea:2,nodeb:2 --map-by node --mca mpi_yield_when_idle 1 "+onFast+
			"rawlat watch --expect fast0 -- pingpong 1000000 10").exited(0)
		job := o.merged()
		for _, h := range job.Hosts {
			near(t, h.Name+" sent", own(h, "fast0").Sent, 2e7, 0.01)
			near(t, h.Name+" host-wide", carried(h, "fast0").Bytes.Sent, 2e7, 0.2)
		}
		check(t, os.Remove(must(filepath.Glob(o.dir + "/rawlat-watch*/rank-2.rawlat"))[0]))
		check(t, os.Truncate(must(filepath.Glob(o.dir + "/rawlat-watch*/rank-3.rawlat"))[0], 0))
		if job = o.merged(); !slices.Equal(job.Missing, []int{2, 3}) || job.Verdict != findings.Inconclusive {
			t.Errorf("missing %v, verdict %s", job.Missing, job.Verdict)
		}
		warned(t, job, "missing ranks 2-3")
	})
	t.Run("pml ucx ignores the choice, and the advice fixes it", func(t *testing.T) {
		r.AwaitCarrier(t)
		// As on a cluster where UCX wins by itself: the environment does not say which PML won.
		const ucx = "--mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_NET_DEVICES=mgmt0 "
		const rest = "rawlat watch --expect fast0 -- pingpong 100000 100"
		r.run(t, nobody, twoHosts+onFast+ucx+"--mca pml ^cm "+rest).exited(3).said("used pml ucx", "count: --mca pml ob1")
		r.run(t, nobody, twoHosts+onFast+ucx+"--mca pml ob1 "+rest).exited(0)
	})
}

func TestMPICH(t *testing.T) {
	r := newRig(t)
	r.compile(t, "mpich")
	r.AwaitCarrier(t)
	launch := "mpirun.mpich -launcher rsh -launcher-exec " + r.Dir + "/agent -np 2"
	asEachUser(t, "names on one link and payload on the other", func(t *testing.T, as user) {
		job := r.run(t, as, "%s -hosts nodea,nodeb -genv UCX_TLS tcp,self -genv UCX_NET_DEVICES fast0 "+
			"rawlat watch --expect fast0 -- pingpong 100000 50", launch).exited(0).merged()
		if payloadOn(t, job, "fast0"); len(job.Hosts) != 2 || job.Verdict != findings.Expected {
			t.Fatalf("%d hosts, verdict %s", len(job.Hosts), job.Verdict)
		}
		near(t, "sent", own(job.Hosts[1], "fast0").Sent, 5e6, 0.02)
	})
	asEachUser(t, "two ranks on one host", func(t *testing.T, as user) {
		job := r.run(t, as, watchJSON+"--expect fast0 -- %s -hosts nodea:2 pingpong 100000 50", launch).exited(3).job()
		if !job.Payload.SharedMemory {
			t.Error("shared memory was not inferred")
		}
	})
}
