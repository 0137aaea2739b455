package library

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/report/text"
)

func TestTheLibraryBelongsToTheLauncher(t *testing.T) {
	root := t.TempDir()
	for _, file := range []string{
		"both/lib/libmpi.so.40", "both/lib/libmpich.so.12", "ompi/lib64/libmpi.so.40", "intel/lib/release/libmpi.so.12",
	} {
		path := filepath.Join(root, file)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	const (
		openMPI = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 "
		hydra   = "PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=1 "
		srun    = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 "
	)
	for _, c := range []struct{ environ, launcher, onPath, want string }{
		{openMPI, "both", "ompi", "both/lib/libmpi.so.40"},
		{hydra, "both", "intel", "both/lib/libmpich.so.12"},
		{hydra, "intel", "", "intel/lib/release/libmpi.so.12"},
		{openMPI + "LD_LIBRARY_PATH=ROOT/both/lib", "ompi", "", "ompi/lib64/libmpi.so.40"},
		{srun + openMPI, "ompi", "both", "ompi/lib64/libmpi.so.40"}, // mpirun inside an allocation
		{openMPI + "LD_LIBRARY_PATH=ROOT/intel/lib/release:ROOT/both/lib", "prrte", "", "both/lib/libmpi.so.40"},
		{openMPI, "prrte", "intel", "libmpi.so.40"},
		{srun + "PMIX_RANK=0", "both", "ompi", "ompi/lib64/libmpi.so.40"},
		{srun + "PMIX_RANK=0", "", "both", "both/lib/libmpi.so.40"},
		{srun + "PMI_RANK=0 PMI_SIZE=2", "", "both", "both/lib/libmpich.so.12"},
		{srun + "PMIX_RANK=0 LD_LIBRARY_PATH=ROOT/intel/lib/release", "", "both", "intel/lib/release/libmpi.so.12"},
		{srun, "", "", "libmpi.so.12"},
	} {
		environ := map[string]string{}
		for _, variable := range strings.Fields(c.environ) {
			name, value, _ := strings.Cut(variable, "=")
			environ[name] = strings.ReplaceAll(value, "ROOT", root)
		}
		program := func(prefix string) string {
			return text.When(prefix != "", filepath.Join(root, prefix, "bin", "mpiexec"))
		}
		s := surroundings{func(name string) string { return environ[name] }, program(c.launcher), program(c.onPath)}
		if got := strings.TrimPrefix(s.candidates()[0].name, root+"/"); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestVersionsAreCutToAName(t *testing.T) {
	for version, want := range map[string]string{
		"Open MPI v4.1.4, package: Debian OpenMPI, ident: 4.1.4": "Open MPI v4.1.4",
		"MPICH Version:\t4.0.2\nMPICH Release date:\tThu Apr  7": "MPICH 4.0.2",
	} {
		if got := firstLine(version); got != want {
			t.Errorf("%q gives %q", version, got)
		}
	}
}
