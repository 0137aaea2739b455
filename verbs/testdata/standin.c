/* A stand-in for libibverbs with what rxe cannot show: InfiniBand ports,
 * completion timestamps, faulty ports, and a device that answers at once.
 * Its devices are joined by a wire inside this process. It carries only SENDs.
 *
 * A copy of it that lies beside a file "models" is one host of a cluster. It has
 * the devices of that file and the sysfs tree there, and the wire of ../wire.so. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define DEPTH 256
#define WIRE_NS 50000 /* each way */
#define BUS_NS 5000   /* from a post to the wire, and from the wire to a completion */
#define MAX_INLINE 128

struct model {
	struct ibv_device device;
	enum ibv_port_state state;
	uint16_t lid;      /* 0 on RoCE */
	uint8_t host;      /* on RoCE, of the address 192.0.2.x; 0 for none */
	uint64_t khz, mask;
	bool echoes;       /* answers its own SENDs at once */
	bool virtual;      /* has a clock but refuses timestamps, and is reached only with a GRH */
	bool real_time;    /* stamps only in seconds and nanoseconds */
	uint16_t manager, guid;
	int fabric;        /* only devices on the same one reach each other */
	int slower_ns;     /* on each message that it sends */
};

/* The two clocks differ in rate, and the second wraps every 17 seconds. */
static struct model models[32] = {
	{ { .name = "down" }, IBV_PORT_DOWN },
	{ { .name = "echo" }, IBV_PORT_ACTIVE, 0, 9, .echoes = true },
	{ { .name = "ib0" }, IBV_PORT_ACTIVE, 1, 0, 156250, UINT64_MAX },
	{ { .name = "ib1" }, IBV_PORT_ACTIVE, 2, 0, 250000, UINT32_MAX },
	{ { .name = "nogid" }, IBV_PORT_ACTIVE },
	{ { .name = "nomanager" }, IBV_PORT_INIT, 3 },
	{ { .name = "roce0" }, IBV_PORT_ACTIVE, 0, 1 },
	{ { .name = "roce1" }, IBV_PORT_ACTIVE, 0, 2 },
	{ { .name = "vf" }, IBV_PORT_ACTIVE, 4, 0, 156250, UINT64_MAX, .virtual = true },
	{ { .name = "wall" }, IBV_PORT_ACTIVE, 5, 0, 156250, UINT64_MAX, .real_time = true },
	{ { .name = "iwarp", .transport_type = IBV_TRANSPORT_IWARP } },
};
static int model_count = 11;

static struct model *model_of(struct ibv_context *context) { return (struct model *)context->device; }

struct entry {
	uint64_t id, at;
	uint32_t length;
};

/* Both kinds of queue have one writer and one reader. */
struct cq {
	struct ibv_cq_ex ex;
	atomic_uint head, tail;
	atomic_bool armed;
	struct entry entries[DEPTH], current;
};

struct qp {
	struct ibv_qp qp;
	uint32_t peer;
	unsigned key; /* of its partition */
	bool global;
	atomic_uint head, tail;
	struct { uint64_t id; struct ibv_sge sge; } receives[DEPTH];
};

struct ah {
	struct ibv_ah ah;
	bool global;
};

struct channel {
	struct ibv_comp_channel channel;
	struct cq *cq;
};

struct wire {
	struct qp *pairs[1 << 12];
	atomic_uint count;
} own_wire = { .count = 2 };
static struct wire *wire = &own_wire;

