package watchtest

import (
	"testing"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/watch/findings"
)

func TestSlurm(t *testing.T) {
	testenv.Slow(t)
	r := newRig(t)
	r.compile(t, "mpich")
	conf := r.StartSlurm(t)
	r.AwaitCarrier(t)

	// MPI_Init fails unless PMI_FD has passed through watch.
	job := r.run(t, nobody, "SLURM_CONF=%s UCX_TLS=tcp,self UCX_NET_DEVICES=fast0 srun --mpi=pmi2 -N 2 -n 2 "+
		"rawlat watch --expect fast0 -- pingpong 100000 50", conf).exited(0).said("rawlat report rawlat-watch-1.0").merged()
	if payloadOn(t, job, "fast0"); len(job.Hosts) != 2 || job.Verdict != findings.Expected {
		t.Errorf("%d hosts, verdict %s", len(job.Hosts), job.Verdict)
	}
}
