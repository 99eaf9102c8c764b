// Finding and describing this node's NICs. VERBS_FABRIC names the fabric's file, and VERBS_NODE the node's number.
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "process.h"

enum { CHANNEL_ADAPTER = 1, PORT_ACTIVE = 4, MTU_4096 = 5, LINK_UP = 5, LINK_LAYER_INFINIBAND = 1 };
// Every port claims 10 Gbit/s, for which NCCL takes two channels, as it does for a real NIC. For 5 it would take ten.
enum { WIDTH_1X = 1, SPEED_FDR10 = 8 };
enum { DEFAULT_PARTITION = 0xffff };
static const uint64_t DEFAULT_SUBNET = 0xfe80000000000000, FIRST_GUID = 0x0200000000000001;

ThisProcess self = {.objects_lock = PTHREAD_RWLOCK_INITIALIZER};
static Device devices[MAX_NICS];
static int device_count;

int refuse(int error, const char *why) {
  fprintf(stderr, "verbs stand-in: %s\n", why);
  return errno = error;
}

static void join_fabric(void) {
  const char *path = getenv("VERBS_FABRIC"), *node = getenv("VERBS_NODE");
  if (!path || !node || !(self.fabric = fabric_open(path))) {
    refuse(ENODEV, "no devices: set VERBS_FABRIC to a file that fabric_create made, and VERBS_NODE to a number");
    return;
  }
  for (int nic = 0; nic < self.fabric->nic_count; nic++) {
    if (self.fabric->nics[nic].node != atoi(node)) continue;
    Device *device = &devices[device_count];
    *device = (Device){.base.node_type = CHANNEL_ADAPTER, .nic = nic};
    snprintf(device->base.name, sizeof device->base.name, "%s", self.fabric->nics[nic].name);
    snprintf(device->base.dev_name, sizeof device->base.dev_name, "uverbs%d", device_count++);
  }
  copy_start_thread();
}

struct ibv_device **ibv_get_device_list(int *count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, join_fabric);
  struct ibv_device **list = calloc(device_count + 1, sizeof *list);
  for (int index = 0; index < device_count; index++) list[index] = &devices[index].base;
  if (count) *count = device_count;
  return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
  struct ibv_context *context = calloc(1, sizeof *context);
  context->device = device, context->async_fd = -1, context->num_comp_vectors = 1;
  context->ops.post_send = post_send, context->ops.post_recv = post_recv, context->ops.poll_cq = poll_cq;
  // Nothing here needs the file, but it is how the profiler plugin knows that a process uses RDMA.
  char path[128];
  snprintf(path, sizeof path, "/dev/infiniband/%s", device->dev_name);
  context->cmd_fd = open(path, O_PATH | O_CLOEXEC);
  return context;
}

int ibv_close_device(struct ibv_context *context) {
  close(context->cmd_fd);
  free(context);
  return 0;
}

static uint64_t guid_of(const struct ibv_context *context) { return htobe64(FIRST_GUID + nic_of(context)); }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
  *attributes = (struct ibv_device_attr){
      .node_guid = guid_of(context), .sys_image_guid = guid_of(context), .max_mr_size = UINT64_MAX,
      .max_qp = MAX_CONNECTIONS, .max_qp_wr = QUEUE_DEPTH, .max_pkeys = 1, .phys_port_cnt = 1};
  return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes) {
  if (port != 1) return refuse(EINVAL, "a device has only port 1");
  *attributes = (struct ibv_port_attr){
      .state = PORT_ACTIVE, .phys_state = LINK_UP, .link_layer = LINK_LAYER_INFINIBAND, .lid = nic_of(context) + 1,
      .max_mtu = MTU_4096, .active_mtu = MTU_4096, .max_msg_sz = 1 << 30, .gid_tbl_len = 1, .pkey_tbl_len = 1,
      .active_width = WIDTH_1X, .active_speed = SPEED_FDR10};
  return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
  gid->global.subnet_prefix = htobe64(DEFAULT_SUBNET), gid->global.interface_id = guid_of(context);
  return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *key) {
  *key = DEFAULT_PARTITION;
  return 0;
}

// No port ever changes, and a thread of NCCL's loops on this.
int ibv_get_async_event(struct ibv_context *context, void *event) {
  for (;;) pause();
}

void ibv_ack_async_event(void *event) {}
const char *ibv_event_type_str(int type) { return "unknown"; }
int ibv_fork_init(void) { return 0; }
