package record

// MPI is the layer of "rawlat run --mpi".
const MPI Layer = "mpi"

// MPIRank is one of the two ranks of a run with the layer MPI. Rank 0 is the prober.
type MPIRank struct {
	Library  Library `json:"library"`
	Launcher string  `json:"launcher,omitempty"` // as in Rank
	// Watch is what the library's process had and did in a trial before the run, by which the
	// other layers' link was chosen. What it did in the timed exchanges is in each Batch's Transfers.
	Watch Watch `json:"watch"`
}

// Library is an MPI library that a rank has loaded.
type Library struct {
	Path    string `json:"path"`
	Version string `json:"version"` // as the library gives it, such as "Open MPI v4.1.4"
	Reason  string `json:"reason"`  // why it was chosen
}
