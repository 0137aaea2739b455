package meshtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// site is a cluster whose hosts are called node1, node2 and so on, as launchers need.
type site struct {
	*cluster
	dir string
}

// Each host has a process that holds its name, its /etc/hosts and its /run, and ends with its input.
const (
	holdScript = `hostname $0; mount --bind hosts /etc/hosts; mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /dev/shm
mkdir /run/sshd; echo $$ >$0.pid; echo ready; exec cat`
	// on is called as ssh would be.
	onScript = `#!/bin/sh
host=$1; shift
exec nsenter -t $(cat %s/$host.pid) -n -u -m --wdns="$PWD" sh -c "exec $*"
`
)

func newSite(t *testing.T, nodes int) *site {
	s := &site{newCluster(t, nodes, oneSwitch), rig.OpenDir(t)}
	for _, program := range []string{"nsenter", "hostname", "mount"} {
		testenv.Program(t, program)
	}
	hosts := "127.0.0.1 localhost\n"
	for i := range nodes {
		hosts += fmt.Sprintf("%s node%d\n", address(0, i), i+1)
	}
	s.write("hosts", hosts)
	s.write("on", fmt.Sprintf(onScript, s.dir))
	rig.Must(t, os.Symlink(testenv.Binary(t), filepath.Join(s.dir, "rawlat")))
	for i, host := range s.hosts {
		holder := exec.Command(testenv.Program(t, "unshare"), "--uts", "--mount", "sh", "-ec", holdScript, fmt.Sprint("node", i+1))
		holder.Dir = s.dir
		_, err := holder.StdinPipe()
		rig.Must(t, err)
		rig.Start(t, host, holder).Await("ready")
	}
	return s
}

func (s *site) write(name, text string) {
	rig.Must(s, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o700))
}

// on starts a shell command on a node, in a new folder that is also its home.
func (s *site) on(node int, command string) *rig.Process {
	cmd := exec.Command(filepath.Join(s.dir, "on"), fmt.Sprint("node", node), command)
	cmd.Dir = rig.OpenDir(s)
	cmd.Env = []string{
		"PATH=" + s.dir + ":/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + cmd.Dir, "PWD=" + cmd.Dir, "SITE=" + s.dir,
		"SLURM_CONF=" + s.dir + "/slurm.conf", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_plm_rsh_agent=" + s.dir + "/on", "OMPI_MCA_hwloc_base_binding_policy=none",
	}
	return rig.Start(s, nil, cmd)
}

const quickMesh = "rawlat mesh --count 100 --stamps socket --json"

// wantRun checks a mesh of two ranks on node1 and one each on node2 and node3.
func wantRun(t *testing.T, p *rig.Process, usesFolder bool) {
	t.Helper()
	r := parse(t, p.Expect(0)).complete(t, 4, 1) // which also shows that only one rank has printed
	if got := r.names(); got != "node1 node1 node2 node3" {
		t.Errorf("the nodes are %s", got)
	}
	for _, pair := range r.Pairs {
		if pair.Loopback != (pair.Client+pair.Server == 1) {
			t.Errorf("pair %d-%d: loopback is %v", pair.Client, pair.Server, pair.Loopback)
		}
	}
	results, _ := filepath.Glob(p.Dir + "/*.rawlat")
	left, err := os.ReadDir(p.Dir + "/.cache/rawlat/rendezvous")
	if len(results) != 1 || len(left) > 0 || (err == nil) != usesFolder {
		t.Errorf("the results are %v; the rendezvous folder holds %v (%v)", results, left, err)
	}
}

// wantSurvival kills the last of four ranks in mid-run. Whatever the launcher makes of that, the rest must finish.
func (s *site) wantSurvival(launch string) {
	s.Helper()
	s.write("mortal", "#!/bin/sh\ntest ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} = 3 && echo $$ >victim\nexec \"$@\"\n")
	p := s.on(1, launch+"$SITE/mortal rawlat mesh --stamps socket --isolated --duration 300ms")
	awaitSteps(s, p, 1)
	victim, err := os.ReadFile(filepath.Join(p.Dir, "victim"))
	rig.Must(s, err)
	s.on(1, "sh -c 'kill -KILL "+strings.TrimSpace(string(victim))+"'").Expect(0)
	p.Await("Saved to")
	parse(s, report(s, p, "report --json").Expect(0)).complete(s, 4, 1, 3)
}

func TestMPICH(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "mpiexec.mpich")
	s := newSite(t, 3)
	const launch = "mpiexec.mpich -launcher rsh -launcher-exec $SITE/on -hosts node1:2,node2,node3 -n 4 "
	wantRun(t, s.on(1, launch+quickMesh), false)

	s.wantSurvival(strings.Replace(launch, " ", " -disable-auto-cleanup ", 1))

	// PMI's barrier never completes, so the others meet in the folder.
	s.write("shy", "#!/bin/sh\ntest $PMI_RANK = 2 || exec \"$@\"\n")
	parse(t, s.on(1, launch+"shy "+quickMesh+" --deadline 4s").Expect(0)).complete(t, 4, 1, 2)

	if said := s.on(1, launch+"rawlat mesh --count lots").Expect(2).Err(); strings.Count(said, "lots") != 2 {
		t.Errorf("a wrong flag is not reported by one rank alone:\n%s", said)
	}
}

