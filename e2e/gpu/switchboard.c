// Stands between NCCL and the plugin, so that one pair of processes can try several ways of profiling in turn:
// same threads, same sockets, same memory. Callbacks go to the plugin, or to one that does nothing.
#include "../../plugin/tests/c/nccl.h"

static int start_nothing(void *context, void **handle, Descriptor *d) {
  // Like the plugin, it declines the API events and takes the rest.
  *handle = (void *)(uintptr_t)(d->type < GROUP_API);
  return 0;
}
static int stop_nothing(void *handle) { return 0; }
static int state_nothing(void *handle, int state, uint64_t *argument) { return 0; }

static const Profiler nothing = {.startEvent = start_nothing, .stopEvent = stop_nothing, .recordEventState = state_nothing};
static const Profiler *plugin, *volatile current = &nothing;
static volatile int *nccls_mask;

// Call it between operations. With a mask of 0, NCCL makes no callback.
void use(int is_plugin, int mask) {
  current = is_plugin ? plugin : &nothing;
  *nccls_mask = mask;
}

static int init(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, Logger *log) {
  plugin = find_profiler(open_library(getenv("SWITCHBOARD_PLUGIN")), 5);
  nccls_mask = mask;
  return plugin->init(context, id, mask, name, nodes, ranks, rank, log);
}
static int start(void *context, void **handle, Descriptor *d) { return current->startEvent(context, handle, d); }
static int stop(void *handle) { return current->stopEvent(handle); }
static int state(void *handle, int state, uint64_t *argument) { return current->recordEventState(handle, state, argument); }
static int finalize(void *context) { return plugin->finalize(context); }

Profiler ncclProfiler_v5 = {"switchboard", {.init = init}, start, stop, state, finalize};
Profiler ncclProfiler_v6 = {"switchboard", {.init = init}, start, stop, state, finalize};