__attribute__((constructor)) static void join_cluster(void)
{
	char home[128], path[256], name[64];
	int transport, state, lid, manager, guid, host, fabric, slower_ns;
	Dl_info self;

	dladdr(models, &self);
	snprintf(home, sizeof home, "%s", self.dli_fname);
	snprintf(path, sizeof path, "%s/models", dirname(home));
	FILE *file = fopen(path, "r");
	if (!file)
		return;
	for (model_count = 0; fscanf(file, "%63s %d %d %d %d %d %d %d %d", name, &transport, &state, &lid, &manager, &guid, &host, &fabric, &slower_ns) == 9;) {
		struct model *m = &models[model_count++];
		*m = (struct model){ { .transport_type = transport }, state, lid, host, .manager = manager, .guid = guid, .fabric = fabric, .slower_ns = slower_ns };
		strcpy(m->device.name, name);
		snprintf(m->device.ibdev_path, sizeof m->device.ibdev_path, "%s/infiniband/%s", home, name);
	}
	fclose(file);
	snprintf(path, sizeof path, "%s/../wire.so", home);
	wire = dlsym(dlopen(path, RTLD_NOW), "own_wire");
}

static bool is_efa(struct model *model) { return model->device.transport_type == IBV_TRANSPORT_UNSPECIFIED; }

#define LOAD(x) atomic_load_explicit(&(x), memory_order_acquire)
#define STEP(x) atomic_store_explicit(&(x), LOAD(x) + 1, memory_order_release)

static uint64_t now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000ull + t.tv_nsec;
}

static void raise_event(struct cq *cq)
{
	if (atomic_exchange(&cq->armed, false))
		eventfd_write(cq->ex.channel->fd, 1);
}

static int req_notify_cq(struct ibv_cq *public, int solicited)
{
	struct cq *cq = (struct cq *)public;
	cq->armed = true;
	if (LOAD(cq->head) != LOAD(cq->tail)) /* it may still be on the wire */
		raise_event(cq);
	return 0;
}

static void complete(struct ibv_cq *public, struct entry entry)
{
	struct cq *cq = (struct cq *)public;
	if (LOAD(cq->tail) - LOAD(cq->head) == DEPTH)
		abort();
	cq->entries[LOAD(cq->tail) % DEPTH] = entry;
	STEP(cq->tail);
	if (cq->ex.channel)
		raise_event(cq);
}

static bool take(struct cq *cq)
{
	struct entry *next = &cq->entries[LOAD(cq->head) % DEPTH];
	if (LOAD(cq->head) == LOAD(cq->tail) || (next->at && next->at + BUS_NS > now()))
		return false;
	cq->current = *next;
	STEP(cq->head);
	return true;
}

static int poll_cq(struct ibv_cq *public, int limit, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)public;
	int count = 0;
	for (; count < limit && take(cq); count++)
		wc[count] = (struct ibv_wc){ .wr_id = cq->current.id, .byte_len = cq->current.length };
	return count;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	if (attr->comp_mask)
		return EINVAL;
	if (!take((struct cq *)ex))
		return ENOENT;
	ex->wr_id = ((struct cq *)ex)->current.id;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex) { ((struct cq *)ex)->current = (struct entry){ 0 }; }
static uint32_t read_byte_len(struct ibv_cq_ex *ex) { return ((struct cq *)ex)->current.length; }

static uint64_t read_completion_ts(struct ibv_cq_ex *ex)
{
	struct model *model = model_of(ex->context);
	return (uint64_t)((__uint128_t)((struct cq *)ex)->current.at * model->khz / 1000000) & model->mask;
}

static uint64_t read_real_time(struct ibv_cq_ex *ex)
{
	uint64_t at = ((struct cq *)ex)->current.at;
	return at / 1000000000 << 32 | at % 1000000000;
}

static int post_recv(struct ibv_qp *public, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)public;
	if (LOAD(qp->tail) - LOAD(qp->head) == DEPTH)
		return *bad = wr, ENOMEM;
	qp->receives[LOAD(qp->tail) % DEPTH].id = wr->wr_id;
	qp->receives[LOAD(qp->tail) % DEPTH].sge = *wr->sg_list;
	STEP(qp->tail);
	return 0;
}

