package mpitest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/test/twolink"
)

// route is a way to start a job, and what must then carry its messages of one size.
type route struct {
	name, launch string
	size         int
	want         string
}

func (c cluster) routes() []route {
	return []route{
		{"Open MPI on the link of the host names", twoHosts + yielding + onMgmt, 64, "mgmt0 tcp"},
		{"Open MPI on the other link", twoHosts + yielding + onFast, 64, "fast0 tcp"},
		{"Open MPI on both", twoHosts + yielding, 1 << 20, "fast0 tcp, mgmt0 tcp"},
		{"Open MPI on one host", oneHost + yielding + onFast, 64, "shared memory"},
		{"Open MPI on loopback", oneHost + yielding + "--mca btl tcp,self --mca btl_tcp_if_include lo ", 64, "lo tcp"},
		{"MPICH on the other link", c.hydra("mpirun.mpich", "nodea,nodeb") + ucxFast, 64, "fast0 tcp"},
		{"MPICH on one host", c.hydra("mpirun.mpich", "nodea:2"), 64, "shared memory"},
		{"MPICH on two containers of one machine", c.hydra("mpirun.mpich", "nodea,nodeb"), 64, "shared memory"},
	}
}

func (c cluster) take(t testing.TB, as twolink.User, r route) result {
	t.Helper()
	return c.start(t, as, r.launch+brief+"--sizes "+strconv.Itoa(r.size)).exits(0).result()
}

// BenchmarkTargetLinkNamed takes each route as both users.
func TestTheLinkIsNamed(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t)
	for i, r := range c.routes() {
		as := []twolink.User{nobody, root}[i%2]
		t.Run(r.name+"/"+as.String(), func(t *testing.T) {
			result := c.take(t, as, r)
			result.carriedBy(t, r.size, r.want)
			family, _, _ := strings.Cut(r.name, " on ")
			result.loaded(t, "/usr/lib/", family)
		})
	}
}

func TestAnUnexpectedLinkAndItsFix(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t)
	const expecting = brief + "--sizes 64,256K --expect fast0"
	wrong := c.start(t, nobody, twoHosts+yielding+expecting).exits(3)
	found := wrong.result().MPI
	if found.Verdict != "unexpected" {
		t.Errorf("the verdict is %q", found.Verdict)
	}
	wrong.report().says("expected fast0: NO", found.Advice.Option)

	mended := c.start(t, nobody, twoHosts+yielding+found.Advice.Option+" "+expecting).exits(0)
	mended.result().carriedBy(t, 64, "fast0 tcp")
	mended.result().carriedBy(t, 256<<10, "fast0 tcp")
	mended.report().says("over TCP on fast0", "expected fast0: yes", "Open MPI v")
	mended.report("--html", filepath.Join(mended.dir, "run.html"))

	c.start(t, nobody, oneHost+yielding+expecting).exits(3).report().says("over shared memory", "--map-by node")
}

func TestTheLibraryKeepsToItself(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t)
	// A batch of TCP takes 400 ms, in which the library's thread must not run.
	j := c.start(t, nobody,
		twoHosts+yielding+onFast+c.shim(t)("thread")+rawlat+"--layers tcp --count 40 --rounds 2 --pause 20ms")
	j.exits(0).says("a library's chatter").result().carriedBy(t, 64, "fast0 tcp")
	if rests := figures(j, "longest rest"); len(rests) == 0 || rests[0] < 380 {
		t.Errorf("the library's thread was held for %v ms", rests)
	}
}

func TestALibrarysHabitsDoNotBreakARun(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t)
	planted := c.shim(t)
	for name, plant := range map[string]string{
		"it sends only while it is being called": "lazy", "it handles a timer's signal on any stack": "timer",
		"it must not be called while the other rank is in MPI_Finalize": "parting",
	} {
		t.Run(name, func(t *testing.T) {
			c.start(t, nobody, twoHosts+yielding+onFast+planted(plant)+brief).exits(0).result().carriedBy(t, 64, "fast0 tcp")
		})
	}
}

func TestALibraryThatNeverLeavesIsNamed(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t)
	c.start(t, nobody, twoHosts+yielding+onFast+c.shim(t)("stay")+brief).exits(anyStatus).
		says("MPI_Finalize has not returned for 5s").result().carriedBy(t, 64, "fast0 tcp")
}

