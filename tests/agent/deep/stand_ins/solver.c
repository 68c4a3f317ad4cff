/* An MPI program in which one rank never comes to the reduction. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static void read_mesh(void) {
    int ends[2];
    char byte;
    if (!pipe(ends)) read(ends[0], &byte, 1);
}

int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    puts("parked");
    fflush(stdout);
    if (rank == 1) read_mesh();
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}
