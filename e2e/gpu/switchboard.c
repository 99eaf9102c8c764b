// Stands between NCCL and the plugin, so that one pair of processes can take turns with and without profiling:
// same threads, same sockets, same memory.
#include "../../plugin/tests/c/nccl.h"

static volatile int *nccls_mask;
static int plugins_mask;

// Call it between operations. With a mask of 0, NCCL makes no callback.
void use(int is_plugin) { *nccls_mask = is_plugin ? plugins_mask : 0; }

// The callbacks are the plugin's own. Only its mask is kept from NCCL.
#define EXPORT(version) \
  Profiler ncclProfiler_v##version; \
  static int init##version(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, \
                           Logger *log) { \
    nccls_mask = mask; \
    return find_profiler(library, version)->init(context, id, &plugins_mask, name, nodes, ranks, rank, log); \
  }
#define FILL(version) \
  ncclProfiler_v##version = *find_profiler(library, version), ncclProfiler_v##version.init = init##version

static void *library;
EXPORT(5) EXPORT(6) EXPORT(7) EXPORT(8)

__attribute__((constructor)) static void load(void) {
  library = open_library(getenv("SWITCHBOARD_PLUGIN"));
  FILL(5), FILL(6), FILL(7), FILL(8);
}
