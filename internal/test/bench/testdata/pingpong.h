/* What waits.c and afxdp.c share. Each defines exchange(), which sends and then waits for the next message. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* No wait has a timeout, so an alarm ends a client that has lost a message. */
enum { SIZE = 64, WARMUP = 1000, LIFETIME = 30 };

static void exchange(void);

static long must(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return result;
}

static void *map(int fd, size_t size, off_t offset)
{
	int kind = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;

	return (void *)must((long)mmap(NULL, size, PROT_READ | PROT_WRITE, kind | MAP_POPULATE, fd, offset), "mmap");
}

/* The kernel frees what the last run had bound a little after that has ended. */
static void bind_soon(int fd, const void *address, socklen_t length)
{
	for (int tries = 200; bind(fd, address, length); usleep(10000))
		if ((errno != EBUSY && errno != EADDRINUSE) || !tries--)
			must(-1, "bind");
}

static int64_t now_ns(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
	int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;

	return (x > y) - (x < y);
}

/* Prints the median full round trip in nanoseconds. */
static void client(long count)
{
	int64_t *rtt = map(-1, count * sizeof *rtt, 0);

	alarm(LIFETIME);
	for (long i = -WARMUP; i < count; i++) {
		int64_t start = now_ns();

		exchange();
		rtt[i < 0 ? 0 : i] = now_ns() - start;
	}
	qsort(rtt, count, sizeof *rtt, ascending);
	printf("p50=%lld\n", (long long)rtt[(count - 1) / 2]);
}

/* Answers until it is killed. first waits for the first message. */
static void server(void (*first)(void))
{
	alarm(LIFETIME);
	puts("serving");
	fflush(stdout);
	for (first();;)
		exchange();
}