/* A message whose length is 666 is damaged on its way. */
static int post_send(struct ibv_qp *public, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	bool echoes = model_of(public->context)->echoes, datagram = public->qp_type == IBV_QPT_UD;
	struct qp *to = wire->pairs[echoes ? public->qp_num : datagram ? wr->wr.ud.remote_qpn : ((struct qp *)public)->peer];
	uint32_t length = wr->sg_list->length, lead = datagram ? sizeof(struct ibv_grh) : 0;
	uint64_t left = echoes ? 0 : now() + BUS_NS;

	if (wr->opcode != IBV_WR_SEND || (wr->send_flags & IBV_SEND_INLINE && length > MAX_INLINE))
		return *bad = wr, EINVAL;
	complete(public->send_cq, (struct entry){ wr->wr_id, left });
	if (!to || LOAD(to->head) == LOAD(to->tail))
		return 0;
	unsigned key = ((struct qp *)public)->key;
	if (model_of(to->qp.context)->fabric != model_of(public->context)->fabric || (key ^ to->key) & 0x7fff || !((key | to->key) & 0x8000))
		return 0;
	if ((model_of(to->qp.context)->virtual || is_efa(model_of(to->qp.context))) && !(datagram ? ((struct ah *)wr->wr.ud.ah)->global : ((struct qp *)public)->global))
		return 0;

	__auto_type receive = to->receives[LOAD(to->head) % DEPTH];
	uint8_t *message = (uint8_t *)receive.sge.addr + lead;

	STEP(to->head);
	if (lead + length > receive.sge.length)
		abort();
	memcpy(message, (void *)wr->sg_list->addr, length);
	if (echoes)
		message[12] = 2; /* the header's kind: a reply */
	if (length == 666)
		message[665]++;
	complete(to->qp.recv_cq, (struct entry){ receive.id, echoes ? 0 : left + WIRE_NS + model_of(public->context)->slower_ns, lead + length });
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user, struct ibv_comp_channel *channel, int vector)
{
	struct cq *cq = calloc(1, sizeof *cq);
	cq->ex = (struct ibv_cq_ex){ .context = context, .channel = channel, .start_poll = start_poll, .end_poll = end_poll };
	if (channel)
		((struct channel *)channel)->cq = cq;
	return ibv_cq_ex_to_cq(&cq->ex);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *ex = (struct ibv_cq_ex *)ibv_create_cq(context, attr->cqe, NULL, attr->channel, 0);
	if (attr->wc_flags & IBV_WC_EX_WITH_BYTE_LEN)
		ex->read_byte_len = read_byte_len;
	if (attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
		ex->read_completion_ts = read_completion_ts;
	if (attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
		ex->read_completion_wallclock_ns = read_real_time;
	return ex;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){ .fw_ver = "1.0", .phys_port_cnt = 1, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16 };
	return 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input, struct ibv_device_attr_ex *attr, size_t size)
{
	attr->hca_core_clock = model_of(context)->khz;
	attr->completion_timestamp_mask = model_of(context)->mask;
	return ibv_query_device(context, &attr->orig_attr);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = calloc(model_count + 1, sizeof *list);
	for (*count = 0; *count < model_count; ++*count)
		list[*count] = &models[*count].device;
	return list;
}

/* Only the devices with a clock have the extended entry points. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct verbs_context *v = calloc(1, sizeof *v);
	v->context = (struct ibv_context){ .device = device, .ops = { .poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv } };
	if (model_of(&v->context)->khz) {
		v->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
		v->sz = sizeof *v;
		v->create_cq_ex = create_cq_ex;
		v->query_device_ex = query_device_ex;
	}
	return &v->context;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	struct model *model = model_of(context);
	*(struct ibv_port_attr *)attr = (struct ibv_port_attr){
		.state = model->state, .lid = model->lid, .sm_lid = model->manager, .gid_tbl_len = 8, .max_msg_sz = 1 << 30, .active_width = 2, .active_speed = 32,
		.flags = model->virtual ? IBV_QPF_GRH_REQUIRED : 0,
		.active_mtu = model->lid ? IBV_MTU_4096 : IBV_MTU_1024,
		.link_layer = is_efa(model) ? IBV_LINK_LAYER_UNSPECIFIED : model->lid ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
	};
	return 0;
}

/* A RoCE port lists each address once for each version, as mlx5 does. */
ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room, uint32_t flags, size_t size)
{
	struct model *model = model_of(context);
	union ibv_gid local = { .raw = { 0xfe, 0x80, [12] = model->guid >> 8, model->guid, [14] = model->lid, model->host } }, ip = { .raw = { [10] = 0xff, 0xff, 192, 0, 2, model->host } };
	bool roce = !model->lid && !is_efa(model);
	ssize_t count = !roce ? 1 : model->host ? 4 : 2;
	for (ssize_t i = 0; i < count; i++)
		entries[i] = (struct ibv_gid_entry){ i < 2 ? local : ip, i, 1, !roce ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V1 + i % 2 };
	return count;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof *pd);
	pd->context = context;
	return pd;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (attr->cap.max_inline_data > MAX_INLINE)
		return errno = EINVAL, NULL;
	struct model *model = model_of(pd->context);
	struct ibv_cq_ex *sends = (struct ibv_cq_ex *)attr->send_cq;
	if (((model->virtual || model->real_time) && sends->read_completion_ts) || (model->virtual && sends->read_completion_wallclock_ns))
		return errno = EOPNOTSUPP, NULL;
	if (is_efa(model) && attr->qp_type != IBV_QPT_UD)
		return errno = EOPNOTSUPP, NULL;

	struct qp *qp = calloc(1, sizeof *qp);
	qp->qp = (struct ibv_qp){ .context = pd->context, .send_cq = attr->send_cq, .recv_cq = attr->recv_cq, .qp_type = attr->qp_type, .qp_num = wire->count++ };
	qp->key = 0xffff;
	wire->pairs[qp->qp.qp_num] = qp;
	return &qp->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_AV && (model_of(qp->context)->lid ? !attr->ah_attr.dlid : !attr->ah_attr.is_global))
		return EINVAL;
	if (mask & IBV_QP_PKEY_INDEX) {
		char path[320];
		snprintf(path, sizeof path, "%s/ports/1/pkeys/%d", qp->context->device->ibdev_path, attr->pkey_index);
		FILE *file = fopen(path, "r");
		if (file && (fscanf(file, "%x", &((struct qp *)qp)->key) != 1 || fclose(file)))
			abort();
	}
	if (mask & IBV_QP_AV)
		((struct qp *)qp)->global = attr->ah_attr.is_global;
	if (mask & IBV_QP_DEST_QPN)
		((struct qp *)qp)->peer = attr->dest_qp_num;
	return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ah *ah = calloc(1, sizeof *ah);
	ah->global = attr->is_global;
	return &ah->ah;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) { return calloc(1, sizeof(struct ibv_mr)); }
