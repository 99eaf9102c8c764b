// What one process keeps to itself.
#pragma once
#include "abi.h"
#include "fabric.h"

typedef struct { struct ibv_device base; int nic; } Device;

// The sender's own half of a Write.
typedef struct { uint64_t id, address; uint32_t key; bool is_signalled; } Send;
typedef struct { uint64_t id; uint32_t immediate, length; } Receive;

typedef struct QueuePair {
  struct ibv_qp base;
  struct QueuePair *next, *next_of_its_cq;
  Connection *connection;
  // One for posting and polling and one for copying, so that a long copy delays no completion.
  pthread_mutex_t queue_lock, copy_lock;
  // How many sends are in the connection's buffer and have completed.
  _Atomic uint64_t staged, completed;
  _Atomic uint64_t receives_posted, receives_filled, receives_completed;
  // How much has been copied of the send that is being staged, and of the peer's write that is landing.
  uint32_t staging_offset, landing_offset;
  Send sends[QUEUE_DEPTH];
  Receive receives[QUEUE_DEPTH];
} QueuePair;

typedef struct { struct ibv_cq base; QueuePair *queue_pairs; } CompletionQueue;

typedef struct {
  Fabric *fabric;
  int index;
  // Read-locked to use a queue pair or a region, and write-locked to add or remove one.
  pthread_rwlock_t objects_lock;
  QueuePair *queue_pairs;
} ThisProcess;

extern ThisProcess self;

static inline int nic_of(const struct ibv_context *context) { return ((Device *)context->device)->nic; }

// devices.c. NCCL logs only an errno, so this says what was wrong, and sets and returns that errno.
int refuse(int error, const char *why);

// regions.c. An empty range needs no key.
bool region_covers(uint32_t key, const Connection *owner, uint64_t address, uint32_t length, bool is_remote);
bool region_was_removed(uint32_t key);

// copy.c
void copy_start_thread(void);
// Copies a little each way, and says when it could do more.
Nanos copy_some(QueuePair *, Nanos now);
void copy_wake(Process *);

// requests.c
int post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **refused);
int post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **refused);
int poll_cq(struct ibv_cq *, int most, struct ibv_wc *);
