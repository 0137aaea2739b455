/*
 * afxdp.c - the least ping-pong through AF_XDP: spinning, on queue 0, with native XDP.
 *
 * Usage:  afxdp INTERFACE OWN_MAC PEER_MAC [COUNT]
 *
 * Without COUNT it is the server.
 */
#include "pingpong.h"

#include <arpa/inet.h>
#include <linux/bpf.h>
#include <linux/if_link.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <stddef.h>

enum { ETHER_TYPE = 0x88B5, CHUNK = 2048, RING = 64, FRAME = ETH_HLEN + SIZE, SENT_FROM = RING * CHUNK };

struct ring {
	uint32_t *producer, *consumer;
	void *entries;
};

static struct ring fill, rx, tx, completion;
static char *chunks;
static int fd;

#define LOAD(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)

static void receive(void)
{
	uint32_t next = *rx.consumer;

	while (LOAD(rx.producer) == next)
		continue;

	uint64_t address = ((struct xdp_desc *)rx.entries)[next % RING].addr;

	/* The message is read, as recv would have it, and is what goes out next. */
	memcpy(chunks + SENT_FROM + ETH_HLEN, chunks + address + ETH_HLEN, SIZE);
	((uint64_t *)fill.entries)[next % RING] = address;
	STORE(rx.consumer, next + 1);
	STORE(fill.producer, next + 1 + RING);
}

static void exchange(void)
{
	((struct xdp_desc *)tx.entries)[*tx.producer % RING] = (struct xdp_desc){ .addr = SENT_FROM, .len = FRAME };
	STORE(tx.producer, *tx.producer + 1);
	must(sendto(fd, NULL, 0, MSG_DONTWAIT, NULL, 0), "sendto");
	STORE(completion.consumer, LOAD(completion.producer));
	receive();
}

static struct ring open_ring(int option, off_t page, struct xdp_ring_offset at, size_t entry)
{
	int length = RING;

	must(setsockopt(fd, SOL_XDP, option, &length, sizeof length), "making a ring");

	char *memory = map(fd, at.desc + RING * entry, page);

	return (struct ring){ (void *)(memory + at.producer), (void *)(memory + at.consumer), memory + at.desc };
}

static void open_socket(int ifindex)
{
	struct xdp_umem_reg memory = { (uintptr_t)(chunks = map(-1, 2 * SENT_FROM, 0)), 2 * SENT_FROM, CHUNK };
	struct sockaddr_xdp queue = { .sxdp_family = AF_XDP, .sxdp_ifindex = ifindex };
	struct xdp_mmap_offsets at;
	socklen_t length = sizeof at;

	fd = must(socket(AF_XDP, SOCK_RAW, 0), "socket");
	must(setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &memory, sizeof memory), "XDP_UMEM_REG");
	must(getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &length), "XDP_MMAP_OFFSETS");
	fill = open_ring(XDP_UMEM_FILL_RING, XDP_UMEM_PGOFF_FILL_RING, at.fr, sizeof(uint64_t));
	completion = open_ring(XDP_UMEM_COMPLETION_RING, XDP_UMEM_PGOFF_COMPLETION_RING, at.cr, sizeof(uint64_t));
	rx = open_ring(XDP_RX_RING, XDP_PGOFF_RX_RING, at.rx, sizeof(struct xdp_desc));
	tx = open_ring(XDP_TX_RING, XDP_PGOFF_TX_RING, at.tx, sizeof(struct xdp_desc));
	for (int i = 0; i < RING; i++)
		((uint64_t *)fill.entries)[i] = i * CHUNK;
	STORE(fill.producer, RING);
	bind_soon(fd, &queue, sizeof queue);
}

static int bpf(int command, union bpf_attr attr)
{
	return must(syscall(SYS_bpf, command, &attr, sizeof attr), "bpf");
}

/* Sends the frames of ETHER_TYPE to the socket, and passes all others. */
static void attach_program(int ifindex)
{
	static const union bpf_attr zero;
	union bpf_attr sockets = zero, entry = zero, load = zero, link = zero;
	int key = 0;

	sockets.map_type = BPF_MAP_TYPE_XSKMAP, sockets.key_size = sockets.value_size = 4, sockets.max_entries = 1;
	entry.map_fd = bpf(BPF_MAP_CREATE, sockets), entry.key = (uintptr_t)&key, entry.value = (uintptr_t)&fd;
	bpf(BPF_MAP_UPDATE_ELEM, entry);

	struct bpf_insn program[] = {
		{ BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, XDP_PASS },
		{ BPF_LDX | BPF_MEM | BPF_W, 2, 1, offsetof(struct xdp_md, data), 0 },
		{ BPF_LDX | BPF_MEM | BPF_W, 3, 1, offsetof(struct xdp_md, data_end), 0 },
		{ BPF_ALU64 | BPF_ADD | BPF_K, 2, 0, 0, ETH_HLEN },
		{ BPF_JMP | BPF_JGT | BPF_X, 2, 3, 7, 0 },
		{ BPF_LDX | BPF_MEM | BPF_H, 2, 2, -2, 0 },
		{ BPF_JMP | BPF_JNE | BPF_K, 2, 0, 5, htons(ETHER_TYPE) },
		{ BPF_LD | BPF_IMM | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, entry.map_fd },
		{ 0 },
		{ BPF_ALU64 | BPF_MOV | BPF_K, 2, 0, 0, 0 },
		{ BPF_ALU64 | BPF_MOV | BPF_K, 3, 0, 0, XDP_DROP },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map },
		{ BPF_JMP | BPF_EXIT },
	};

	load.prog_type = BPF_PROG_TYPE_XDP, load.license = (uintptr_t)"Dual MIT/GPL";
	load.insns = (uintptr_t)program, load.insn_cnt = sizeof program / sizeof *program;
	link.link_create.prog_fd = bpf(BPF_PROG_LOAD, load), link.link_create.target_ifindex = ifindex;
	link.link_create.attach_type = BPF_XDP, link.link_create.flags = XDP_FLAGS_DRV_MODE;
	bpf(BPF_LINK_CREATE, link);
}

int main(int argc, char **argv)
{
	if (argc < 4)
		return 2;
	open_socket(if_nametoindex(argv[1]));
	attach_program(if_nametoindex(argv[1]));

	struct ether_header *header = (void *)(chunks + SENT_FROM);

	ether_aton_r(argv[2], (void *)header->ether_shost);
	ether_aton_r(argv[3], (void *)header->ether_dhost);
	header->ether_type = htons(ETHER_TYPE);
	if (argc == 4)
		server(receive);
	client(atol(argv[4]));
}