void ibv_free_device_list(struct ibv_device **list) { free(list); }
int ibv_close_device(struct ibv_context *context) { return free((char *)context - offsetof(struct verbs_context, context)), 0; }
int ibv_destroy_qp(struct ibv_qp *qp) { return wire->pairs[qp->qp_num] = NULL, free(qp), 0; }
int ibv_dealloc_pd(struct ibv_pd *pd) { return free(pd), 0; }
int ibv_dereg_mr(struct ibv_mr *mr) { return free(mr), 0; }
int ibv_destroy_ah(struct ibv_ah *ah) { return free(ah), 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return free(cq), 0; }
const char *ibv_wc_status_str(enum ibv_wc_status status) { return "unknown"; }

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = calloc(1, sizeof *channel);
	channel->channel.fd = eventfd(0, EFD_CLOEXEC);
	return &channel->channel;
}

/* An event is raised when a message sets out, so this waits for it to arrive. */
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **public, void **user)
{
	struct cq *cq = ((struct channel *)channel)->cq;
	eventfd_t count;
	while (LOAD(cq->head) != LOAD(cq->tail) && cq->entries[LOAD(cq->head) % DEPTH].at + BUS_NS > now())
		;
	return eventfd_read(channel->fd, &count);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return close(channel->fd), free(channel), 0; }
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}
