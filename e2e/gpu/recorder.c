// A profiler plugin that writes every callback to the file $RECORD_TO/$RANK, as the lines of a recording. The file is
// mapped, so that it outlives a process that is killed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "../../plugin/tests/c/nccl.h"

enum { KERNEL_LAUNCH = 2048, MAX_BYTES = 1 << 30 };
static char *text;
static atomic_ulong used, last_id;
static atomic_int threads;

__attribute__((format(printf, 1, 2))) static int record(const char *format, ...) {
  static __thread int thread = -1;
  if (thread < 0) thread = threads++;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  char line[1024];
  int length = sprintf(line, "{\"t\":%ld,\"thread\":%d,\"call\":", now.tv_sec * 1000000000 + now.tv_nsec, thread);
  va_list arguments;
  va_start(arguments, format);
  length += vsnprintf(line + length, sizeof line - length, format, arguments);
  va_end(arguments);
  length += sprintf(line + length, "}\n");
  unsigned long offset = atomic_fetch_add(&used, length);
  REQUIRE(offset + length <= MAX_BYTES);
  memcpy(text + offset, line, length);
  return 0;
}

__attribute__((constructor)) static void open_file(void) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("RECORD_TO"), getenv("RANK"));
  int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  REQUIRE(file >= 0 && ftruncate(file, MAX_BYTES) == 0);
  REQUIRE((text = mmap(NULL, MAX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) != MAP_FAILED);
}

// A communicator's name is the job's to choose, and is left out.
static int init(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, Logger *log) {
  *context = (void *)++last_id;
  *mask = GROUP | COLL | P2P | PROXY_OP | PROXY_STEP | KERNEL_CH | GROUP_API | COLL_API | P2P_API | KERNEL_LAUNCH;
  return record("\"init\",\"ctx\":%lu,\"commId\":\"%016lx\",\"commName\":\"\",\"nNodes\":%d,\"nRanks\":%d,\"rank\":%d,"
                "\"pid\":%d", (uintptr_t)*context, id, nodes, ranks, rank, getpid());
}

// The fields of these events that the plugin has no use for, and so nccl.h lacks.
typedef union {
  struct { _Bool graphCaptured; int groupDepth; } group;
  struct { const char *func; size_t count; const char *datatype; int root; void *stream; _Bool graphCaptured; } coll;
  struct { const char *func; size_t count; const char *datatype; void *stream; _Bool graphCaptured; } p2p;
} Api;

static int start(void *context, void **handle, Descriptor *event) {
  *handle = (void *)++last_id;
  const Api *api = (const Api *)&event->api;
#define START(type, fields, ...) \
  record("\"start\",\"ctx\":%lu,\"id\":%lu,\"parent\":%lu,\"type\":\"" type "\",\"rank\":%d" fields, \
         (uintptr_t)context, (uintptr_t)*handle, (uintptr_t)event->parentObj, event->rank, ##__VA_ARGS__)
#define INT(name) ",\"" #name "\":%d"
#define LONG(name) ",\"" #name "\":%lu"
#define TEXT(name) ",\"" #name "\":\"%s\""
  switch (event->type) {
  case GROUP: return START("Group", "");
  case KERNEL_LAUNCH: return START("KernelLaunch", "");
  case GROUP_API:
    return START("GroupApi", INT(graphCaptured) INT(groupDepth), api->group.graphCaptured, api->group.groupDepth);
  case COLL_API:
    return START("CollApi", LONG(count) INT(root) INT(graphCaptured) TEXT(func) TEXT(datatype),
                 api->coll.count, api->coll.root, api->coll.graphCaptured, api->coll.func, api->coll.datatype);
  case P2P_API:
    return START("P2pApi", LONG(count) INT(graphCaptured) TEXT(func) TEXT(datatype),
                 api->p2p.count, api->p2p.graphCaptured, api->p2p.func, api->p2p.datatype);
  case COLL:
    return START("Coll", LONG(seqNumber) LONG(count) INT(root) INT(nChannels) INT(nWarps) LONG(parentGroup)
                 TEXT(func) TEXT(datatype) TEXT(algo) TEXT(proto),
                 event->coll.seqNumber, event->coll.count, event->coll.root, event->coll.nChannels, event->coll.nWarps,
                 (uintptr_t)event->coll.parentGroup, event->coll.func, event->coll.datatype, event->coll.algo,
                 event->coll.proto);
  case P2P:
    return START("P2p", LONG(count) INT(peer) INT(nChannels) LONG(parentGroup) TEXT(func) TEXT(datatype),
                 event->p2p.count, event->p2p.peer, event->p2p.nChannels, (uintptr_t)event->p2p.parentGroup,
                 event->p2p.func, event->p2p.datatype);
  case PROXY_OP:
    return START("ProxyOp", INT(pid) INT(channelId) INT(peer) INT(nSteps) INT(chunkSize) INT(isSend),
                 event->proxyOp.pid, event->proxyOp.channelId, event->proxyOp.peer, event->proxyOp.nSteps,
                 event->proxyOp.chunkSize, event->proxyOp.isSend);
  case PROXY_STEP: return START("ProxyStep", INT(step), event->proxyStep.step);
  case KERNEL_CH:
    return START("KernelCh", INT(channelId) LONG(pTimer), event->kernelCh.channelId, event->kernelCh.pTimer);
  default: return *handle = NULL, 0;
  }
}

// A send that waits for its receiver is offered a million times a second. Twice is enough to show that it was held.
static _Bool is_offered_once_more(uintptr_t id) {
  static __thread struct { uintptr_t id; int offers; } recent[4096];
  __typeof__(*recent) *send = &recent[id % (sizeof recent / sizeof *recent)];
  if (send->id != id) send->id = id, send->offers = 0;
  return send->offers == 2 || (send->offers++, 0);
}

static int state(void *handle, int number, uint64_t *argument) {
  uintptr_t id = (uintptr_t)handle;
  if (number == SEND_PEER_WAIT && is_offered_once_more(id)) return 0;
  if (!argument) return record("\"state\",\"id\":%lu,\"state\":%d", id, number);
  return record("\"state\",\"id\":%lu,\"state\":%d,\"arg\":%lu", id, number, *argument);
}

static int stop(void *handle) { return record("\"stop\",\"id\":%lu", (uintptr_t)handle); }
static int finalize(void *context) { return record("\"finalize\",\"ctx\":%lu", (uintptr_t)context); }

Profiler ncclProfiler_v5 = {"recorder", {.init = init}, start, stop, state, finalize};
