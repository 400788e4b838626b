//go:build linux && cgo

#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <stddef.h>

#if defined(RMA_NEED_VERBS) || __has_include(<infiniband/verbs.h>)

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(shim_piece) == sizeof(struct ibv_sge), "pieces are passed as they are");

// The library exports most names twice, and version 1.0 has other structures.
#define SYMBOLS(X) \
	X(ibv_get_device_list, "1.1") X(ibv_free_device_list, "1.1") X(ibv_get_device_name, "1.1") \
	X(ibv_open_device, "1.1") X(ibv_close_device, "1.1") X(ibv_query_device, "1.1") \
	X(ibv_query_port, "1.1") X(ibv_query_gid, "1.1") X(ibv_query_pkey, "1.1") \
	X(ibv_alloc_pd, "1.1") X(ibv_dealloc_pd, "1.1") X(ibv_reg_mr, "1.1") X(ibv_dereg_mr, "1.1") \
	X(ibv_create_comp_channel, "1.0") X(ibv_destroy_comp_channel, "1.0") \
	X(ibv_create_cq, "1.1") X(ibv_destroy_cq, "1.1") X(ibv_get_cq_event, "1.1") X(ibv_ack_cq_events, "1.1") \
	X(ibv_create_srq, "1.1") X(ibv_destroy_srq, "1.1") \
	X(ibv_create_qp, "1.1") X(ibv_modify_qp, "1.1") X(ibv_destroy_qp, "1.1") \
	X(ibv_get_async_event, "1.1") X(ibv_ack_async_event, "1.1") X(ibv_event_type_str, "1.1")

#define DECLARE(name, version) static __typeof__(name) *dl_##name;
SYMBOLS(DECLARE)

#define CONTEXT(d) ((struct ibv_context *)(d)->context)

static int failure(void) { return errno ? errno : EIO; }

const char *shim_load(void) {
	static char why[512];
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
#define RESOLVE(name, version) && (dl_##name = dlvsym(library, #name, "IBVERBS_" version))
	if (library SYMBOLS(RESOLVE)) return NULL;
	snprintf(why, sizeof why, "%s (install rdma-core)", dlerror());
	return why;
}

int shim_list(shim_name *names, int *count) {
	int n;
	struct ibv_device **list = dl_ibv_get_device_list(&n);
	if (!list) return failure();
	if (n < *count) *count = n;
	for (int i = 0; i < *count; i++) snprintf(names[i].text, sizeof names->text, "%s", dl_ibv_get_device_name(list[i]));
	dl_ibv_free_device_list(list);
	return 0;
}

int shim_open(const char *name, shim_device *d) {
	struct ibv_device **list = dl_ibv_get_device_list(NULL);
	if (!list) return failure();
	int err = ENODEV;
	for (struct ibv_device **device = list; *device; device++)
		if (!strcmp(name, dl_ibv_get_device_name(*device))) {
			d->context = (shim_handle)dl_ibv_open_device(*device);
			err = d->context ? 0 : failure();
			break;
		}
	dl_ibv_free_device_list(list);
	return err;
}

int shim_prepare(shim_device *d, int receives) {
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = receives, .max_sge = 1}};
	if (!(d->domain = (shim_handle)dl_ibv_alloc_pd(CONTEXT(d))) ||
	    !(d->channel = (shim_handle)dl_ibv_create_comp_channel(CONTEXT(d))) ||
	    !(d->receives = (shim_handle)dl_ibv_create_srq((struct ibv_pd *)d->domain, &attr)))
		return failure();
	d->notices = ((struct ibv_comp_channel *)d->channel)->fd;
	d->faults = CONTEXT(d)->async_fd;
	return fcntl(d->notices, F_SETFL, O_NONBLOCK) || fcntl(d->faults, F_SETFL, O_NONBLOCK) ? failure() : 0;
}

int shim_close(shim_device *d) {
	int failed = 0;
	if (d->receives) failed |= dl_ibv_destroy_srq((struct ibv_srq *)d->receives);
	if (d->channel) failed |= dl_ibv_destroy_comp_channel((struct ibv_comp_channel *)d->channel);
	if (d->domain) failed |= dl_ibv_dealloc_pd((struct ibv_pd *)d->domain);
	failed |= dl_ibv_close_device(CONTEXT(d));
	return failed ? failure() : 0;
}

int shim_query_device(shim_device *d, shim_device_info *out) {
	struct ibv_device_attr a;
	int err = dl_ibv_query_device(CONTEXT(d), &a);
	if (err) return err;
	enum ibv_transport_type transport = CONTEXT(d)->device->transport_type;
	*out = (shim_device_info){
		.infiniband = transport == IBV_TRANSPORT_IB, .iwarp = transport == IBV_TRANSPORT_IWARP,
		.atomics = a.atomic_cap != IBV_ATOMIC_NONE, .ports = a.phys_port_cnt,
		.depth = a.max_qp_wr, .receives = a.max_srq ? a.max_srq_wr : 0, .completions = a.max_cqe,
		.pieces = a.max_sge_rd && a.max_sge_rd < a.max_sge ? a.max_sge_rd : a.max_sge,
		.reads_out = a.max_qp_init_rd_atom, .reads_in = a.max_qp_rd_atom,
	};
	return 0;
}

