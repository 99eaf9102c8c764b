// Stands in for NCCL. It reads one command a line, makes the call, and answers with one number.
// Whatever NCCL would leave unset is garbage here, and a call that does not succeed ends the program.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "traffic.h"

#define GARBAGE ((void *)0xaaaaaaaaaaaaaaaa)

static void *library;
static Profiler *profiler;
static int version, mask = -1;

static const char *text(void) {
  const char *word = strtok(NULL, " \n");
  return word && strcmp(word, "null") ? word : NULL;
}

static uint64_t number(void) { return strtoull(text(), NULL, 0); }

static void logger(int level, unsigned long flags, const char *file, int line, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  REQUIRE(level == 3 && flags & 1 && file && line >= 0);
  printf("log "), vprintf(format, arguments), printf("\n");
  va_end(arguments);
}

static uint64_t init(void) {
  void *context = GARBAGE;
  uint64_t id = number();
  const char *name = text();
  int nodes = number(), ranks = number(), rank = number();
  REQUIRE(0 == (version == 1   ? profiler->init_v1(&context, &mask)
                : version == 4 ? profiler->init_v4(&context, &mask, name, id, nodes, ranks, rank, logger)
                               : profiler->init(&context, id, &mask, name, nodes, ranks, rank, logger)));
  REQUIRE(context && context != GARBAGE);
  return (uint64_t)context;
}

// Version 8 has two timestamps before the union.
static void start_event(void *context, void **handle, Descriptor *d) {
  enum { HEAD = offsetof(Descriptor, coll), TIMESTAMPS = 16 };
  uint64_t later[(sizeof *d + TIMESTAMPS) / 8];
  memset(later, 0xaa, sizeof later), memcpy(later, d, HEAD);
  memcpy((char *)later + HEAD + TIMESTAMPS, (char *)d + HEAD, sizeof *d - HEAD);
  REQUIRE(profiler->startEvent(context, handle, version >= 8 ? (Descriptor *)later : d) == 0 && *handle != GARBAGE);
}

// NCCL's ncclProfilerApiState. From 2.32 each of its three handles has room for two plugins.
static _Thread_local struct { int depth, mask, state; void *handles[6]; } api;
static void **api_handle(int which) { return &api.handles[version >= 8 ? 2 * which : which]; }

// One call, in NCCL's order, that begins a group unless one is open. Answers with the mask that its operation gets.
static uint64_t call(void) {
  void *context = (void *)number();
  Descriptor d = {.api = {text(), number(), "ncclInt8"}}, group = {GROUP_API, .groupApi = {text() != NULL}};
  int is_p2p = !strcmp(d.api.func, "Send") || !strcmp(d.api.func, "Recv");
  if (!(api.mask = mask)) return 0;
  if (!*api_handle(0)) start_event(context, api_handle(0), &group);
  d.type = is_p2p ? P2P_API : COLL_API, d.parentObj = *api_handle(0);
  start_event(context, api_handle(is_p2p ? 1 : 2), &d);
  return api.mask;
}

static void end_group(void) {
  if (*api_handle(0)) profiler->stopEvent(*api_handle(0));
  *api_handle(0) = NULL;
}

static uint64_t start(void) {
  Descriptor d;
  memset(&d, 0xaa, sizeof d);
  void *context = (void *)number(), *handle = GARBAGE;
  uint64_t type = number();
  void *parent = (void *)number();
  if (version <= 4) d.type_v4 = type; else d.type = type;
  if (version <= 4 || (type != COLL && type != P2P)) d.parentObj = parent;
  else *(type == COLL ? &d.coll.parentGroup : &d.p2p.parentGroup) = parent;
  switch (type) {
    case COLL:
      d.coll.func = text(), d.coll.seqNumber = number(), d.coll.count = number();
      d.coll.datatype = text(), d.coll.algo = text(), d.coll.proto = text();
      break;
    case P2P: d.p2p.func = text(), d.p2p.peer = number(), d.p2p.count = number(), d.p2p.datatype = text(); break;
    case PROXY_OP:
      d.proxyOp.peer = number(), d.proxyOp.channelId = number(), d.proxyOp.isSend = number();
      d.proxyOp.nSteps = 1;
      break;
    case PROXY_STEP: d.proxyStep.step = number(); break;
    case KERNEL_CH: d.kernelCh.channelId = number(), d.kernelCh.pTimer = number(); break;
    case GROUP_API: d.groupApi.graphCaptured = text() != NULL; break;
    case COLL_API:
    case P2P_API: d.api.func = text(), d.api.count = number(), d.api.datatype = text(); break;
    case CE_COLL:
      if (version >= 6) d.ceColl.func = text(), d.ceColl.count = number(), d.ceColl.datatype = text();
      break;
  }
  start_event(context, &handle, &d);
  return (uint64_t)handle;
}

