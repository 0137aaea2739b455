// Package mpitest drives "rawlat run --mpi" under real launchers, on the two hosts of package twolink.
package mpitest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/test/twolink"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	root, nobody = twolink.Root, twolink.Nobody

	// A rank that yields lets the tests pass beside others. Benchmarks leave it out.
	yielding = "--mca mpi_yield_when_idle 1 "
	twoHosts = "mpirun.openmpi -np 2 -H nodea,nodeb "
	oneHost  = "mpirun.openmpi -np 2 -H nodea:2 "
	onFast   = "--mca btl_tcp_if_include fast0 "
	onMgmt   = "--mca btl_tcp_if_include mgmt0 "
	ucxFast  = "-genv UCX_TLS tcp,self -genv UCX_NET_DEVICES fast0 "

	rawlat = "rawlat run --mpi -o run.rawlat --json "
	brief  = rawlat + "--layers tcp --count 80 --rounds 4 "
)

type cluster struct{ *twolink.Rig }

func newCluster(t testing.TB) cluster {
	testenv.Program(t, "mpirun.openmpi")
	testenv.Program(t, "mpirun.mpich")
	c := cluster{twolink.New(t)}
	c.AwaitCarrier(t)
	return c
}

// hydra returns the start of a command line for one of MPICH's launchers.
func (c cluster) hydra(program, hosts string) string {
	return program + " -launcher rsh -launcher-exec " + c.Dir + "/agent -np 2 -hosts " + hosts + " "
}

// shim compiles testdata/shim.c, and returns the words that put it before a rank's command.
func (c cluster) shim(t testing.TB) func(plant string) string {
	path := filepath.Join(c.Dir, "shim.so")
	compile := exec.Command(testenv.Compiler(t, "gcc", "pthread.h"), "-O2", "-shared", "-fPIC", "-o", path,
		"testdata/shim.c")
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return func(plant string) string { return "env LD_PRELOAD=" + path + " PLANT=" + plant + " " }
}

// job is a shell command on nodea, in a folder of its own.
type job struct {
	testing.TB
	cmd            *exec.Cmd
	dir            string
	began          time.Time
	stdout, stderr strings.Builder
}

// hang is how long a job may take. The product's own limits are shorter.
const hang = 90 * time.Second

func (c cluster) start(t testing.TB, as twolink.User, line string) *job {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	t.Cleanup(cancel)
	dir := twolink.OpenDir(t)
	return start(t, dir, c.Command(ctx, "nodea", as, dir, "sh", "-c", "exec "+line))
}

func start(t testing.TB, dir string, cmd *exec.Cmd) *job {
	t.Helper()
	j := &job{TB: t, cmd: cmd, dir: dir, began: time.Now()}
	cmd.Stdout, cmd.Stderr = &j.stdout, &j.stderr
	rig.Must(t, cmd.Start())
	return j
}

const (
	failure   = -1 // stands for whatever status a launcher gives a job that has gone wrong
	anyStatus = -2
)

func (j *job) exits(status int) *job {
	j.Helper()
	_ = j.cmd.Wait() // ProcessState has the outcome
	got := j.cmd.ProcessState.ExitCode()
	hung := time.Since(j.began) > hang*5/6 && !testenv.InGuest()
	if hung || got != status && status != anyStatus && (status != failure || got == 0) {
		j.Fatalf("exit status %d after %v, want %d, of %s", got, time.Since(j.began), status, j)
	}
	return j
}

func (j *job) String() string {
	return fmt.Sprintf("%s\n%.300s\n%s", j.cmd.Args[len(j.cmd.Args)-1], &j.stdout, &j.stderr)
}

// says checks stdout and stderr, whatever their line breaks.
func (j *job) says(phrases ...string) *job {
	j.Helper()
	said := j.stdout.String() + j.stderr.String()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(said), " "), phrase) {
			j.Errorf("%q is not said by %s", phrase, j)
		}
	}
	return j
}

func (j *job) file() string { return filepath.Join(j.dir, "run.rawlat") }

// report runs "rawlat report" on the job's file.
func (j *job) report(flags ...string) *job {
	j.Helper()
	return start(j.TB, j.dir,
		exec.Command(testenv.Binary(j), append([]string{"report", j.file()}, flags...)...)).exits(0)
}

// result has the documented keys that these tests read.
type result struct {
	Partial bool
	Rounds  int
	Series  []series
	MPI     struct {
		Verdict string
		Advice  struct{ Option string }
	}
	Header struct {
		Hosts []struct{ Path struct{ Interface string } }
		MPI   []struct {
			Library struct{ Path, Version string }
		}
	}
}