int shim_query_port(shim_device *d, int port, shim_port_info *out) {
	struct ibv_port_attr a = {0};
	int err = dl_ibv_query_port(CONTEXT(d), port, (void *)&a);
	*out = (shim_port_info){
		.active = a.state == IBV_PORT_ACTIVE, .ethernet = a.link_layer == IBV_LINK_LAYER_ETHERNET,
		.needs_global = a.flags & IBV_QPF_GRH_REQUIRED, .lid = a.lid, .max_message = a.max_msg_sz,
		.mtu = 128 << a.active_mtu, .gids = a.gid_tbl_len, .pkeys = a.pkey_tbl_len,
	};
	return err;
}

int shim_query_gid(shim_device *d, int port, int index, uint8_t *out) {
	union ibv_gid gid;
	if (dl_ibv_query_gid(CONTEXT(d), port, index, &gid)) return failure();
	memcpy(out, gid.raw, sizeof gid.raw);
	return 0;
}

int shim_query_pkey(shim_device *d, int port, int index, uint16_t *out) {
	if (dl_ibv_query_pkey(CONTEXT(d), port, index, out)) return failure();
	*out = ntohs(*out);
	return 0;
}

int shim_register(shim_device *d, uint64_t address, uint64_t length, int access, shim_region *out) {
	struct ibv_mr *mr = dl_ibv_reg_mr((struct ibv_pd *)d->domain, (void *)(uintptr_t)address, length, access);
	if (!mr) return failure();
	*out = (shim_region){(shim_handle)mr, mr->lkey, mr->rkey};
	return 0;
}

int shim_deregister(shim_handle region) { return dl_ibv_dereg_mr((struct ibv_mr *)region); }

int shim_post_receives(shim_device *d, shim_receive *receives, int n) {
	struct ibv_recv_wr wr[n], *bad;
	for (int i = 0; i < n; i++)
		wr[i] = (struct ibv_recv_wr){
			.wr_id = receives[i].id, .next = i + 1 < n ? &wr[i + 1] : NULL,
			.sg_list = (struct ibv_sge *)&receives[i].piece, .num_sge = 1,
		};
	return ibv_post_srq_recv((struct ibv_srq *)d->receives, wr, &bad);
}

void shim_clear_notices(shim_device *d) {
	struct ibv_cq *cq;
	void *unused;
	while (!dl_ibv_get_cq_event((struct ibv_comp_channel *)d->channel, &cq, &unused)) dl_ibv_ack_cq_events(cq, 1);
}

const char *shim_next_fault(shim_device *d, uint32_t *queue_pair) {
	for (struct ibv_async_event e; !dl_ibv_get_async_event(CONTEXT(d), &e);) {
		enum ibv_event_type t = e.event_type;
		bool of_pair = t == IBV_EVENT_QP_FATAL || t == IBV_EVENT_QP_REQ_ERR || t == IBV_EVENT_QP_ACCESS_ERR;
		*queue_pair = of_pair ? e.element.qp->qp_num : 0;
		dl_ibv_ack_async_event(&e);
		if (of_pair || t == IBV_EVENT_CQ_ERR || t == IBV_EVENT_SRQ_ERR || t == IBV_EVENT_DEVICE_FATAL)
			return dl_ibv_event_type_str(t);
	}
	return NULL;
}

int shim_create_cq(shim_device *d, int entries, shim_handle *out) {
	*out = (shim_handle)dl_ibv_create_cq(CONTEXT(d), entries, NULL, (struct ibv_comp_channel *)d->channel, 0);
	return *out ? 0 : failure();
}

int shim_destroy_cq(shim_handle cq) { return dl_ibv_destroy_cq((struct ibv_cq *)cq); }

int shim_arm(shim_handle cq) { return ibv_req_notify_cq((struct ibv_cq *)cq, 0); }

int shim_poll(shim_handle cq, shim_completion *out, int n) {
	struct ibv_wc wc[n];
	n = ibv_poll_cq((struct ibv_cq *)cq, n, wc);
	for (int i = 0; i < n; i++)
		out[i] = (shim_completion){
			.id = wc[i].wr_id, .queue_pair = wc[i].qp_num, .length = wc[i].byte_len,
			.immediate = ntohl(wc[i].imm_data), .status = wc[i].status,
			.is_signal = wc[i].opcode == IBV_WC_RECV_RDMA_WITH_IMM,
		};
	return n;
}

int shim_create_pair(shim_device *d, shim_pair_config *c, shim_handle *out, uint32_t *number) {
	struct ibv_qp_init_attr init = {
		.send_cq = (struct ibv_cq *)c->sends, .recv_cq = (struct ibv_cq *)c->receives,
		.srq = (struct ibv_srq *)d->receives, .qp_type = IBV_QPT_RC,
		.cap = {.max_send_wr = c->depth, .max_send_sge = c->pieces, .max_inline_data = c->inline_bytes},
	};
	struct ibv_qp *qp = dl_ibv_create_qp((struct ibv_pd *)d->domain, &init);
	if (!qp) return failure();
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .pkey_index = c->pkey_index, .port_num = c->port,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | (c->atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
	};
	int err = (int)init.cap.max_inline_data < c->inline_bytes
		? EINVAL
		: dl_ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (err) {
		dl_ibv_destroy_qp(qp);
		return err;
	}
	*out = (shim_handle)qp;
	*number = qp->qp_num;
	return 0;
}

