// A TCP ping-pong of one connection, which prints its median round trip in nanoseconds.
//
//   pingpong [OPTION...] PORT [SERVER]
//
// Without SERVER it listens and answers. Times are in nanoseconds.
//
//   -s SIZE    of each message             -n COUNT   of round trips       -f COUNT   requests in flight
//   -d TIME    to work on each request     -e COUNT   but only on one of so many, and asleep
//   -t TIME    to rest between requests    -p SIZE    of each send and read
//   -w TIME    send in two halves, with this pause    -B SIZE    of both socket buffers
//   -b block, and do not spin              -N leave Nagle's algorithm on   -R the end that connects answers
//   -S read by splice                      -H shut the socket after the last request
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long option[128] = { ['s'] = 64, ['n'] = 1000, ['f'] = 1, ['p'] = 1 << 30, ['w'] = -1 };
static long size, piece;
static int waiting, spliced[2];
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

static void rest(long time)
{
	if (time > 0)
		nanosleep(&(struct timespec){ time / 1000000000, time % 1000000000 }, 0);
}

static void put_bytes(int fd, long left)
{
	for (long n; left > 0; left -= n)
		must((n = send(fd, message, left > piece ? piece : left, left > piece ? MSG_MORE : 0)) > 0, "send");
}

static void put(int fd)
{
	long first = option['w'] < 0 ? size : size / 2;
	put_bytes(fd, first);
	rest(option['w']);
	put_bytes(fd, size - first);
}

static long get_spliced(int fd, long left)
{
	long n = splice(fd, 0, spliced[1], 0, left, 0);
	return n > 0 ? read(spliced[0], message, n) : n;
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
		long n = option['S'] ? get_spliced(fd, left) : left > piece ? get_pieces(fd, left) : recv(fd, message, left, waiting);
		if (n == 0 || (n < 0 && errno != EAGAIN))
			return 0;
		left -= n > 0 ? n : 0;
	}
	return 1;
}

static int ascending(const void *a, const void *b) { return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b); }

static void answer(int fd)
{
	for (long i = 1; get(fd); i++) {
		if (!option['e']) {
			for (long until = now() + option['d']; now() < until;) {
			}
		} else if (i % option['e'] == 0) {
			rest(option['d']);
		}
		put(fd);
	}
}

static void ask(int fd)
{
	long count = option['n'], *times = calloc(count, sizeof *times);
	for (long i = 1; i < option['f']; i++)
		put(fd);
	for (long i = 0; i < count; i++) {
		rest(i ? option['t'] : 0);
		long start = now();
		put(fd);
		if (option['H'] && i == count - 1)
			shutdown(fd, SHUT_WR);
		must(get(fd), "recv");
		times[i] = now() - start;
	}
	qsort(times, count, sizeof *times, ascending);
	printf("%ld\n", times[count / 2]);
	fflush(stdout);
}

static void talk(int fd, int asks)
{
	(asks ? ask : answer)(fd);
	close(fd);
}

int main(int argc, char **argv)
{
	for (int letter; (letter = getopt(argc, argv, "s:n:f:d:e:t:p:w:B:bNRSH")) != -1; optarg = 0)
		option[letter] = optarg ? atol(optarg) : 1;
	size = option['s'], piece = option['p'], waiting = option['b'] ? 0 : MSG_DONTWAIT;
	char *server = argv[optind + 1];
	struct addrinfo *at, hints = { .ai_socktype = SOCK_STREAM };
	must(!getaddrinfo(server ? server : "::", argv[optind], &hints, &at) && !pipe(spliced), "address");
	int fd = socket(at->ai_family, SOCK_STREAM, 0), on = 1, no_delay = !option['N'], buffer = option['B'];
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, sizeof no_delay);
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
	if (buffer) {
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer);
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, sizeof buffer);
	}
	message = calloc(size, 1);
	if (server) {
		must(!connect(fd, at->ai_addr, at->ai_addrlen), "connect");
		talk(fd, !option['R']);
		return 0;
	}
	must(!bind(fd, at->ai_addr, at->ai_addrlen) && !listen(fd, 8), "listen");
	fputs("listening\n", stderr);
	for (int peer; (peer = accept(fd, 0, 0)) >= 0;)
		talk(peer, option['R']);
	return 1;
}
