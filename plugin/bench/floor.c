// The least that timing every step can cost: a plugin that reads the clock at a step's two ends, and keeps nothing.
#include "../tests/c/nccl.h"
#include "ticks.h"

enum { ANYTHING = 1, SENDING, SEND_STEP };
static _Thread_local volatile uint64_t latest __attribute__((tls_model("initial-exec")));

static int init(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, Logger *log) {
  *context = (void *)ANYTHING;
  return 0;
}

static int start(void *context, void **handle, Descriptor *d) {
  if (d->type == PROXY_STEP) *handle = (void *)(d->parentObj == (void *)SENDING ? SEND_STEP : ANYTHING + 0L);
  else *handle = (void *)(d->type == PROXY_OP && d->proxyOp.isSend ? SENDING : ANYTHING + 0L);
  return 0;
}

static int stop(void *handle) {
  if (handle == (void *)SEND_STEP) latest = ticks();
  return 0;
}

static int state(void *handle, int state, uint64_t *argument) {
  if (state >= SEND_WAIT && state <= RECV_FLUSH_WAIT) latest = ticks();
  return 0;
}

static int finalize(void *context) { return 0; }

Profiler ncclProfiler_v6 = {"floor", {.init = init}, start, stop, state, finalize};
