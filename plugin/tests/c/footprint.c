// footprint PLUGIN [control]: prints what the plugin adds to a process, as `name value` lines.
// The callbacks run on a thread that has never seen the plugin, and that the kernel kills at its first system call.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "traffic.h"

// More than a lap of the ring.
enum { OPERATIONS = 4000 };

static Profiler *profiler;
static void *context;
static int is_control;
static _Thread_local long allocations;
static long allocations_in_callbacks = -1;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }
int posix_memalign(void **place, size_t align, size_t size) { return allocations++, !(*place = __libc_memalign(align, size)); }

static long status(const char *name) {
  char line[4096];
  FILE *file = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, file) && strncmp(line, name, strlen(name))) {}
  fclose(file);
  return atol(line + strlen(name));
}

static long page_faults(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

static void *confined(void *unused) {
  struct sock_filter only_exit[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  };
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, only_exit}) == 0);
  if (is_control) syscall(SYS_getppid);
  for (int sequence = 0; sequence < OPERATIONS; sequence++) {
    all_reduce(profiler, context, sequence, 3);
    void *handle;
    Descriptor d = {.type = GROUP};
    profiler->startEvent(context, &handle, &d);
    d = (Descriptor){.type = P2P, .p2p = {.func = "Send", .datatype = "ncclInt8", .parentGroup = handle}};
    profiler->startEvent(context, &handle, &d);
    // Ever new connections, until the table overflows.
    for (int channel = 0; channel < 3; channel++) {
      void *transfer;
      d = (Descriptor){.type = PROXY_OP, .parentObj = handle, .proxyOp = {.channelId = channel, .peer = sequence}};
      profiler->startEvent(context, &transfer, &d);
      profiler->stopEvent(transfer);
    }
  }
  profiler->finalize(context);
  allocations_in_callbacks = allocations;
  syscall(SYS_exit, 0);
  return unused;
}

int main(int count, char **arguments) {
  is_control = count > 2;
  REQUIRE(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  long kib = status("VmRSS:"), code_kib = status("RssFile:"), threads = status("Threads:");
  profiler = find_profiler(open_library(arguments[1]), 6);
  static int mask;
  long before = allocations;
  REQUIRE(profiler->init(&context, 7, &mask, NULL, 2, 2, 0, NULL) == 0);
  printf("allocations_in_init %ld\n", allocations - before);
  printf("threads %ld\n", status("Threads:") - threads);

  long faults = page_faults();
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, confined, NULL) == 0 && pthread_join(thread, NULL) == 0);
  printf("page_faults_in_callbacks %ld\n", page_faults() - faults);
  printf("allocations_in_callbacks %ld\n", allocations_in_callbacks);
  printf("resident_bytes %ld\n", (status("VmRSS:") - kib) * 1024);
  printf("code_bytes %ld\n", (status("RssFile:") - code_kib) * 1024);
}
