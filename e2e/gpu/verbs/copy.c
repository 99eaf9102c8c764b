// Moving the bytes. The sender stages them in the connection's buffer, and the receiver lands them from there, since
// one process cannot reach into pages that CUDA has mapped for another.
//
// Whoever polls does the copying. A write needs nothing of its receiver, though, and NCCL's sender waits for its
// clear-to-send by watching memory alone. So each process has a thread too.
#include <errno.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "process.h"

// Small enough that a poll stays short.
enum { SLICE_BYTES = 128 << 10 };
// A write lands ahead of its time, so that copying adds nothing to it, apart from its last page. A clear-to-send is
// smaller than that, and the GPU cannot finish a chunk of the LL protocol without it.
enum { PAGE_BYTES = 4096 };
static const Nanos MIN_SLEEP = 10000, MAX_SLEEP = 2000000;

// In order and in whole words, since NCCL reads flags as they land and then trusts what lies before them.
static void store_in_order(char *to, const char *from, size_t length) {
  size_t done = 0;
  for (uint64_t word; (uintptr_t)to % sizeof word == 0 && done + sizeof word <= length; done += sizeof word) {
    memcpy(&word, from + done, sizeof word);
    __atomic_store_n((uint64_t *)(to + done), word, __ATOMIC_RELEASE);
  }
  for (; done < length; done++) __atomic_store_n(to + done, from[done], __ATOMIC_RELEASE);
}

// Each write begins on a word of the buffer, so no slice ends within one.
static uint64_t padded(uint64_t bytes) { return roundup(bytes, sizeof(uint64_t)); }

static uint64_t slice_at(uint64_t position, uint64_t wanted, uint64_t available) {
  return MIN(MIN(wanted, available), MIN(SLICE_BYTES, BUFFER_BYTES - position % BUFFER_BYTES));
}

// Says whether it could go on at once.
static bool stage(QueuePair *queue_pair) {
  Connection *out = queue_pair->connection;
  while (queue_pair->staged < out->posted && out->state == CONNECTED) {
    const Send *send = &queue_pair->sends[queue_pair->staged % QUEUE_DEPTH];
    uint32_t length = out->writes[queue_pair->staged % QUEUE_DEPTH].length;
    uint64_t position = out->bytes_staged, room = BUFFER_BYTES - (position - out->bytes_landed);
    uint64_t bytes = slice_at(position, length - queue_pair->staging_offset, room);
    if (!region_covers(send->key, out, send->address, length, false)) return false;
    if (bytes > 0) {
      char *buffer = self.fabric->buffers[queue_pair->base.qp_num];
      memcpy(buffer + position % BUFFER_BYTES, (char *)send->address + queue_pair->staging_offset, bytes);
    }
    out->bytes_staged += padded(bytes);
    queue_pair->staging_offset += bytes;
    if (queue_pair->staging_offset < length) return bytes > 0;
    queue_pair->staging_offset = 0, queue_pair->staged++;
  }
  return false;
}

// Says whether a receive was there to take it.
static bool fill_receive(QueuePair *queue_pair, const Write *write) {
  if (queue_pair->receives_filled == queue_pair->receives_posted) return false;
  Receive *receive = &queue_pair->receives[queue_pair->receives_filled % QUEUE_DEPTH];
  receive->immediate = write->immediate, receive->length = write->length;
  queue_pair->receives_filled++;
  return true;
}

// Says when it could go on.
static Nanos land(QueuePair *queue_pair, Nanos now) {
  const Connection *own = queue_pair->connection;
  Connection *in = &self.fabric->connections[own->peer];
  while (own->state == CONNECTED && in->landed < in->posted) {
    const Write *write = &in->writes[in->landed % QUEUE_DEPTH];
    bool is_sent = in->landed < in->sent, has_arrived = is_sent && write->arrives_at <= now;
    uint32_t due = has_arrived || write->length == 0 ? write->length : (write->length - 1) / PAGE_BYTES * PAGE_BYTES;
    uint64_t position = in->bytes_landed, wanted = due - MIN(due, queue_pair->landing_offset);
    uint64_t bytes = slice_at(position, wanted, in->bytes_staged - position);
    if (bytes > 0 && region_covers(write->key, own, write->address, write->length, true)) {
      const char *buffer = self.fabric->buffers[own->peer];
      store_in_order((char *)write->address + queue_pair->landing_offset, buffer + position % BUFFER_BYTES, bytes);
    }
    in->bytes_landed += padded(bytes);
    queue_pair->landing_offset += bytes;
    if (bytes < wanted) return bytes > 0 ? now : NEVER;
    if (!has_arrived) return is_sent ? write->arrives_at : in->state == CONNECTED ? MAX(in->due_at, now + 1) : NEVER;
    if (write->has_immediate && !fill_receive(queue_pair, write)) return NEVER;
    queue_pair->landing_offset = 0, in->landed++;
  }
  return NEVER;
}

Nanos copy_some(QueuePair *queue_pair, Nanos now) {
  if (pthread_mutex_trylock(&queue_pair->copy_lock) != 0) return now + MIN_SLEEP;
  bool has_more = stage(queue_pair);
  Nanos next = land(queue_pair, now);
  pthread_mutex_unlock(&queue_pair->copy_lock);
  return has_more ? now : next;
}

void copy_wake(Process *process) {
  process->doorbell++;
  syscall(SYS_futex, &process->doorbell, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static Nanos copy_for_all(Nanos now) {
  Nanos next = now + MAX_SLEEP;
  pthread_rwlock_rdlock(&self.objects_lock);
  for (QueuePair *queue_pair = self.queue_pairs; queue_pair; queue_pair = queue_pair->next) {
    Nanos its = copy_some(queue_pair, now);
    next = MIN(next, its);
  }
  pthread_rwlock_unlock(&self.objects_lock);
  return next;
}

static Process *enrol(void) {
  fabric_lock(self.fabric);
  if ((self.index = self.fabric->process_count) == MAX_PROCESSES) {
    refuse(ENOMEM, "the fabric has had MAX_PROCESSES processes");
    abort();
  }
  Process *process = &self.fabric->processes[self.index];
  pthread_mutex_lock(&process->alive);
  self.fabric->process_count++;
  fabric_unlock(self.fabric);
  return process;
}

static void *copy_forever(void *enrolled) {
  prctl(PR_SET_NAME, "verbs copy");
  prctl(PR_SET_TIMERSLACK, 1);
  Process *process = enrol();
  sem_post(enrolled);
  for (;;) {
    uint32_t doorbell = process->doorbell;
    Nanos now = fabric_now();
    fabric_reap(self.fabric);
    fabric_catch_up(self.fabric, now);
    Nanos wait = copy_for_all(now) - now;
    struct timespec timeout = {.tv_nsec = MAX(wait, MIN_SLEEP)};
    if (wait > 0) syscall(SYS_futex, &process->doorbell, FUTEX_WAIT, doorbell, &timeout, NULL, 0);
  }
  return NULL;
}

// It takes none of the job's signals.
void copy_start_thread(void) {
  static sem_t enrolled;
  sem_init(&enrolled, 0, 0);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  if (pthread_create(&thread, NULL, copy_forever, &enrolled) != 0) abort();
  while (sem_wait(&enrolled) != 0) continue;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}
