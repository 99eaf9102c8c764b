// Stands in for libcuda.so.1 and libnccl.so.2: one file under both names, with two GPUs whose memory is the host's,
// and sends that go over TCP. Like the real ones it only queues transfers, and refuses calls that are out of order.
//
// STAND_IN_ADDRESS is this end's address. STAND_IN_MBIT limits what it sends. STAND_IN_FAULT is one of:
// join-hangs, or, from the first message of 4096 bytes on: send-hangs, send-fails, send-corrupts, send-crashes.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { INVALID = 1, SYSTEM_ERROR = 2, REMOTE_ERROR = 6, NO_CONTEXT = 201, NOT_READY = 600, MAX_QUEUED = 1 << 16 };

// Set in a GPU's addresses, so that the host crashes if it follows one.
static const uint64_t ON_GPU = 1ull << 62;

typedef struct { char internal[128]; } UniqueId;
typedef struct { char *bytes; size_t count; int is_send; } Transfer;

static int started, context, stream, meeting, peer, own_rank, async_error;
static __thread void *current;
static Transfer queue[MAX_QUEUED];
static size_t queued, done;

static char *on_host(uint64_t address) { return (char *)(address ^ ON_GPU); }

static int has_fault(const char *name) {
  const char *fault = getenv("STAND_IN_FAULT");
  return fault && !strcmp(fault, name);
}

static void hang(void) {
  fprintf(stderr, "hanging in process %d\n", getpid());
  for (;;) pause();
}

int cuInit(unsigned flags) { return started = 1, flags ? INVALID : 0; }
int cuGetErrorString(int code, const char **text) { return *text = "stand-in's error", 0; }
int cuDeviceGetCount(int *count) { return *count = 2, started ? 0 : INVALID; }
int cuDeviceGet(int *device, int index) { return *device = index, index < 2 ? 0 : INVALID; }
int cuDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "Stand-in"), 0; }
int cuDeviceGetPCIBusId(char *id, int room, int device) { return snprintf(id, room, "0000:9%X:00.0", 12 + device), 0; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, 0xa0 + device, 16), 0; }
int cuDevicePrimaryCtxRetain(void **handle, int device) { return *handle = &context, 0; }
int cuCtxSetCurrent(void *handle) { return current = handle, 0; }
int cuCtxSynchronize(void) { return current ? 0 : NO_CONTEXT; }
int cuStreamCreate(void **handle, unsigned flags) { return *handle = &stream, current ? 0 : NO_CONTEXT; }
int cuMemAlloc_v2(uint64_t *address, size_t count) { return *address = (uint64_t)malloc(count) | ON_GPU, 0; }
int cuMemsetD8_v2(uint64_t to, unsigned char byte, size_t count) { return memset(on_host(to), byte, count), 0; }
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t count) { return memcpy(on_host(to), from, count), 0; }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t count) { return memcpy(to, on_host(from), count), 0; }

static void send_all(char *bytes, size_t count) {
  if (count >= 4096) {
    if (has_fault("send-hangs")) hang();
    if (has_fault("send-crashes")) raise(SIGKILL);
    if (has_fault("send-corrupts")) bytes[4000] = 0;
    if (has_fault("send-fails")) async_error = REMOTE_ERROR;
    const char *mbit = getenv("STAND_IN_MBIT");
    if (mbit) usleep(count * 8 / atoi(mbit));
  }
  if (!async_error && send(peer, bytes, count, MSG_NOSIGNAL) != (ssize_t)count) async_error = REMOTE_ERROR;
}

// Each call moves one message. As with NCCL's kernel, an error leaves the stream unfinished for ever.
int cuStreamQuery(void *handle) {
  if (handle != &stream) return INVALID;
  if (async_error) return NOT_READY;
  if (done == queued) return done = queued = 0;
  Transfer next = queue[done++];
  if (next.is_send) send_all(next.bytes, next.count);
  // A peer that has gone is not always noticed.
  else if (recv(peer, next.bytes, next.count, MSG_WAITALL) != (ssize_t)next.count) hang();
  return NOT_READY;
}

const char *ncclGetErrorString(int code) { return code == REMOTE_ERROR ? "a network error" : "invalid usage"; }
int ncclCommGetAsyncError(void *communicator, int *code) { return *code = async_error, 0; }
int ncclCommDestroy(void *communicator) { return close(peer); }

int ncclGetUniqueId(UniqueId *id) {
  const char *own = getenv("STAND_IN_ADDRESS");
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(own ? own : "127.0.0.1")};
  socklen_t size = sizeof address;
  meeting = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(meeting, (void *)&address, size) || listen(meeting, 1)) return SYSTEM_ERROR;
  // At the very end, so that all of the id has to arrive.
  return getsockname(meeting, (void *)(id->internal + sizeof *id - size), &size);
}

int ncclCommInitRank(void **communicator, int ranks, UniqueId id, int rank) {
  puts("NCCL INFO goes to standard output");
  fflush(stdout);
  if (!current || ranks != 2) return INVALID;
  if (has_fault("join-hangs")) hang();
  socklen_t size = sizeof(struct sockaddr_in);
  peer = rank == 0 ? accept(meeting, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
  if (rank == 1 && connect(peer, (void *)(id.internal + sizeof id - size), size)) return SYSTEM_ERROR;
  setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  return own_rank = rank, *communicator = &peer, 0;
}

static int enqueue(uint64_t at, size_t count, int type, int other, void *communicator, void *handle, int is_send) {
  if (type != 1 || other != 1 - own_rank || communicator != &peer || handle != &stream) return INVALID;
  if (queued == MAX_QUEUED) return INVALID;
  return queue[queued++] = (Transfer){on_host(at), count, is_send}, 0;
}

int ncclSend(uint64_t at, size_t count, int type, int other, void *communicator, void *handle) {
  return enqueue(at, count, type, other, communicator, handle, 1);
}

int ncclRecv(uint64_t at, size_t count, int type, int other, void *communicator, void *handle) {
  return enqueue(at, count, type, other, communicator, handle, 0);
}
