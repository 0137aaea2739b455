// A profiler's shim, to be preloaded into both ranks. PLANT says what it does to the library.
// It needs no mpi.h, since every library passes a handle in one register.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

typedef void *handle;
static int (*send)(void *, int, handle, int, int, handle);
static int (*receive)(void *, int, handle, int, int, handle, void *);
static enum { NONE, DELAY, CRASH, STALL, FORGE, THREAD, LAZY, TIMER, PARTING, STAY, LOOP } plant;
static const char *names[] = {"", "delay", "crash", "stall", "forge", "thread", "lazy", "timer",
			      "parting", "stay", "loop"};
static long longest_rest;

// rawlat ends a batch with a message of this size, and the tests measure with larger ones.
enum { END = 16, SIZE = 64, EXCHANGES = 2000 };

static long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000 + t.tv_nsec;
}

// A progress thread, which notes for how long it was kept from running.
static void *progress(void *unused)
{
	for (;;) {
		long before = now();
		usleep(1000);
		if (now() - before > longest_rest)
			longest_rest = now() - before;
	}
}

// A profiler's tick, which takes more stack than a goroutine has to spare.
static void tick(int unused)
{
	volatile char frames[20000];
	for (size_t i = 0; i < sizeof frames; i += 8)
		frames[i] = -1;
}

int MPI_Init(void *argc, void *argv)
{
	send = dlsym(RTLD_DEFAULT, "PMPI_Send");
	receive = dlsym(RTLD_DEFAULT, "PMPI_Recv");
	for (int i = 0; i <= LOOP; i++)
		if (getenv("PLANT") && !strcmp(getenv("PLANT"), names[i]))
			plant = i;
	if (plant == THREAD) {
		pthread_t thread;
		pthread_create(&thread, NULL, progress, NULL);
		signal(SIGSEGV, _exit);
		printf("a library's chatter on stdout\n");
		fflush(stdout);
	}
	int result = ((int (*)(void *, void *))dlsym(RTLD_DEFAULT, "PMPI_Init"))(argc, argv);
	if (plant == TIMER) {
		signal(SIGALRM, tick);
		setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 20000}}, NULL);
	}
	return result;
}

// A file beside the shim, which tells a rank that the other is in MPI_Finalize.
static const char *parted(void)
{
	static char path[4096];
	snprintf(path, sizeof path, "%s.parted", getenv("LD_PRELOAD"));
	return path;
}

int MPI_Finalize(void)
{
	if (plant == PARTING)
		fclose(fopen(parted(), "w"));
	while (plant == STAY)
		pause();
	if (plant == THREAD)
		fprintf(stderr, "longest rest: %ld ms\n", longest_rest / 1000000);
	return ((int (*)(void))dlsym(RTLD_DEFAULT, "PMPI_Finalize"))();
}

int MPI_Send(void *, int, handle, int, int, handle);
int MPI_Recv(void *, int, handle, int, int, handle, void *);

static int ascending(const void *a, const void *b) { return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b); }

// osu_latency's loop, with each exchange timed. It follows every batch of rawlat's, on the same thread and connection.
static void loop(handle type, int peer, int tag, handle world)
{
	static _Alignas(4096) char out[4096], in[4096];
	static long times[EXCHANGES], status[8];
	for (int i = 0; i < EXCHANGES; i++) {
		if (peer == 1) {
			long sent = now();
			MPI_Send(out, SIZE, type, peer, tag, world);
			MPI_Recv(in, SIZE, type, peer, tag, world, status);
			times[i] = now() - sent;
		} else {
			MPI_Recv(in, SIZE, type, peer, tag, world, status);
			MPI_Send(out, SIZE, type, peer, tag, world);
		}
	}
	qsort(times, EXCHANGES, sizeof *times, ascending);
	if (peer == 1)
		fprintf(stderr, "median in C: %ld ns\n", times[EXCHANGES / 2]);
}

// The message that ends a batch, where the library has only queued it. It leaves after some further calls.
static struct {
	char bytes[END];
	handle type;
	int calls;
} queued;

static void flush(int peer, int tag, handle world)
{
	if (queued.calls > 0)
		send(queued.bytes, END, queued.type, peer, tag, world);
	queued.calls = 0;
}

int MPI_Iprobe(int peer, int tag, handle world, int *found, void *status)
{
	if (plant == PARTING) {
		usleep(50000);
		if (access(parted(), F_OK) == 0)
			abort();
	}
	if (queued.calls > 1)
		queued.calls--;
	else
		flush(peer, tag, world);
	return ((int (*)(int, int, handle, int *, void *))dlsym(RTLD_DEFAULT, "PMPI_Iprobe"))(peer, tag, world, found,
											      status);
}

int MPI_Send(void *buffer, int count, handle type, int peer, int tag, handle world)
{
	if (plant == LAZY) {
		flush(peer, tag, world);
		if (count == END) {
			memcpy(queued.bytes, buffer, END);
			queued.type = type, queued.calls = 20;
			return 0;
		}
	}
	if (plant == DELAY) // 10 us in a round trip
		for (long until = now() + 5000; now() < until;)
			continue;
	int result = send(buffer, count, type, peer, tag, world);
	if (plant == LOOP && count == END)
		loop(type, peer, tag, world);
	return result;
}

int MPI_Recv(void *buffer, int count, handle type, int peer, int tag, handle world, void *status)
{
	static int batches;
	// A fault strikes rank 1 in the third round or so, after the trial and the pilot.
	if (batches > 5 && plant == CRASH)
		raise(SIGKILL);
	while (batches > 5 && plant == STALL)
		pause();
	int result = receive(buffer, count, type, peer, tag, world, status);
	if (peer == 0 && !memcmp(buffer, "end here", 8)) {
		batches++;
		if (plant == LOOP)
			loop(type, peer, tag, world);
	} else if (batches > 5 && plant == FORGE) {
		((char *)buffer)[8]++; // its sequence number
	}
	return result;
}
