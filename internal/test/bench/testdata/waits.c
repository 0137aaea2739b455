/*
 * waits.c - the least UDP ping-pong for each way of waiting.
 *
 * Usage:  waits spin|block|epoll|uring|busy-poll OWN_ADDRESS PEER_ADDRESS [COUNT]
 *
 * Without COUNT it is the server.
 */
#include "pingpong.h"

#include <arpa/inet.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/epoll.h>

enum { PORT = 9000 };

static enum { SPIN, BLOCK, EPOLL, URING, BUSY_POLL, WAYS } way;
static const char *const names[WAYS] = { "spin", "block", "epoll", "uring", "busy-poll" };

static char out[SIZE], in[SIZE];
static int fd, waiter;

static struct io_uring_params params = { .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN };
static struct io_uring_sqe *requests;
static char *ring;

#define WORD(offset) (*(unsigned *)(ring + (offset)))

static void receive(void)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	struct epoll_event event;

	do {
		if (way == EPOLL)
			epoll_wait(waiter, &event, 1, -1);
		else if (way == BLOCK || way == URING)
			poll(&readable, 1, -1);
	} while (recv(fd, in, SIZE, MSG_DONTWAIT) != SIZE);
}

static void exchange(void)
{
	if (way != URING) {
		must(send(fd, out, SIZE, 0), "send");
		receive();
		return;
	}
	/* The two requests stay in the ring, and one call submits both and waits for both. */
	WORD(params.sq_off.tail) += 2;
	must(syscall(SYS_io_uring_enter, waiter, 2, 2, IORING_ENTER_GETEVENTS, NULL, 0), "io_uring_enter");
	for (int i = 0; i < 2; i++) {
		struct io_uring_cqe *done = (void *)(ring + params.cq_off.cqes);

		errno = -done[WORD(params.cq_off.head)++ % params.cq_entries].res;
		must(-errno, "a request");
	}
}

static void open_uring(void)
{
	waiter = must(syscall(SYS_io_uring_setup, 2, &params), "io_uring_setup");
	ring = map(waiter, params.sq_off.array + 2 * sizeof(unsigned), IORING_OFF_SQ_RING);
	requests = map(waiter, 2 * sizeof *requests, IORING_OFF_SQES);
	requests[0] = (struct io_uring_sqe){ .opcode = IORING_OP_SEND, .fd = fd, .addr = (uintptr_t)out, .len = SIZE };
	requests[1] = (struct io_uring_sqe){ .opcode = IORING_OP_RECV, .fd = fd, .addr = (uintptr_t)in, .len = SIZE };
	WORD(params.sq_off.array + sizeof(unsigned)) = 1;
}

int main(int argc, char **argv)
{
	while (argc > 3 && way < WAYS && strcmp(argv[1], names[way]))
		way++;
	if (argc < 4 || way == WAYS)
		return 2;

	struct sockaddr_in own = { AF_INET, htons(PORT), { inet_addr(argv[2]) } };
	struct sockaddr_in peer = { AF_INET, htons(PORT), { inet_addr(argv[3]) } };
	struct epoll_event readable = { .events = EPOLLIN };
	int microseconds = 50;

	fd = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
	bind_soon(fd, &own, sizeof own);
	must(connect(fd, (void *)&peer, sizeof peer), "connect");
	if (way == EPOLL)
		must(epoll_ctl(waiter = epoll_create1(0), EPOLL_CTL_ADD, fd, &readable), "epoll_ctl");
	if (way == URING)
		open_uring();
	if (way == BUSY_POLL)
		must(setsockopt(fd, SOL_SOCKET, SO_BUSY_POLL, &microseconds, sizeof microseconds), "SO_BUSY_POLL");
	if (argc == 4)
		server(receive);
	client(atol(argv[4]));
}
