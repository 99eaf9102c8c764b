// The file that all processes share: making it, locking it, and setting its rates.
#include "fabric.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

Nanos fabric_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

static Fabric *map(const char *path, int flags) {
  int file = open(path, O_RDWR | O_CLOEXEC | flags, 0600);
  if (file < 0) return NULL;
  bool is_whole = flags & O_CREAT ? ftruncate(file, sizeof(Fabric)) == 0 : lseek(file, 0, SEEK_END) == sizeof(Fabric);
  Fabric *fabric = is_whole ? mmap(NULL, sizeof(Fabric), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  if (fabric == MAP_FAILED) return NULL;
  // A core dump would fill the file's holes.
  madvise(fabric, sizeof(Fabric), MADV_DONTDUMP);
  return fabric;
}

Fabric *fabric_open(const char *path) { return map(path, 0); }
void fabric_close(Fabric *fabric) { munmap(fabric, sizeof(Fabric)); }

Fabric *fabric_create(const char *path, Nanos latency) {
  Fabric *fabric = map(path, O_CREAT | O_EXCL);
  if (!fabric) return NULL;
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&fabric->lock, &robust);
  for (int process = 0; process < MAX_PROCESSES; process++)
    pthread_mutex_init(&fabric->processes[process].alive, &robust);
  for (int from = 0; from < MAX_NICS; from++)
    for (int to = 0; to < MAX_NICS; to++) fabric->links[from][to].rate = INFINITY;
  fabric->latency = latency, fabric->next_event_at = NEVER;
  fabric->connection_count = fabric->region_count = 1;
  return fabric;
}

static void enter(Fabric *fabric, int lock_result) {
  if (lock_result == EOWNERDEAD) {
    pthread_mutex_consistent(&fabric->lock);
    wire_share(fabric);
  }
  wire_run_until(fabric, fabric_now());
}

void fabric_lock(Fabric *fabric) { enter(fabric, pthread_mutex_lock(&fabric->lock)); }

void fabric_unlock(Fabric *fabric) {
  wire_share(fabric);
  pthread_mutex_unlock(&fabric->lock);
}

void fabric_catch_up(Fabric *fabric, Nanos now) {
  if (now < fabric->next_event_at) return;
  int result = pthread_mutex_trylock(&fabric->lock);
  if (result == EBUSY) return;
  enter(fabric, result);
  pthread_mutex_unlock(&fabric->lock);
}

void fabric_reap(Fabric *fabric) {
  for (int process = 0; process < fabric->process_count; process++) {
    // The lock is then kept, so that the others pass over it.
    if (pthread_mutex_trylock(&fabric->processes[process].alive) != EOWNERDEAD) continue;
    fabric_lock(fabric);
    for (int number = 1; number < fabric->connection_count; number++)
      if (fabric->connections[number].process == process) fabric->connections[number].state = CLOSED;
    fabric_unlock(fabric);
  }
}

static double bytes_a_nanosecond(double bits_a_second) { return bits_a_second / 8e9; }

int fabric_add_nic(Fabric *fabric, int node, const char *name, double rate) {
  if (fabric->nic_count == MAX_NICS) return -1;
  Nic *nic = &fabric->nics[fabric->nic_count];
  snprintf(nic->name, sizeof nic->name, "%s", name);
  nic->node = node, nic->out.rate = nic->in.rate = bytes_a_nanosecond(rate);
  return fabric->nic_count++;
}

void fabric_set_nic(Fabric *fabric, int nic, double rate) {
  fabric_lock(fabric);
  fabric->nics[nic].out.rate = fabric->nics[nic].in.rate = bytes_a_nanosecond(rate);
  fabric_unlock(fabric);
}

void fabric_set_link(Fabric *fabric, int from, int to, double rate) {
  fabric_lock(fabric);
  fabric->links[from][to].rate = bytes_a_nanosecond(rate);
  fabric_unlock(fabric);
}

uint64_t fabric_bytes_carried(Fabric *fabric, int nic, bool is_sent) {
  fabric_lock(fabric);
  double bytes = (is_sent ? fabric->nics[nic].out : fabric->nics[nic].in).bytes_carried;
  fabric_unlock(fabric);
  return llround(bytes);
}
