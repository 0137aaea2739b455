package mpitest

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

const (
	// endless would run for longer than a test waits.
	endless = rawlat + "--layers tcp --count 500000 --rounds 10000 "
	// rankOne goes before a rank's command, and has rank 1 leave its PID in the job's folder.
	rankOne = `sh -c '[ $(hostname) = nodea ] || echo $$ >pid; exec "$@"' sh `
)

func (j *job) signalRankOne(signal syscall.Signal) {
	j.Helper()
	text, err := os.ReadFile(filepath.Join(j.dir, "pid"))
	rig.Must(j, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	rig.Must(j, err)
	rank, err := os.FindProcess(pid) // which holds on to this very process
	rig.Must(j, err)
	j.Cleanup(func() { _ = rank.Kill() })
	rig.Must(j, rank.Signal(signal))
}

func TestAJobThatCannotStartSaysWhy(t *testing.T) {
	c := newCluster(t)
	mpich := c.hydra("mpirun.mpich", "nodea:2")
	for name, want := range map[string]struct {
		line   string
		status int
		says   string
	}{
		"no launcher":       {brief, 2, "a launcher must start it"},
		"one rank":          {"mpirun.mpich -np 1 " + brief, 2, "this job has 1"},
		"three ranks":       {"mpirun.mpich -np 3 " + brief, 2, "this job has 3"},
		"a host as well":    {mpich + brief + "nodeb", 2, "leave out the host"},
		"an open loop":      {mpich + brief + "--rate 1k", 2, "--rate"},
		"no such link":      {mpich + brief + "--expect fast9", 2, `no interface or RDMA device "fast9"`},
		"no library":        {mpich + brief + "--mpi-library /absent/libmpi.so", 1, "/absent/libmpi.so: cannot open"},
		"no MPI library":    {mpich + brief + "--mpi-library libm.so.6", 1, "it is no MPI library"},
		"the wrong library": {oneHost + brief + "--mpi-library libmpich.so.12", 1, "believes that this rank is alone"},
		"one core":          {mpich + "taskset -c 0 " + brief, 1, "both ranks are bound to CPU 0"},
	} {
		t.Run(name, func(t *testing.T) {
			j := c.start(t, nobody, want.line).exits(want.status).says(want.says)
			if _, err := os.Stat(j.file()); err == nil {
				t.Error("it left a result file")
			}
		})
	}
}

func TestAJobThatBreaksEndsAndKeepsItsRounds(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t)
	planted, launch := c.shim(t), twoHosts+yielding+onFast
	// These mostly wait, for a limit or for the launcher.
	rig.Together(t, map[string]func(*testing.T){
		"the library dies": func(t *testing.T) {
			c.start(t, nobody, launch+planted("crash")+endless).exits(1).says("rank 1 on nodeb",
				"MPI library has ended (signal: killed)").kept()
		},
		"the library garbles a message": func(t *testing.T) {
			c.start(t, nobody,
				launch+planted("forge")+endless).exits(1).says("not the one which the other rank owed").kept()
		},
		"a rank dies": func(t *testing.T) {
			j := c.start(t, nobody, launch+rankOne+endless).awaitRounds()
			j.signalRankOne(syscall.SIGKILL)
			j.exits(failure).kept()
			j.report().says("rank 1 on nodeb has died")
		},
		"Ctrl-C": func(t *testing.T) {
			j := c.start(t, nobody, c.hydra("mpirun.mpich", "nodea,nodeb")+ucxFast+endless).awaitRounds()
			rig.Must(t, j.cmd.Process.Signal(syscall.SIGINT))
			j.exits(anyStatus).says("interrupted").kept() // MPICH's launcher then gives 0
		},
		"the library stalls": func(t *testing.T) {
			c.start(t, nobody,
				launch+planted("stall")+endless).exits(1).says("MPI_Recv has not returned for 10s").kept()
		},
		"a rank stalls": func(t *testing.T) { // under a launcher that would wait for it
			j := c.start(t, nobody, c.hydra("mpirun.mpich", "nodea,nodeb")+ucxFast+rankOne+endless).awaitRounds()
			j.signalRankOne(syscall.SIGSTOP)
			j.exits(failure).says("rank 1 on nodeb has not answered for 10s").kept()
		},
	})
}

func TestARankThatNeverJoins(t *testing.T) {
	testenv.BeyondCI(t)
	c := newCluster(t)
	const absent = `sh -c '[ $(hostname) = nodea ] || exec sleep 80; exec "$@"' sh `
	jobs := []*job{
		c.start(t, nobody, twoHosts+absent+brief),
		c.start(t, nobody, c.hydra("mpirun.mpich", "nodea,nodeb")+absent+brief),
	}
	for _, j := range jobs {
		j.exits(failure).says("MPI_Init has not returned for 30s")
	}
}
