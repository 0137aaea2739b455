// A TCP ping-pong of one connection, which prints its median round trip in nanoseconds.
//
//   pingpong [-s SIZE] [-n COUNT] [-d DELAY_NS] [-f IN_FLIGHT] [-p PIECE] [-b] PORT [SERVER]
//
// Without SERVER it is the server, and works for DELAY_NS on each request. It sends
// and reads PIECE bytes a call, and spins unless -b makes it block.
#define _GNU_SOURCE
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <errno.h>
#include <time.h>
#include <unistd.h>

static long size = 64, piece = 1 << 30;
static int waiting = MSG_DONTWAIT;
static char *message;

static long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000 + t.tv_nsec;
}

static void must(int holds, const char *what)
{
	if (!holds) {
		perror(what);
		exit(1);
	}
}

static void put(int fd)
{
	for (long left = size, n; left > 0; left -= n)
		must((n = send(fd, message, left > piece ? piece : left, left > piece ? MSG_MORE : 0)) > 0, "send");
}

// Small pieces are read many to a system call, which would otherwise limit how fast events can come.
static long get_pieces(int fd, long left)
{
	static struct mmsghdr pieces[1024];
	static struct iovec into;
	into = (struct iovec){ message, piece };
	long count = left / piece < 1024 ? left / piece : 1024, got = 0;
	for (int i = 0; i < count; i++)
		pieces[i].msg_hdr = (struct msghdr){ .msg_iov = &into, .msg_iovlen = 1 };
	if ((count = recvmmsg(fd, pieces, count, waiting | MSG_WAITFORONE, 0)) < 0)
		return -1;
	for (int i = 0; i < count; i++)
		got += pieces[i].msg_len;
	return got;
}

static int get(int fd)
{
	for (long left = size; left > 0;) {
		long n = left > piece ? get_pieces(fd, left) : recv(fd, message, left, waiting);
		if (n == 0 || (n < 0 && errno != EAGAIN))
			return 0;
		left -= n > 0 ? n : 0;
	}
	return 1;
}

static int ascending(const void *a, const void *b) { return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b); }

int main(int argc, char **argv)
{
	long count = 1000, delay = 0, in_flight = 1;
	for (int option; (option = getopt(argc, argv, "s:n:d:f:p:b")) != -1;) {
		if (option == 'b')
			waiting = 0;
		else
			*(option == 's' ? &size : option == 'n' ? &count : option == 'd' ? &delay : option == 'f' ? &in_flight : &piece) = atol(optarg);
	}
	char *server = argv[optind + 1];
	struct addrinfo *at, hints = { .ai_socktype = SOCK_STREAM };
	must(!getaddrinfo(server ? server : "::", argv[optind], &hints, &at), "address");
	int fd = socket(at->ai_family, SOCK_STREAM, 0), on = 1;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
	message = calloc(size, 1);
	if (!server) {
		must(!bind(fd, at->ai_addr, at->ai_addrlen) && !listen(fd, 8), "listen");
		fputs("listening\n", stderr);
		for (int peer; (peer = accept(fd, 0, 0)) >= 0; close(peer)) {
			while (get(peer)) {
				for (long until = now() + delay; now() < until;) {
				}
				put(peer);
			}
		}
		return 1;
	}
	must(!connect(fd, at->ai_addr, at->ai_addrlen), "connect");
	long *times = calloc(count, sizeof *times);
	for (long i = 1; i < in_flight; i++)
		put(fd);
	for (long i = 0; i < count; i++) {
		long start = now();
		put(fd);
		must(get(fd), "recv");
		times[i] = now() - start;
	}
	qsort(times, count, sizeof *times, ascending);
	printf("%ld\n", times[count / 2]);
	return 0;
}
