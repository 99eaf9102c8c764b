// NCCL's side of the profiler interface, written apart from the plugin's own types so that each checks the other.
#pragma once
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { GROUP = 1, COLL = 2, P2P = 4, PROXY_OP = 8, PROXY_STEP = 16, KERNEL_CH = 64, GROUP_API = 256, COLL_API = 512 };
enum { P2P_API = 1024, CE_COLL = 4096 };
enum { SEND_GPU_WAIT = 8, SEND_WAIT, RECV_WAIT, RECV_FLUSH_WAIT, RECV_GPU_WAIT };
enum { IN_PROGRESS = 19, SEND_PEER_WAIT = 20, KERNEL_STOP = 22 };

typedef struct {
  union { uint64_t type; uint8_t type_v4; };
  void *parentObj;
  int rank;
  union {
    struct {
      uint64_t seqNumber; const char *func; const void *sendBuff; void *recvBuff; size_t count; int root;
      const char *datatype; uint8_t nChannels, nWarps; const char *algo, *proto; void *parentGroup;
    } coll;
    struct {
      const char *func; void *buff; const char *datatype; size_t count; int peer; uint8_t nChannels; void *parentGroup;
    } p2p;
    struct { int pid; uint8_t channelId; int peer, nSteps, chunkSize, isSend; } proxyOp;
    struct {
      uint64_t seqNumber; const char *func; const void *sendBuff; void *recvBuff; size_t count; int root;
      const char *datatype;
    } ceColl;
    struct { _Bool graphCaptured; } groupApi;
    struct { const char *func; size_t count; const char *datatype; } api;
    struct { int step; } proxyStep;
    struct { uint8_t channelId; uint64_t pTimer; } kernelCh;
  };
} Descriptor;

typedef void Logger(int level, unsigned long flags, const char *file, int line, const char *format, ...);

typedef struct {
  const char *name;
  union {
    int (*init_v1)(void **context, int *mask);
    int (*init_v4)(void **context, int *mask, const char *name, uint64_t id, int nodes, int ranks, int rank, Logger *);
    int (*init)(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, Logger *);
  };
  int (*startEvent)(void *context, void **handle, Descriptor *);
  int (*stopEvent)(void *handle);
  int (*recordEventState)(void *handle, int state, uint64_t *argument);
  int (*finalize)(void *context);
} Profiler;

// The numbers of NCCL's own headers. Version 4 has no parentGroup, and its descriptor ends at byte 104.
#define AT(type, field, offset) _Static_assert(offsetof(type, field) == offset, #field)
AT(Descriptor, type, 0); AT(Descriptor, parentObj, 8); AT(Descriptor, rank, 16);
AT(Descriptor, coll.seqNumber, 24); AT(Descriptor, coll.func, 32); AT(Descriptor, coll.count, 56);
AT(Descriptor, coll.datatype, 72); AT(Descriptor, coll.algo, 88); AT(Descriptor, coll.proto, 96);
AT(Descriptor, coll.parentGroup, 104); AT(Descriptor, p2p.parentGroup, 64);
AT(Descriptor, p2p.func, 24); AT(Descriptor, p2p.datatype, 40); AT(Descriptor, p2p.count, 48);
AT(Descriptor, p2p.peer, 56); AT(Descriptor, proxyOp.channelId, 28); AT(Descriptor, proxyOp.peer, 32);
AT(Descriptor, proxyOp.isSend, 44); AT(Descriptor, proxyStep.step, 24); AT(Descriptor, kernelCh.pTimer, 32);
AT(Descriptor, ceColl.func, 32); AT(Descriptor, ceColl.count, 56); AT(Descriptor, ceColl.datatype, 72);
AT(Descriptor, groupApi.graphCaptured, 24);
AT(Descriptor, api.func, 24); AT(Descriptor, api.count, 32); AT(Descriptor, api.datatype, 40);
AT(Profiler, name, 0); AT(Profiler, init, 8); AT(Profiler, startEvent, 16); AT(Profiler, stopEvent, 24);
AT(Profiler, recordEventState, 32); AT(Profiler, finalize, 40);
_Static_assert(sizeof(Descriptor) == 112 && sizeof(Profiler) == 48, "sizes");

#define REQUIRE(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), exit(1)))

static inline void *open_library(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fprintf(stderr, "%s\n", dlerror()), exit(1);
  return library;
}

static inline Profiler *find_profiler(void *library, int version) {
  char symbol[32];
  snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", version);
  Profiler *profiler = dlsym(library, symbol);
  REQUIRE(profiler);
  return profiler;
}