// figures returns those that the shim has printed after a label.
func figures(j *job, label string) (values []float64) {
	for _, match := range regexp.MustCompile(label+`: (\d+)`).FindAllStringSubmatch(j.stderr.String(), -1) {
		value, _ := strconv.ParseFloat(match[1], 64)
		values = append(values, value)
	}
	return values
}

func TestSlurm(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t)
	srun := "env SLURM_CONF=" + c.StartSlurm(t) + " UCX_TLS=tcp,self UCX_NET_DEVICES=fast0 " +
		"OMPI_MCA_btl_tcp_if_include=mgmt0 OMPI_MCA_mpi_yield_when_idle=1 srun -N 2 -n 2 "
	t.Run("pmi2", func(t *testing.T) {
		r := c.start(t, nobody, srun+"--mpi=pmi2 "+brief).exits(0).result()
		r.carriedBy(t, 64, "fast0 tcp")
		r.loaded(t, "/usr/lib/", "MPICH")
	})
	t.Run("pmix", func(t *testing.T) {
		r := c.start(t, root, srun+"--mpi=pmix "+brief).exits(0).result()
		r.carriedBy(t, 64, "mgmt0 tcp")
		r.loaded(t, "/usr/lib/", "Open MPI")
	})
	t.Run("neither", func(t *testing.T) {
		c.start(t, nobody, srun+"--mpi=none "+brief).exits(1).says("is alone", "--mpi=pmix")
	})
	t.Run("a rank that is stopped", func(t *testing.T) {
		testenv.BeyondCI(t)
		j := c.start(t, nobody, srun+"--mpi=pmi2 "+rankOne+endless).awaitRounds()
		j.signalRankOne(syscall.SIGSTOP)
		j.exits(failure).says("rank 1 on nodeb has not answered").kept()
	})
}

// TestCondaForge installs the newest libraries, each with its own launcher, beside the system's.
func TestCondaForge(t *testing.T) {
	testenv.BeyondCI(t)
	c := newCluster(t)
	install := func(t *testing.T, name string) string {
		prefix := filepath.Join(twolink.OpenDir(t), "env")
		create := exec.Command(testenv.Program(t, "micromamba"), "create", "-q", "-y", "-p", prefix, "-c",
			"conda-forge", name)
		if out, err := create.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return prefix
	}
	t.Run("Open MPI 5", func(t *testing.T) {
		prefix := install(t, "openmpi=5")
		mpirun := prefix + "/bin/mpirun -np 2 --bind-to none --prtemca plm_ssh_agent " + c.Dir + "/agent " + yielding
		const expecting = brief + "--sizes 64,256K --expect fast0"
		advice := c.start(t, nobody, mpirun+"-H nodea,nodeb "+expecting).exits(3).result().MPI.Advice.Option
		r := c.start(t, nobody, mpirun+"-H nodea,nodeb "+advice+" "+expecting).exits(0).result()
		r.carriedBy(t, 256<<10, "fast0 tcp")
		r.loaded(t, prefix, "Open MPI v5")
		c.start(t, root, mpirun+"-H nodea:2 "+brief).exits(0).result().carriedBy(t, 64, "shared memory")
		c.start(t, nobody, mpirun+"-H nodea,nodeb "+c.shim(t)("crash")+endless).exits(failure).says("rank 1 on nodeb",
			"killed").kept()
	})
	t.Run("MPICH", func(t *testing.T) {
		prefix := install(t, "mpich>=5")
		mpiexec := prefix + "/bin/mpiexec"
		// This launcher takes it for a failure if its agent ends before the daemon does.
		patient := "#!/bin/sh\nmkfifo done.$$\nagent \"$@\" \"; echo >$PWD/done.$$\"\nread ended <done.$$\n"
		rig.Must(t, os.WriteFile(filepath.Join(c.Dir, "patient-agent"), []byte(patient), 0o755))
		onLink := strings.Replace(c.hydra(mpiexec, "nodea,nodeb"), "/agent", "/patient-agent", 1) +
			ucxFast + "-genv FI_PROVIDER tcp -genv FI_TCP_IFACE fast0 "
		for _, library := range []string{"", "--mpi-library " + prefix + "/lib/libmpi_abi.so.1"} {
			r := c.start(t, nobody, onLink+brief+library).exits(0).result()
			r.carriedBy(t, 64, "fast0 tcp")
			r.loaded(t, prefix, "MPICH 5")
		}
		c.start(t, root, c.hydra(mpiexec, "nodea:2")+brief).exits(0).result().carriedBy(t, 64, "shared memory")
	})
}
