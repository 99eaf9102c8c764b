// A stand-in for libibverbs, on which NCCL's own InfiniBand code runs between the processes of one machine.
//
// They all map one file, the fabric. When a write arrives is computed there (wire.c), and its bytes are copied apart
// from that (copy.c). So a rate holds however late a thread wakes, as long as the copies keep up.
//
// It has what NCCL needs without GPUDirect: RDMA writes, with or without an immediate, over reliable connections.
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// Nanoseconds of CLOCK_MONOTONIC.
typedef int64_t Nanos;
#define NEVER INT64_MAX

// No entry is used twice, so a stale queue-pair number or key can never reach another's memory.
enum { MAX_NICS = 64, MAX_PROCESSES = 256, MAX_CONNECTIONS = 4096, MAX_REGIONS = 65536 };
enum { QUEUE_DEPTH = 1024 };
// More than NCCL keeps in flight on a connection, so that sends to a stopped process complete, as they do with a NIC.
enum { BUFFER_BYTES = 8 << 20 };

// Something that connections share. Rates are in bytes a nanosecond.
typedef struct {
  double rate, bytes_carried;
  // Only while shares are being worked out.
  double spare_rate;
  int claims;
} Capacity;

typedef struct {
  char name[16];
  int node;
  Capacity out, in;
} Nic;

typedef struct {
  // Its copying thread holds this until it dies.
  pthread_mutex_t alive;
  // A futex that wakes that thread.
  _Atomic uint32_t doorbell;
} Process;

typedef struct {
  _Atomic bool is_valid;
  bool is_remotely_writable;
  int process, nic;
  uint64_t address, length;
} Region;

typedef struct {
  uint64_t address;
  uint32_t key, length, immediate;
  bool has_immediate;
  Nanos arrives_at;
} Write;

typedef enum { UNCONNECTED, CONNECTED, TIMED_OUT, CLOSED } ConnectionState;

// What a queue pair sends. Its index is the queue pair's number, and 0 is none.
typedef struct {
  int process, nic;
  _Atomic int peer;
  _Atomic ConnectionState state;
  // How long a write may make no progress.
  Nanos timeout;
  // How many writes have been posted, have left the wire, and are in the peer's memory.
  _Atomic uint64_t posted, sent, landed;
  // How much has entered and left its buffer.
  _Atomic uint64_t bytes_staged, bytes_landed;
  // Of the write that is on the wire. At `due_at` it is sent or, if it has no rate, times out.
  double bytes_left, rate;
  Nanos stalled_since;
  _Atomic Nanos due_at;
  Write writes[QUEUE_DEPTH];
} Connection;

typedef struct {
  pthread_mutex_t lock;
  // One way.
  Nanos latency;
  // Up to when the wires have run, and the earliest `due_at`.
  Nanos clock;
  _Atomic Nanos next_event_at;
  _Atomic int nic_count, process_count, connection_count, region_count;
  // The connections that have a write to send.
  int busy_count, busy[MAX_CONNECTIONS];
  Nic nics[MAX_NICS];
  Capacity links[MAX_NICS][MAX_NICS];
  Process processes[MAX_PROCESSES];
  Region regions[MAX_REGIONS];
  Connection connections[MAX_CONNECTIONS];
  // The file is sparse, so only those in use take memory.
  _Alignas(4096) char buffers[MAX_CONNECTIONS][BUFFER_BYTES];
} Fabric;

// fabric.c: the file, and its lock.
Nanos fabric_now(void);
Fabric *fabric_open(const char *path);
void fabric_close(Fabric *);
// Runs the wires up to the present.
void fabric_lock(Fabric *);
// Shares the wires out anew, since the caller may have changed something.
void fabric_unlock(Fabric *);
// Cheap unless an event is due.
void fabric_catch_up(Fabric *, Nanos now);
// Closes the connections of processes that have died.
void fabric_reap(Fabric *);

// fabric.c: for whoever builds the fabric and breaks it. Rates are in bits a second.
Fabric *fabric_create(const char *path, Nanos latency);
// Returns its index, or -1 if there are too many.
int fabric_add_nic(Fabric *, int node, const char *name, double rate);
void fabric_set_nic(Fabric *, int nic, double rate);
// A link is as fast as its NICs until this is called, and again after a rate of INFINITY. A rate of 0 cuts it.
void fabric_set_link(Fabric *, int from, int to, double rate);
uint64_t fabric_bytes_carried(Fabric *, int nic, bool is_sent);

// wire.c: has no clock and takes no lock.
void wire_run_until(Fabric *, Nanos);
void wire_post(Fabric *, int connection, Write);
void wire_share(Fabric *);
