package synth

import (
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// MPI returns a run of TCP and MPI between Hosts, which also have the 1G link eth1 and the RDMA device mlx5_0.
// TCP takes 10 us, and MPI takes library more. Each rank's library makes the given transfers in every batch.
func MPI(size record.Size, library time.Duration, expect []string, transfers ...record.Transfer) Run {
	tcp, mpi := Layer(record.TCP, size), Layer(record.MPI, size)
	tcp.Title, tcp.Transport, mpi.Title = "TCP", record.OverTCP, "MPI"
	mpi.Path = Delayed(Software(), record.Prober, record.UserRecv, library)
	for i := 1; i < len(mpi.Path)-1; i++ {
		mpi.Path[i].Hidden = true
	}
	rank := record.MPIRank{
		Library: record.Library{
			Path: "/opt/ompi/lib/libmpi.so.40", Version: "Open MPI v5.0.8", Reason: "--mpi-library names it",
		},
		Watch: record.Watch{
			Expect: expect, Settings: map[string]string{"OMPI_COMM_WORLD_SIZE": "2"},
			Links: []record.Link{
				{Name: "eth0", Speed: 10e9}, {Name: "eth1", Speed: 1e9}, {Name: "mlx5_0", RDMA: true, Speed: 100e9},
			},
		},
	}
	return Run{
		Header: record.Header{MPI: []record.MPIRank{rank, rank}}, Series: []Series{tcp, mpi}, PerRound: 200,
		Edit: func(round *record.Round) {
			round.Batches[1].Transfers = map[record.Role][]record.Transfer{
				record.Prober: transfers, record.Reflector: transfers,
			}
		},
	}
}

// Carried returns a transfer of so many bytes each way, which was measured.
func Carried(via string, protocol record.Protocol, bytes uint64) record.Transfer {
	return record.Transfer{
		Via: via, Protocol: protocol, Bytes: record.Volume{Sent: bytes, Received: bytes},
		Evidence: record.Measured, Scope: record.JobOnly,
	}
}
