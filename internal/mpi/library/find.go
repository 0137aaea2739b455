package library

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/launcher"
)

// The names of each family's library. Debian renames MPICH's, so that both can be installed.
var (
	openMPINames = []string{"libmpi.so.40"}
	mpichNames   = []string{"libmpi.so.12", "libmpich.so.12"}
)

// candidate is a library to try: a path, or a name for the dynamic loader to look up.
type candidate struct {
	name   string
	reason string // ends the sentence "It was chosen because"
}

// surroundings is what a rank can tell of who started it.
type surroundings struct {
	getenv   func(string) string
	launcher string // the path of the nearest ancestor that is an MPI launcher, if there is one
	onPath   string // the path of the user's mpiexec, if there is one
}

func lookAround() surroundings {
	s := surroundings{getenv: os.Getenv, launcher: launcherAbove()}
	if path, err := exec.LookPath("mpiexec"); err == nil {
		s.onPath, _ = filepath.EvalSymlinks(path)
	}
	return s
}

// launcherAbove finds the launcher, or its daemon on this host, among the ancestors of this process.
func launcherAbove() string {
	const mostAncestors = 16
	pid := strconv.Itoa(os.Getppid())
	for range mostAncestors {
		status, err := os.ReadFile("/proc/" + pid + "/status")
		if err != nil {
			break
		}
		if launcher.IsProgram(host.Field(string(status), "Name")) {
			path, _ := os.Readlink("/proc/" + pid + "/exe")
			return path
		}
		pid = host.Field(string(status), "PPid")
	}
	return ""
}

// candidates lists the libraries that suit the launcher, in the order in which to try them.
// A file that is found is the only one: to pass over it would be to measure another MPI than the user's.
func (s surroundings) candidates() []candidate {
	rank, _ := launcher.Detect(s.getenv)
	var names []string
	switch {
	case rank.Launcher == launcher.OpenMPI:
		names = openMPINames
	case rank.Launcher == launcher.MPICH || rank.Launcher == launcher.PALS:
		names = mpichNames
	case s.getenv("PMIX_RANK") != "": // as under srun --mpi=pmix
		names = slices.Concat(openMPINames, mpichNames)
	default:
		names = slices.Concat(mpichNames, openMPINames)
	}
	// Slurm comes with no library, so there the user's environment decides, as it does for any MPI program.
	if path := firstFile(besides(s.launcher), names); path != "" && rank.Launcher != launcher.Slurm {
		return []candidate{{path, "it belongs to the launcher " + s.launcher}}
	}
	if path := firstFile(filepath.SplitList(s.getenv("LD_LIBRARY_PATH")), names); path != "" {
		return []candidate{{path, "it is in LD_LIBRARY_PATH"}}
	}
	if path := firstFile(besides(s.onPath), names); path != "" {
		return []candidate{{path, "it suits the launcher, and is installed with the mpiexec in PATH"}}
	}
	var system []candidate
	for _, name := range names {
		system = append(system, candidate{name, "it is the system's, and suits the launcher"})
	}
	return system
}

// besides lists the folders that hold the libraries of a program in PREFIX/bin.
func besides(program string) (folders []string) {
	if program == "" {
		return nil
	}
	debian := map[string]string{"amd64": "lib/x86_64-linux-gnu", "arm64": "lib/aarch64-linux-gnu"}[runtime.GOARCH]
	const intel = "lib/release"
	for _, folder := range []string{"lib64", debian, "lib", intel} {
		folders = append(folders, filepath.Join(filepath.Dir(program), "..", folder))
	}
	return folders
}

func firstFile(folders, names []string) string {
	for _, folder := range folders {
		for _, name := range names {
			path := filepath.Join(folder, name)
			if _, err := os.Stat(path); err == nil && filepath.IsAbs(path) {
				return path
			}
		}
	}
	return ""
}
