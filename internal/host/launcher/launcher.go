// Package launcher reads what srun, Open MPI's mpirun, MPICH's mpiexec and Cray's PALS
// tell the processes that they start.
package launcher

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"strconv"
	"strings"
)

// Name says which launcher started a process.
type Name string

// The launchers that are recognised.
const (
	Slurm   Name = "srun"
	OpenMPI Name = "Open MPI"
	MPICH   Name = "MPICH"  // and whatever else speaks PMI, such as Intel MPI and Flux
	PALS    Name = "PALS"   // the mpiexec and aprun of HPE Cray
	Flags   Name = "--rank" // no launcher: the user has said
)

// MaxSize is the most ranks that a job may have.
const MaxSize = 1 << 22

// Rank is one process's place in a job.
type Rank struct {
	Launcher Name
	Rank     int
	Size     int
	Local    int    // ranks on this host, itself included; 0 when the launcher does not say
	Job      string // equal in all ranks of one launch and safe in a file name; may be empty
}

// Self returns this process's rank, or false if no launcher started it.
func Self() (Rank, bool) {
	rank, ok := Detect(os.Getenv)
	return rank.named(), ok
}

func (r Rank) named() Rank {
	if r.Launcher == MPICH && r.Job == "" {
		r.Job = digest(hydraControlPort())
	}
	return r
}

// Detect reads a rank from an environment.
func Detect(getenv func(string) string) (Rank, bool) {
	for _, rank := range candidates(getenv) {
		if 0 <= rank.Rank && rank.Rank < rank.Size && rank.Size <= MaxSize {
			rank.Local = max(rank.Local, 0)
			return rank, true
		} else if rank.Rank >= 0 && rank.Size < 0 && (rank.Launcher == PALS || rank.Launcher == MPICH) {
			break // what else the environment has is of the daemon, and not of this rank
		}
	}
	return Rank{}, false
}

// candidates returns what each launcher says, with -1 for what it does not. The MPI launchers
// come first: inside an allocation, their ranks inherit Slurm's variables from the host's daemon.
func candidates(getenv func(string) string) []Rank {
	number := func(name string) int {
		n, err := strconv.Atoi(getenv(name))
		if err != nil {
			return -1
		}
		return n
	}
	candidates := []Rank{{
		Launcher: OpenMPI,
		Rank:     number("OMPI_COMM_WORLD_RANK"),
		Size:     number("OMPI_COMM_WORLD_SIZE"),
		Local:    number("OMPI_COMM_WORLD_LOCAL_SIZE"),
		Job:      digest(getenv("PMIX_NAMESPACE") + getenv("OMPI_MCA_orte_hnp_uri")),
	}}
	pmi := Rank{Launcher: MPICH, Rank: number("PMI_RANK"), Size: number("PMI_SIZE"), Local: number("MPI_LOCALNRANKS")}
	if rank := number("PALS_RANKID"); rank >= 0 { // it has a size only when it speaks Cray's PMI
		candidates = append(candidates, Rank{
			Launcher: PALS, Rank: rank, Size: pmi.Size, Local: number("PALS_LOCAL_SIZE"),
			Job: digest(getenv("PALS_APID")),
		})
	}
	if pmi.Rank < 0 && getenv("PMI_PORT") != "" { // mpiexec -pmi-port gives no size
		pmi.Rank = number("PMI_ID")
	}
	if pmi.Local > 0 { // srun --mpi=pmi2 sets PMI_RANK too, but not this
		candidates = append(candidates, pmi)
	}
	// A batch script and salloc's shell have SLURM_PROCID too, with no step or a reserved one.
	const firstReservedStep = 0xfffffff0
	job, step := number("SLURM_JOB_ID"), number("SLURM_STEP_ID")
	if job < 0 || step >= 0 && step < firstReservedStep {
		slurm := Rank{
			Launcher: Slurm,
			Rank:     number("SLURM_PROCID"),
			Size:     number("SLURM_STEP_NUM_TASKS"),
			Local:    tasksOnNode(getenv("SLURM_STEP_TASKS_PER_NODE"), number("SLURM_NODEID")),
		}
		if slurm.Size < 0 {
			slurm.Size = number("SLURM_NTASKS")
		}
		if job >= 0 {
			slurm.Job = strconv.Itoa(job) + "." + strconv.Itoa(step)
		}
		candidates = append(candidates, slurm)
	}
	return append(candidates, pmi)
}

// tasksOnNode reads a list such as "2(x3),1": two tasks on each of three nodes, then one.
func tasksOnNode(list string, node int) int {
	for group := range strings.SplitSeq(list, ",") {
		tasks, times, repeated := strings.Cut(strings.TrimSuffix(group, ")"), "(x")
		nodes := 1
		if repeated {
			nodes, _ = strconv.Atoi(times)
		}
		if 0 <= node && node < nodes {
			count, _ := strconv.Atoi(tasks)
			return count
		}
		node -= nodes
	}
	return 0
}

// hydraControlPort names a launch by MPICH's mpiexec, which leaves no name in
// the environment: its proxy on every host is given the same address to call.
func hydraControlPort() string {
	const maxWrappers = 4
	pid := strconv.Itoa(os.Getppid())
	for range maxWrappers {
		cmdline, _ := os.ReadFile("/proc/" + pid + "/cmdline")
		if _, rest, ok := strings.Cut(string(cmdline), "\x00--control-port\x00"); ok {
			port, _, _ := strings.Cut(rest, "\x00")
			return port
		}
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		pid, _, _ = strings.Cut(rest, "\n")
	}
	return ""
}

func digest(text string) string {
	if text == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}
