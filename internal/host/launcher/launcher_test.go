package launcher

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestDetect(t *testing.T) {
	const step = "SLURM_JOB_ID=12 SLURM_STEP_ID=3 SLURM_PROCID=6 SLURM_NTASKS=9 SLURM_STEP_NUM_TASKS=7 " +
		"SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=2(x3),1 "
	for environ, want := range map[string]Rank{
		"":                              {},
		step:                            {Slurm, 6, 7, 1, "12.3"},
		step + "SLURM_NODEID=2":         {Slurm, 6, 7, 2, "12.3"},
		step + "PMI_RANK=6 PMI_SIZE=7":  {Slurm, 6, 7, 1, "12.3"},
		"SLURM_PROCID=1 SLURM_NTASKS=2": {Slurm, 1, 2, 0, ""},
		"PMI_RANK=1 PMI_SIZE=2":         {MPICH, 1, 2, 0, ""},

		step + "PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=2":                                    {MPICH, 1, 4, 2, ""},
		step + "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2": {OpenMPI, 0, 4, 2, ""},

		"SLURM_JOB_ID=12 SLURM_PROCID=0 SLURM_NTASKS=8": {}, // a batch script
		step + "SLURM_STEP_ID=4294967290":               {}, // salloc's shell
		"PMI_RANK=2 PMI_SIZE=2":                         {},
		"PMI_RANK=x PMI_SIZE=2":                         {},
		"PMI_RANK=0 PMI_SIZE=99999999999":               {},
	} {
		variables := map[string]string{}
		for _, variable := range strings.Fields(environ) {
			name, value, _ := strings.Cut(variable, "=")
			variables[name] = value
		}
		got, ok := Detect(func(name string) string { return variables[name] })
		if got != want || ok != (want != Rank{}) {
			t.Errorf("%s: got %+v, %v, want %+v", environ, got, ok, want)
		}
	}
}

func TestServers(t *testing.T) {
	got := Servers([]string{
		"PMIX_SERVER_URI2=1.0;tcp4://127.0.0.1:4001", "PMIX_SERVER_URI4=1.0;tcp4://127.0.0.1:4001",
		"PMIX_SERVER_URI=1.0:/tmp/socket", "OTHER=tcp4://127.0.0.1:5",
	})
	if want := []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:4001")}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestFlagsFillInWhatTheLauncherLeavesOut(t *testing.T) {
	const pals, daemon = "PALS_RANKID=2 PALS_LOCAL_SIZE=1 PALS_APID=a ", "SLURM_PROCID=0 SLURM_NTASKS=2 "
	for _, c := range []struct {
		environ    string
		rank, size *int
		want       Rank
		fault      string
	}{
		{pals + "PMI_RANK=2 PMI_SIZE=4", nil, nil, Rank{PALS, 2, 4, 1, digest("a")}, ""},
		{pals + daemon, nil, new(4), Rank{PALS, 2, 4, 1, digest("a")}, ""},
		{pals + daemon, nil, nil, Rank{}, "give --size"},
		{"PMI_PORT=n1:4000 PMI_ID=1 MPI_LOCALNRANKS=2", nil, new(3), Rank{MPICH, 1, 3, 2, ""}, ""},
		{"PMI_RANK=1", nil, new(3), Rank{MPICH, 1, 3, 0, ""}, ""},
		{"PMI_SIZE=3", new(0), nil, Rank{Flags, 0, 3, 0, ""}, ""},
		{"PMI_RANK=1 PMI_SIZE=3", new(1), nil, Rank{MPICH, 1, 3, 0, ""}, ""},
		{"PMI_RANK=1 PMI_SIZE=3", new(4), new(8), Rank{Flags, 4, 8, 0, ""}, ""},
		{"", new(1), new(2), Rank{Flags, 1, 2, 0, ""}, ""},
		{"", new(2), new(2), Rank{}, "no rank 2 among 2"},
		{"", new(1), nil, Rank{}, "give --size"},
		{"", nil, new(2), Rank{}, "give --rank"},
		{"", nil, nil, Rank{}, "--hosts"},
	} {
		got, err := complete(func(name string) string {
			_, rest, _ := strings.Cut(" "+c.environ, " "+name+"=")
			value, _, _ := strings.Cut(rest, " ")
			return value
		}, c.rank, c.size)
		if c.fault == "" && (err != nil || got != c.want) ||
			c.fault != "" && (err == nil || !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("%q: got %+v, %v; want %+v, %q", c.environ, got, err, c.want, c.fault)
		}
	}
}