int shim_connect(shim_handle pair, int port, shim_path *p) {
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = __builtin_ctz(p->mtu) - 7, .dest_qp_num = p->queue_pair,
		.rq_psn = p->receive_psn, .max_dest_rd_atomic = p->reads_in, .min_rnr_timer = p->not_ready_timer,
		.ah_attr = {.dlid = p->lid, .port_num = port, .is_global = p->global,
		            .grh = {.sgid_index = p->gid_index, .hop_limit = 255}},
	};
	memcpy(attr.ah_attr.grh.dgid.raw, p->gid, sizeof p->gid);
	int err = dl_ibv_modify_qp((struct ibv_qp *)pair, &attr,
		IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	if (err) return err;
	attr = (struct ibv_qp_attr){
		.qp_state = IBV_QPS_RTS, .sq_psn = p->send_psn, .max_rd_atomic = p->reads_out,
		.timeout = p->timeout, .retry_cnt = p->retries, .rnr_retry = p->not_readies,
	};
	return dl_ibv_modify_qp((struct ibv_qp *)pair, &attr,
		IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

int shim_post(shim_handle pair, shim_request *chain, int n, shim_piece *pieces) {
	struct ibv_send_wr wr[n], *bad;
	for (int i = 0; i < n; i++) {
		const shim_request *r = &chain[i];
		struct ibv_send_wr *w = &wr[i];
		*w = (struct ibv_send_wr){
			.wr_id = r->id, .next = i + 1 < n ? w + 1 : NULL,
			.sg_list = (struct ibv_sge *)pieces, .num_sge = r->pieces,
			.opcode = r->op, .send_flags = r->flags, .imm_data = htonl(r->immediate),
		};
		pieces += r->pieces;
		if (r->op == IBV_WR_ATOMIC_CMP_AND_SWP || r->op == IBV_WR_ATOMIC_FETCH_AND_ADD) {
			w->wr.atomic.remote_addr = r->remote;
			w->wr.atomic.rkey = r->key;
			w->wr.atomic.compare_add = r->operand;
			w->wr.atomic.swap = r->swap;
		} else {
			w->wr.rdma.remote_addr = r->remote;
			w->wr.rdma.rkey = r->key;
		}
	}
	return ibv_post_send((struct ibv_qp *)pair, wr, &bad);
}

int shim_halt(shim_handle pair) {
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
	return dl_ibv_modify_qp((struct ibv_qp *)pair, &attr, IBV_QP_STATE);
}

int shim_destroy_pair(shim_handle pair) { return dl_ibv_destroy_qp((struct ibv_qp *)pair); }

#else

const char *shim_load(void) {
	return "this program was built without <infiniband/verbs.h> (install libibverbs-dev and build with -tags verbs)";
}

// Nothing below is called once shim_load has failed.
int shim_list(shim_name *names, int *count) { return ENOSYS; }
int shim_open(const char *name, shim_device *d) { return ENOSYS; }
int shim_prepare(shim_device *d, int receives) { return ENOSYS; }
int shim_close(shim_device *d) { return ENOSYS; }
int shim_query_device(shim_device *d, shim_device_info *out) { return ENOSYS; }
int shim_query_port(shim_device *d, int port, shim_port_info *out) { return ENOSYS; }
int shim_query_gid(shim_device *d, int port, int index, uint8_t *out) { return ENOSYS; }
int shim_query_pkey(shim_device *d, int port, int index, uint16_t *out) { return ENOSYS; }
int shim_register(shim_device *d, uint64_t address, uint64_t length, int access, shim_region *out) { return ENOSYS; }
int shim_deregister(shim_handle region) { return ENOSYS; }
int shim_post_receives(shim_device *d, shim_receive *receives, int n) { return ENOSYS; }
void shim_clear_notices(shim_device *d) {}
const char *shim_next_fault(shim_device *d, uint32_t *queue_pair) { return NULL; }
int shim_create_cq(shim_device *d, int entries, shim_handle *out) { return ENOSYS; }
int shim_destroy_cq(shim_handle cq) { return ENOSYS; }
int shim_arm(shim_handle cq) { return ENOSYS; }
int shim_poll(shim_handle cq, shim_completion *out, int n) { return -1; }
int shim_create_pair(shim_device *d, shim_pair_config *c, shim_handle *out, uint32_t *number) { return ENOSYS; }
int shim_connect(shim_handle pair, int port, shim_path *p) { return ENOSYS; }
int shim_post(shim_handle pair, shim_request *chain, int n, shim_piece *pieces) { return ENOSYS; }
int shim_halt(shim_handle pair) { return ENOSYS; }
int shim_destroy_pair(shim_handle pair) { return ENOSYS; }

#endif
