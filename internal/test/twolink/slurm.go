package twolink

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

const slurmConf = `ClusterName=lab
SlurmctldHost=nodea
SlurmUser=root
AuthInfo=socket=STATE/munge.socket
StateSaveLocation=STATE/saved
SlurmdSpoolDir=STATE/spool.%n
SlurmctldPidFile=STATE/slurmctld.pid
SlurmdPidFile=STATE/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TmpFS=/dev/shm
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=nodea,nodeb CPUs=2
PartitionName=all Nodes=nodea,nodeb Default=YES State=UP
`

// StartSlurm makes the two hosts a cluster, and returns the value for SLURM_CONF.
func (r *Rig) StartSlurm(t testing.TB) string {
	for _, program := range []string{"munged", "slurmctld", "slurmd", "srun", "sinfo"} {
		testenv.Program(t, program)
	}
	conf := filepath.Join(r.Dir, "slurm.conf")
	rig.Must(t, os.WriteFile(conf, []byte(strings.ReplaceAll(slurmConf, "STATE", r.Dir)), 0o644))
	rig.Must(t, os.WriteFile(filepath.Join(r.Dir, "munge.key"), []byte(rand.Text()+rand.Text()), 0o600))
	daemon := func(host, command string) {
		StartUntilCleanup(t, r.Command(context.Background(), host, Root, r.Dir, "env", "SLURM_CONF="+conf,
			"sh", "-c", command+" >>log 2>&1 & echo started; cat; kill $!; wait"))
	}
	daemon("nodea",
		"munged -F -f -S $PWD/munge.socket --key-file munge.key --pid-file munge.pid --seed-file munge.seed")
	r.Shell(t, "nodea", "timeout 60 sh -c 'until [ -S munge.socket ]; do sleep 0.05; done'")
	daemon("nodea", "slurmctld -D")
	r.Shell(t, "nodea", "timeout 60 sh -c 'until ss -Hltn sport 6817 | grep -q .; do sleep 0.05; done'")
	daemon("nodea", "slurmd -D -N nodea")
	daemon("nodeb", "slurmd -D -N nodeb")
	r.Shell(t, "nodea",
		`SLURM_CONF=%s timeout 60 sh -c 'until [ "$(sinfo -h -t idle -o %%D)" = 2 ]; do sleep 0.1; done' || ! cat log`,
		conf)
	t.Cleanup(func() {
		if log, _ := os.ReadFile(filepath.Join(r.Dir, "log")); t.Failed() {
			t.Logf("Slurm's daemons said:\n%s", log)
		}
	})
	return conf
}