type series struct {
	ID, Layer  string
	Size       int `json:"size_bytes"`
	Sent, Lost int
	RTT        stats            `json:"rtt_ns"`
	Components map[string]stats `json:"components_ns"`
	Library    *estimate        `json:"library_ns"`
	NoLibrary  string           `json:"no_library"`
	CarriedBy  []struct {
		Via, Series string
		Layer       *string
		Share       float64
	} `json:"carried_by"`
}

type stats struct{ P50 float64 }

type estimate struct{ Estimate float64 }

// result reads stdout, which must hold the JSON alone.
func (j *job) result() (r result) {
	j.Helper()
	if err := json.Unmarshal([]byte(j.stdout.String()), &r); err != nil {
		j.Fatalf("%v, of %s", err, j)
	}
	return r
}

func (r result) series(t testing.TB, layer string, size int) series {
	t.Helper()
	i := slices.IndexFunc(r.Series, func(s series) bool { return s.Layer == layer && s.Size == size })
	if i < 0 {
		t.Fatalf("there is no series %s of %d bytes: %+v", layer, size, r.Series)
	}
	return r.Series[i]
}

// carriers gives a series' as "fast0 tcp, mgmt0 tcp", by name.
func (s series) carriers() string {
	var names []string
	for _, c := range s.CarriedBy {
		if c.Layer == nil {
			names = append(names, c.Via)
		} else {
			names = append(names, c.Via+" "+*c.Layer)
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// carriedBy checks a series of MPI, and that the library's part is given only where one layer is like its carrier.
func (r result) carriedBy(t testing.TB, size int, want string) {
	t.Helper()
	mpi := r.series(t, "mpi", size)
	if got := mpi.carriers(); got != want || mpi.Sent == 0 || mpi.Lost > 0 {
		t.Errorf("%d messages of %d bytes, %d of them lost, were carried by %q; want %q", mpi.Sent, size, mpi.Lost, got,
			want)
		return
	}
	sole := mpi.CarriedBy[0]
	if len(mpi.CarriedBy) > 1 || sole.Layer == nil {
		if mpi.Library != nil {
			t.Errorf("library_ns is %v over %s", mpi.Library, want)
		}
		return
	}
	i := slices.IndexFunc(r.Series, func(s series) bool { return s.ID == sole.Series })
	if i < 0 || mpi.Library == nil && !strings.Contains(mpi.NoLibrary, "waited for a CPU") { // as on a busy machine
		t.Fatalf("MPI is set against the series %q, and library_ns is %v", sole.Series, mpi.Library)
	}
	if under := r.Series[i]; under.Layer != *sole.Layer || under.Size != size ||
		mpi.Library != nil && mpi.Library.Estimate != mpi.RTT.P50-under.RTT.P50 {
		t.Errorf("library_ns is %v, of %v less %s's %v", mpi.Library, mpi.RTT, under.ID, under.RTT)
	}
	for _, host := range r.Header.Hosts {
		if *sole.Layer == "tcp" && host.Path.Interface != sole.Via {
			t.Errorf("MPI took %s, and TCP %s", sole.Via, host.Path.Interface)
		}
	}
}

func (r result) loaded(t testing.TB, path, version string) {
	t.Helper()
	for _, rank := range r.Header.MPI {
		if !strings.HasPrefix(rank.Library.Path, path) || !strings.HasPrefix(rank.Library.Version, version) {
			t.Errorf("the library is %+v, want %s in %s", rank.Library, version, path)
		}
	}
	if len(r.Header.MPI) != 2 {
		t.Errorf("the header has %d ranks", len(r.Header.MPI))
	}
}

// awaitRounds waits until the job's file holds some.
func (j *job) awaitRounds() *job {
	j.Helper()
	rig.Eventually(j, "the first rounds", func() bool { return len(roundsIn(j.file())) >= 2 })
	return j
}

// roundsIn returns those that a file holds so far.
func roundsIn(path string) (rounds []*record.Round) {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	reader, err := record.NewReader(file)
	for err == nil {
		var entry record.Entry
		if entry, err = reader.Next(); entry.Round != nil {
			rounds = append(rounds, entry.Round)
		}
	}
	return rounds
}

// kept checks that the finished rounds have outlived the job.
func (j *job) kept() {
	j.Helper()
	r := j.report("--json").result()
	if mpi := r.series(j, "mpi", 64); !r.Partial || r.Rounds == 0 || mpi.Sent == 0 || len(mpi.CarriedBy) == 0 {
		j.Errorf("partial %v, with %d rounds and %+v", r.Partial, r.Rounds, mpi)
	}
}