static int state(void) {
  void *handle = (void *)number();
  int state = number();
  const char *given = text();
  uint64_t arguments[] = {-1, -1, given ? strtoull(given, NULL, 0) : 0};
  return profiler->recordEventState(handle, state, given ? &arguments[version >= 8 ? 0 : 2] : NULL);
}

static int null_pointers(void) {
  void *handle = GARBAGE;
  Descriptor group = {.type = GROUP};
  int failed = version == 4 ? profiler->init_v4(NULL, NULL, NULL, 1, 1, 2, 0, NULL)
                            : profiler->init(NULL, 1, NULL, NULL, 1, 2, 0, NULL);
  return failed || profiler->startEvent(NULL, NULL, &group) || profiler->startEvent(NULL, &handle, NULL) || handle;
}

static int write_number(const char *path, const char *format, int value) {
  FILE *file = fopen(path, "w");
  return file && fprintf(file, format, value) > 0 && fclose(file) == 0;
}

// A tmpfs that only this process sees. Answers 0 where the kernel does not allow one.
static uint64_t mount_privately(void) {
  const char *path = text(), *options = text();
  int user = getuid(), group = getgid();
  int is_private = unshare(CLONE_NEWNS) == 0 ||
                   (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_number("/proc/self/uid_map", "0 %d 1", user) &&
                    write_number("/proc/self/setgroups", "deny", 0) && write_number("/proc/self/gid_map", "0 %d 1", group));
  return is_private && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
         mount("tmpfs", path, "tmpfs", 0, options) == 0;
}

// The child takes the commands until it is told to exit, and then the parent answers with its status.
static uint64_t fork_and_wait(void) {
  int status = 0;
  pid_t child = fork();
  REQUIRE(child == 0 || waitpid(child, &status, 0) == child);
  return status;
}

static void traffic(void) {
  static uint64_t sequence;
  void *context = (void *)number();
  for (uint64_t left = number(); left; left--) all_reduce(profiler, context, sequence++, 1);
}

// Reads past the end of a mapped file of its own.
static uint64_t bus_fault(void) { return *(volatile char *)mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("", 0), 0); }

static uint64_t handles_bus_errors(void) {
  struct sigaction action;
  return sigaction(SIGBUS, NULL, &action) == 0 && action.sa_handler != SIG_DFL;
}

static uint64_t obey(const char *command);

static void *obey_the_rest(void *unused) { return (void *)obey(text()); }

// The rest of the line is a command for a thread, which then ends.
static uint64_t on_a_thread(void) {
  pthread_t thread;
  void *answer;
  REQUIRE(pthread_create(&thread, NULL, obey_the_rest, NULL) == 0 && pthread_join(thread, &answer) == 0);
  return (uint64_t)answer;
}

static uint64_t obey(const char *command) {
#define IS(name) (strcmp(command, name) == 0)
  if (IS("init")) return init();
  if (IS("start")) return start();
  if (IS("call")) return call();
  if (IS("mask")) return mask;
  if (IS("mount")) return mount_privately();
  if (IS("fork")) return fork_and_wait();
  if (IS("has-children")) return waitpid(-1, NULL, WNOHANG) != -1;
  if (IS("exit")) exit(0);
  if (IS("fail")) exit(3);
  if (IS("on-a-thread")) return on_a_thread();
  if (IS("bus-fault")) return bus_fault();
  if (IS("handles-bus-errors")) return handles_bus_errors();
  if (IS("load")) library = open_library(text()), version = number(), profiler = find_profiler(library, version);
  else if (IS("end-group")) end_group();
  else if (IS("override-mask")) mask = number();
  else if (IS("unload")) REQUIRE(dlclose(library) == 0);
  else if (IS("state")) REQUIRE(state() == 0);
  else if (IS("stop")) REQUIRE(profiler->stopEvent((void *)number()) == 0);
  else if (IS("finalize")) REQUIRE(profiler->finalize((void *)number()) == 0);
  else if (IS("null-pointers")) REQUIRE(null_pointers() == 0);
  else if (IS("traffic")) traffic();
  else if (IS("bus-signal")) raise(SIGBUS);
  else if (IS("exit-on-bus-error")) signal(SIGBUS, _exit);
  else if (IS("exit-on-sigchld")) signal(SIGCHLD, _exit);
  else if (IS("dlopen")) open_library(text());
  else if (IS("setenv")) { const char *name = text(); setenv(name, text(), 1); }
  else if (IS("umask")) umask(number());
  else if (IS("limit-file-size")) REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}) == 0);
  else REQUIRE(!"a known command");
  return 0;
}

int main(void) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  for (char line[8192]; fgets(line, sizeof line, stdin); fflush(stdout)) printf("%lu\n", obey(strtok(line, " \n")));
}
