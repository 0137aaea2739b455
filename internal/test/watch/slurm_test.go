package watchtest

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/watch/findings"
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
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=nodea,nodeb CPUs=2
PartitionName=all Nodes=nodea,nodeb Default=YES State=UP
`

func TestSlurm(t *testing.T) {
	testenv.Slow(t)
	for _, program := range []string{"munged", "slurmctld", "slurmd", "srun", "sinfo"} {
		testenv.Program(t, program)
	}
	r := newRig(t)
	r.compile(t, "mpich")
	conf := filepath.Join(r.dir, "slurm.conf")
	check(t, os.WriteFile(conf, []byte(strings.ReplaceAll(slurmConf, "STATE", r.dir)), 0o644))
	check(t, os.WriteFile(filepath.Join(r.dir, "munge.key"), []byte(rand.Text()+rand.Text()), 0o600))
	daemon := func(host, command string) {
		startUntilCleanup(t, r.command(context.Background(), host, root, r.dir, "env", "SLURM_CONF="+conf,
			"sh", "-c", command+" >>log 2>&1 & echo started; cat; kill $!; wait"))
	}
	daemon("nodea", "munged -F -f -S $PWD/munge.socket --key-file munge.key --pid-file munge.pid --seed-file munge.seed")
	r.shell(t, "nodea", "timeout 60 sh -c 'until [ -S munge.socket ]; do sleep 0.05; done'")
	daemon("nodea", "slurmctld -D")
	r.shell(t, "nodea", "timeout 60 sh -c 'until ss -Hltn sport 6817 | grep -q .; do sleep 0.05; done'")
	daemon("nodea", "slurmd -D -N nodea")
	daemon("nodeb", "slurmd -D -N nodeb")
	r.shell(t, "nodea", `SLURM_CONF=%s timeout 60 sh -c 'until [ "$(sinfo -h -t idle -o %%D)" = 2 ]; do sleep 0.1; done' || ! cat log`, conf)
	r.awaitCarrier(t)

	// MPI_Init fails unless PMI_FD has passed through watch.
	job := r.run(t, nobody, "SLURM_CONF=%s UCX_TLS=tcp,self UCX_NET_DEVICES=fast0 srun --mpi=pmi2 -N 2 -n 2 "+
		"rawlat watch --expect fast0 -- pingpong 100000 50", conf).exited(0).said("rawlat report rawlat-watch-1.0").merged()
	if payloadOn(t, job, "fast0"); len(job.Hosts) != 2 || job.Verdict != findings.Expected {
		t.Errorf("%d hosts, verdict %s", len(job.Hosts), job.Verdict)
	}
}
