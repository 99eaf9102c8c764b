// A profiler plugin that prints each call, after the rank and node that its process was given. It reads the
// descriptor as a C compiler lays it out. WITNESS_MASKS lists the masks that it sets: the first at init, and the
// next after each collective. It declines proxy operations on channel 9.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef const char *Text;
typedef struct {
  uint64_t type;
  long parent;
  int rank;
  union {
    struct { bool captured; int depth; } group_api;
    struct { Text func; size_t count; Text type; int root; void *stream; bool captured; } coll_api;
    struct { Text func; size_t count; Text type; void *stream; bool captured; } p2p_api;
    struct {
      uint64_t sequence; Text func; void *send, *receive; size_t count; int root;
      Text type; uint8_t channels, warps; Text algorithm, protocol; long group;
    } coll;
    struct { Text func; void *buffer; Text type; size_t count; int peer; uint8_t channels; long group; } p2p;
    struct { pid_t pid; uint8_t channel; int peer, steps, chunk, is_send; } op;
    struct { int step; } step;
    struct { uint8_t channel; uint64_t timer; } kernel;
  };
} Descriptor;

static char *masks;
static int *mask;
static long last_handle = 100;

#define SAY(format, ...) \
  dprintf(STDOUT_FILENO, "%s/%s@%s " format "\n", getenv("RANK"), getenv("WORLD_SIZE"), getenv("NCCL_HOSTID"), __VA_ARGS__)

static void next_mask(void) {
  if (*masks) *mask = strtol(masks, &masks, 10);
}

static int init(long *context, uint64_t id, int *mask_at, Text name, int nodes, int ranks, int rank, void *log) {
  *context = 7, mask = mask_at, masks = getenv("WITNESS_MASKS");
  next_mask();
  SAY("init %lx %s nodes=%d ranks=%d rank=%d", id, name ? name : "unnamed", nodes, ranks, rank);
  return 0;
}

static int start(long context, long *handle, Descriptor *d) {
  *handle = d->type == 8 && d->op.channel == 9 ? 0 : ++last_handle;
#define STARTED(format, ...) SAY("%ld under %ld: " format, *handle, d->parent, __VA_ARGS__); break
  switch (d->type) {
  case 2:
    next_mask();
    STARTED("Coll rank=%d #%lu %s %zu %s root=%d %dx%d %s %s group=%ld", d->rank, d->coll.sequence, d->coll.func,
            d->coll.count, d->coll.type, d->coll.root, d->coll.channels, d->coll.warps, d->coll.algorithm,
            d->coll.protocol, d->coll.group);
  case 4:
    STARTED("P2p %s %zu %s peer=%d channels=%d group=%ld", d->p2p.func, d->p2p.count, d->p2p.type, d->p2p.peer,
            d->p2p.channels, d->p2p.group);
  case 8:
    STARTED("ProxyOp ours=%d channel=%d peer=%d %dx%d send=%d", d->op.pid == getpid(), d->op.channel, d->op.peer,
            d->op.steps, d->op.chunk, d->op.is_send);
  case 16: STARTED("ProxyStep %d", d->step.step);
  case 64: STARTED("KernelCh channel=%d timer=%lu", d->kernel.channel, d->kernel.timer);
  case 256: STARTED("GroupApi captured=%d depth=%d", d->group_api.captured, d->group_api.depth);
  case 512:
    STARTED("CollApi %s %zu %s root=%d captured=%d", d->coll_api.func, d->coll_api.count, d->coll_api.type,
            d->coll_api.root, d->coll_api.captured);
  case 1024:
    STARTED("P2pApi %s %zu %s captured=%d", d->p2p_api.func, d->p2p_api.count, d->p2p_api.type, d->p2p_api.captured);
  default: STARTED("type %lu in context %ld", d->type, context);
  }
  return 0;
}

static int stop(long handle) { return SAY("stop %ld", handle), 0; }
static int state(long handle, int state, long *at) { return SAY("%ld is %d (%ld)", handle, state, at ? *at : -1), 0; }
static int finalize(long context) { return SAY("finalize %ld", context), 0; }

void *ncclProfiler_v5[] = {"witness", init, start, stop, state, finalize};
