// mpi COUNT: ranks 0 and 1 bounce 64 bytes, and rank 0 prints its median round trip in nanoseconds.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int argc, char **argv)
{
	int rank, count = atoi(argv[1]);
	char message[64] = {};
	double *times = calloc(count, sizeof *times);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int i = 0; i < count; i++) {
		double start = MPI_Wtime();
		if (rank == 0)
			MPI_Send(message, sizeof message, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
		MPI_Recv(message, sizeof message, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		if (rank == 1)
			MPI_Send(message, sizeof message, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
		times[i] = MPI_Wtime() - start;
	}
	qsort(times, count, sizeof *times, ascending);
	if (rank == 0)
		printf("%.0f\n", 1e9 * times[count / 2]);
	fflush(stdout);
	MPI_Finalize();
	return 0;
}
