// As much of libibverbs' binary interface as NCCL uses, so that no RDMA package is needed to build. The fields that
// nothing here touches are padding or, at a structure's end, left out. The others have rdma-core's offsets.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { IBV_ACCESS_REMOTE_WRITE = 2 };
enum { IBV_QPT_RC = 2 };
enum { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR = 6 };
enum { IBV_QP_STATE = 1 };
enum { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM };
enum { IBV_SEND_SIGNALED = 2 };
enum { IBV_WC_RDMA_WRITE = 1, IBV_WC_RECV_RDMA_WITH_IMM = 129 };
enum { IBV_WC_WITH_IMM = 2 };
enum { IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR = 5, IBV_WC_RETRY_EXC_ERR = 12 };

struct ibv_device {
  void *unused[2];
  int node_type, transport_type;
  char name[64], dev_name[64], dev_path[256], ibdev_path[256];
};

struct ibv_device_attr {
  char fw_ver[64];
  uint64_t node_guid, sys_image_guid, max_mr_size, page_size_cap;
  uint32_t vendor_id, vendor_part_id, hw_ver;
  int max_qp, max_qp_wr;
  char unused[108];
  uint16_t max_pkeys;
  uint8_t local_ca_ack_delay, phys_port_cnt;
};

// The short form, which the exported ibv_query_port fills.
struct ibv_port_attr {
  int state, max_mtu, active_mtu, gid_tbl_len;
  uint32_t port_cap_flags, max_msg_sz, unused[2];
  uint16_t pkey_tbl_len, lid, sm_lid;
  uint8_t unused_too[5], active_width, active_speed, phys_state, link_layer, flags;
};

union ibv_gid {
  uint8_t raw[16];
  struct { uint64_t subnet_prefix, interface_id; } global;
};

struct ibv_pd { struct ibv_context *context; uint32_t handle; };

struct ibv_mr {
  struct ibv_context *context;
  struct ibv_pd *pd;
  void *addr;
  size_t length;
  uint32_t handle, lkey, rkey;
};

struct ibv_cq {
  struct ibv_context *context;
  void *channel, *cq_context;
  uint32_t handle;
  int cqe;
  char unused[96];
};

struct ibv_qp {
  struct ibv_context *context;
  void *qp_context;
  struct ibv_pd *pd;
  struct ibv_cq *send_cq, *recv_cq;
  void *srq;
  uint32_t handle, qp_num;
  int state, qp_type;
  char unused[96];
};

struct ibv_qp_cap { uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data; };

struct ibv_qp_init_attr {
  void *qp_context;
  struct ibv_cq *send_cq, *recv_cq;
  void *srq;
  struct ibv_qp_cap cap;
  int qp_type, sq_sig_all;
};

struct ibv_qp_attr {
  int qp_state, cur_qp_state, path_mtu, path_mig_state;
  uint32_t qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags;
  char unused[93];
  uint8_t port_num, timeout, retry_cnt, rnr_retry;
};

struct ibv_sge { uint64_t addr; uint32_t length, lkey; };

struct ibv_send_wr {
  uint64_t wr_id;
  struct ibv_send_wr *next;
  struct ibv_sge *sg_list;
  int num_sge, opcode;
  uint32_t send_flags, imm_data;
  struct { struct { uint64_t remote_addr; uint32_t rkey; } rdma; } wr;
};

struct ibv_recv_wr { uint64_t wr_id; struct ibv_recv_wr *next; struct ibv_sge *sg_list; int num_sge; };

struct ibv_wc {
  uint64_t wr_id;
  int status, opcode;
  uint32_t vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags;
  char unused[8];
};

struct ibv_context {
  struct ibv_device *device;
  struct {
    void *unused[11];
    int (*poll_cq)(struct ibv_cq *, int most, struct ibv_wc *);
    void *unused_too[13];
    int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **refused);
    int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **refused);
    void *unused_last[5];
  } ops;
  int cmd_fd, async_fd, num_comp_vectors;
  char unused[44];
  // Null, so that callers look for no extended context in front of this one.
  void *abi_compat;
};

struct ibv_device **ibv_get_device_list(int *count);
void ibv_free_device_list(struct ibv_device **);
struct ibv_context *ibv_open_device(struct ibv_device *);
struct ibv_pd *ibv_alloc_pd(struct ibv_context *);
struct ibv_mr *ibv_reg_mr(struct ibv_pd *, void *address, size_t length, int access);
int ibv_dereg_mr(struct ibv_mr *);
struct ibv_cq *ibv_create_cq(struct ibv_context *, int entries, void *cq_context, void *channel, int vector);
struct ibv_qp *ibv_create_qp(struct ibv_pd *, struct ibv_qp_init_attr *);
int ibv_modify_qp(struct ibv_qp *, struct ibv_qp_attr *, int mask);
int ibv_destroy_qp(struct ibv_qp *);