func TestOpenMPI(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "mpirun.openmpi")
	s := newSite(t, 3)
	const launch = "mpirun.openmpi -H node1:2,node2,node3 -np 4 "
	wantRun(t, s.on(1, launch+quickMesh), true)
	s.wantSurvival(launch + "--enable-recovery ")

	p := s.on(1, launch+"rawlat mesh --stamps socket --isolated --duration 500ms")
	awaitSteps(t, p, 1)
	p.Send(syscall.SIGINT)
	p.Expect(1)
	if r := parse(t, report(t, p, "report --json").Expect(0)); !r.Partial || len(r.Pairs) == 0 || len(r.Gaps) > 0 {
		t.Errorf("after Ctrl-C: partial %v with %d pairs and the gaps %v", r.Partial, len(r.Pairs), r.Gaps)
	}
}

const slurmConf = `ClusterName=lab
SlurmctldHost=node1
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=%[1]s/munge.socket
StateSaveLocation=%[1]s/state
SlurmdSpoolDir=%[1]s/spool.%%n
SlurmctldPidFile=%[1]s/slurmctld.pid
SlurmdPidFile=%[1]s/slurmd.%%n.pid
SlurmctldLogFile=%[1]s/slurmctld.log
SlurmdLogFile=%[1]s/slurmd.%%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
SelectType=select/cons_tres
NodeName=node[1-3] CPUs=2
PartitionName=all Nodes=node[1-3] Default=YES MaxTime=5 State=UP
`

func (s *site) startSlurm() {
	for _, program := range []string{"munged", "slurmctld", "slurmd", "srun"} {
		testenv.Program(s, program)
	}
	s.write("munge.key", rig.Key.Hex())
	s.write("slurm.conf", fmt.Sprintf(slurmConf, s.dir))
	s.on(1, "munged --foreground --force --key-file $SITE/munge.key --socket $SITE/munge.socket "+
		"--pid-file $SITE/munge.pid --seed-file $SITE/munge.seed").Await("Created")
	s.on(1, "slurmctld -D")
	for i := range s.hosts {
		s.on(i+1, fmt.Sprint("slurmd -D -N node", i+1))
	}
	rig.Eventually(s, "Slurm's nodes", func() bool {
		time.Sleep(100 * time.Millisecond)
		return strings.Contains(s.on(1, "sh -c 'sinfo -h -o %D/%t || true'").Expect(0).Out(), "3/idle\n")
	})
}

func TestSlurm(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	s := newSite(t, 3)
	s.startSlurm()
	wantRun(t, s.on(1, "srun --mpi=pmi2 -N3 -n4 "+quickMesh), false)
	wantRun(t, s.on(1, "srun --mpi=none -N3 -n4 "+quickMesh), true)
	s.wantSurvival("srun --mpi=pmi2 -N3 -n4 ")

	s.write("shy", "#!/bin/sh\ntest $SLURM_PROCID = 1 || exec \"$@\"\n")
	r := parse(t, s.on(1, "srun --mpi=pmi2 -N3 -n3 $SITE/shy "+quickMesh+" --deadline 4s").Expect(0)).complete(t, 3, 1, 1)
	if got := r.names(); got != "node1 node2 node3" {
		t.Errorf("with a rank that never started, the nodes are %s", got)
	}

	// At its time limit a job gets the signals that scancel sends.
	p := s.on(1, "srun --mpi=pmi2 -N3 -n4 --job-name long rawlat mesh --stamps socket --isolated --duration 500ms")
	awaitSteps(t, p, 1)
	s.on(1, "scancel --name long").Expect(0)
	p.Await("The steps that were finished are kept")
	if r := parse(t, report(t, p, "report --json").Expect(0)); !r.Partial || len(r.Pairs) == 0 || len(r.Gaps) > 0 {
		t.Errorf("after scancel: partial %v with %d pairs and the gaps %v", r.Partial, len(r.Pairs), r.Gaps)
	}
	rig.Eventually(t, "the job's end", func() bool { return s.on(1, "squeue -h").Expect(0).Out() == "" })
}

func TestSSH(t *testing.T) {
	ssh, sshd := testenv.Program(t, "ssh"), testenv.Program(t, "sshd")
	testenv.Program(t, "ssh-keygen")
	s := newSite(t, 4)
	s.on(1, "ssh-keygen -q -t ed25519 -N '' -f $SITE/id").Expect(0)
	s.write("ssh", fmt.Sprintf("#!/bin/sh\nexec %s -F none -i $SITE/id -o BatchMode=yes -o KexAlgorithms=curve25519-sha256 "+
		"-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \"$@\"\n", ssh))
	for node := 1; node <= 3; node++ {
		s.on(node, sshd+" -D -e -f none -h $SITE/id -o AuthorizedKeysFile=$SITE/id.pub -o StrictModes=no -o PidFile=none -o UsePAM=yes").Await("listening")
	}
	r := parse(t, s.on(1, quickMesh+" --ssh --hosts 'root@node[1-4]'").Expect(0)).complete(t, 4, 1, 3)
	if !strings.Contains(r.Gaps[0].Reason, "Connection refused") {
		t.Errorf("the gap is %v", r.Gaps[0])
	}
}
