package mpitest

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/test/twolink"
)

// TestSoftRoCE has each rank take one of two devices whose packets cross a veth.
func TestSoftRoCE(t *testing.T) {
	testenv.BeyondCI(t)
	if !testenv.InGuest() {
		testenv.RunOnKernels(t, "^"+t.Name()+"$", testenv.Kernels[len(testenv.Kernels)-1])
		return
	}
	start(t, "", exec.Command(filepath.Join(testenv.Module(), "scripts", "rxe-pair"))).exits(0)
	unlimited := &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	rig.Must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, unlimited)) // as on any cluster
	programs := twolink.OpenDir(t)
	binary, err := os.ReadFile(testenv.Binary(t))
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(programs, "rawlat"), binary, 0o755))
	for _, c := range []struct {
		as                twolink.User
		transport, expect string
		status            int
		like              string
	}{
		{root, "rc_verbs,ud_verbs", "rxe0,rxe1", 0, "verbs/rc-send/64"},
		{nobody, "ud_verbs", "va,vb", 3, "verbs/ud-send/64"}, // RoCE on an interface is not TCP on it
	} {
		t.Run(c.transport+"/"+c.as.String(), func(t *testing.T) {
			// A spinning rank leaves its CPU to Soft-RoCE's kernel workers only at the lowest priority.
			cmd := exec.CommandContext(t.Context(), "sh", "-c", "mpirun.mpich -np 2 "+
				`sh -c 'UCX_NET_DEVICES=rxe$PMI_RANK:1 exec nice -n 19 "$@"' sh `+
				rawlat+"--layers verbs --count 80 --rounds 4 --stamps none --expect "+c.expect)
			cmd.Dir = twolink.OpenDir(t)
			cmd.Env = []string{
				"PATH=" + programs + ":/usr/bin:/bin", "MPIR_CVAR_NOLOCAL=1", "UCX_TLS=self," + c.transport,
				"UCX_IB_GID_INDEX=1", "UCX_UD_VERBS_ETH_DGID_CHECK=n", // or UCX drops every datagram of Soft-RoCE
			}
			cmd.SysProcAttr = &syscall.SysProcAttr{
				Credential: &syscall.Credential{Uid: uint32(c.as), Gid: uint32(c.as)},
			}
			j := start(t, cmd.Dir, cmd).exits(c.status)
			t.Log(j.stderr.String(), j.report().stdout.String())
			r := j.result()
			r.carriedBy(t, 64, "rxe0 verbs")
			if got := r.series(t, "mpi", 64).CarriedBy; len(got) != 1 || got[0].Series != c.like {
				t.Errorf("MPI is set against %+v, want %s", got, c.like)
			}
		})
	}
}
