// Times MPI_Allreduce as goccl bench --blocking times its calls: float32 sum, the slowest rank, the
// median of the samples. Results are checked.
//
// usage: mpirun -n RANKS mpi_allreduce SAMPLES BYTES:CALLS...
// Prints lines of: ranks, bytes, placement, microseconds a call.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { maxSamples = 1000, period = 97 };

static int rank, ranks;

static void fail(const char *why) {
  fprintf(stderr, "mpi_allreduce: rank %d: %s\n", rank, why);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

static void sum(const void *in, float *out, int count) {
  MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static int ascending(const void *a, const void *b) {
  const double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static double microseconds(const void *in, float *out, int count, int calls, int samples) {
  double times[maxSamples];
  for (int s = 0; s < samples; ++s) {
    MPI_Barrier(MPI_COMM_WORLD);
    sum(in, out, count);  // lines the ranks up, so that their skew is not timed
    const double start = MPI_Wtime();
    for (int i = 0; i < calls; ++i) sum(in, out, count);
    times[s] = (MPI_Wtime() - start) * 1e6 / calls;
  }
  MPI_Allreduce(MPI_IN_PLACE, times, samples, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  qsort(times, samples, sizeof *times, ascending);
  return (times[(samples - 1) / 2] + times[samples / 2]) / 2;
}

static void measure(int count, int calls, int samples) {
  const size_t bytes = count * sizeof(float);
  float *in = malloc(bytes), *out = malloc(bytes);
  if (!in || !out) fail("out of memory; use smaller sizes");
  for (int inPlace = 0; inPlace < 2; ++inPlace) {
    memset(out, 0xff, bytes);
    for (int i = 0; i < count; ++i) (inPlace ? out : in)[i] = i % period + rank;
    const void *from = inPlace ? MPI_IN_PLACE : in;
    sum(from, out, count);
    for (int i = 0; i < count; ++i) {
      if (out[i] != i % period * ranks + ranks * (ranks - 1) / 2) fail("a sum is wrong");
    }
    const double time = microseconds(from, out, count, calls, samples);
    if (rank == 0) printf("%d %zu %s %.3f\n", ranks, bytes, inPlace ? "in-place" : "out-of-place", time);
    fflush(stdout);
  }
  free(in);
  free(out);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int samples = argc > 2 ? atoi(argv[1]) : 0;
  if (samples < 1 || samples > maxSamples) fail("usage: mpi_allreduce SAMPLES BYTES:CALLS...");
  for (int i = 2; i < argc; ++i) {
    int bytes, calls;
    if (sscanf(argv[i], "%d:%d", &bytes, &calls) != 2 || bytes < 4 || calls < 1) {
      fail("give each size as BYTES:CALLS, as in 1024:100");
    }
    measure(bytes / sizeof(float), calls, samples);
  }
  MPI_Finalize();
  return 0;
}
