/* rawlat's closed loop of 64-byte RC SENDs, written in C against the stand-in's
 * device "echo". It prints the nanoseconds that one exchange takes.
 *
 *   loop COUNT STAMPS      where STAMPS is 2, or 4 with send_done and poll_start */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SIZE = 64, SLOTS = 128, SEVERAL = 8 };

struct message {
	uint64_t token;
	uint32_t sequence, kind;
	char rest[SIZE - 16];
};

static struct message inbox[SLOTS], outbox[SLOTS];

static int64_t now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000ll + t.tv_nsec;
}

static int offer(struct ibv_qp *qp, uint64_t slot)
{
	struct ibv_sge sge = { (uintptr_t)&inbox[slot % SLOTS], SIZE };
	struct ibv_recv_wr wr = { .wr_id = slot, .sg_list = &sge, .num_sge = 1 }, *bad;
	return ibv_post_recv(qp, &wr, &bad);
}

int main(int argc, char **argv)
{
	int count = atoi(argv[1]), calls = atoi(argv[2]) == 4, devices;
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(&devices)[1]);
	struct ibv_qp_init_attr init = {
		.send_cq = ibv_create_cq(context, 2 * SLOTS, NULL, NULL, 0),
		.recv_cq = ibv_create_cq(context, 2 * SLOTS, NULL, NULL, 0),
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(context), &init);
	struct ibv_sge sge = { .length = SIZE };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE }, *bad;
	struct ibv_wc wc[SEVERAL];
	volatile int64_t *stamps = memset(malloc(4 * count * sizeof *stamps), 1, 4 * count * sizeof *stamps);

	for (int slot = 0; slot < 2 * SLOTS; slot++)
		offer(qp, slot);
	for (int i = 0; i < count; i++) {
		struct message *request = &outbox[i % SLOTS];

		request->token = 7, request->sequence = i, request->kind = 1;
		sge.addr = (uintptr_t)request;
		stamps[i] = now();
		if (ibv_post_send(qp, &wr, &bad))
			return 1;
		if (calls)
			stamps[2 * count + i] = now();
		do {
			if (calls)
				stamps[3 * count + i] = now();
		} while (ibv_poll_cq(init.recv_cq, 1, wc) == 0);

		struct message *reply = &inbox[wc->wr_id % SLOTS];

		if (wc->status || reply->token != 7 || reply->kind != 2 || reply->sequence != (uint32_t)i)
			return 1;
		stamps[count + i] = now();
		if (offer(qp, wc->wr_id) || (i % SEVERAL == SEVERAL - 1 && ibv_poll_cq(init.send_cq, SEVERAL, wc) != SEVERAL))
			return 1;
	}
	printf("%f\n", (double)(stamps[2 * count - 1] - stamps[0]) / count);
}
