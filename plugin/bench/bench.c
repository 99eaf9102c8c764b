// bench FLOOR PLUGIN THREADS OFFERS: prints one row of the table that run.sh heads.
//
// Each thread has its own communicator, and gives the two plugins bursts of all-reduces in turn. Pauses hold the
// process to about 300,000 steps a second, three times what a 400 Gbit/s rank makes, for the agent to read.
#include <pthread.h>
#include <time.h>

#include "ticks.h"

enum { FLOOR, PLUGIN, BURSTS = 1600, BURST = 16, PAUSE_NANOS = 1500000, MAX_THREADS = 64, MAX_TICKS = 1 << 17 };

// How many callbacks, or whole operations, took each number of ticks.
typedef uint32_t Histogram[MAX_TICKS];

static void count(Histogram histogram, uint64_t ticks) { histogram[ticks < MAX_TICKS ? ticks : MAX_TICKS - 1]++; }

// traffic.h twice: once as it is, and once with a stopwatch around each callback.
#include "../tests/c/traffic.h"
static _Thread_local uint32_t *each_callback;
#define all_reduce all_reduce_timing_each
#undef CALL
#define CALL(call) do { uint64_t began = fenced_ticks(); call; count(each_callback, fenced_ticks() - began); } while (0)
#include "../tests/c/traffic.h"
#undef all_reduce

typedef struct {
  pthread_t thread;
  void *contexts[2];
  Histogram operations[2], callbacks[2];
} Caller;

static Profiler *profilers[2];
static Caller callers[MAX_THREADS];
static int threads, offers;

static void *call(void *argument) {
  Caller *caller = argument;
  for (int burst = 0; burst < BURSTS / threads; burst++) {
    // Whichever goes first after a pause finds the caches colder.
    for (int turn = 0; turn < 2; turn++) {
      int which = (burst + turn) % 2, times_each = burst / 2 % 2;
      each_callback = caller->callbacks[which];
      for (uint64_t sequence = burst * BURST; sequence < (burst + 1) * BURST; sequence++) {
        uint64_t began = fenced_ticks();
        (times_each ? all_reduce_timing_each : all_reduce)(profilers[which], caller->contexts[which], sequence, offers);
        if (!times_each) count(caller->operations[which], fenced_ticks() - began);
      }
    }
    nanosleep(&(struct timespec){0, PAUSE_NANOS * threads}, NULL);
  }
  return NULL;
}

// Of all callers' histograms at that offset, in ticks.
static double quantile(size_t offset, double fraction) {
  static uint64_t at_most[MAX_TICKS];
  uint64_t total = 0;
  for (int ticks = 0; ticks < MAX_TICKS; ticks++) {
    for (int index = 0; index < threads; index++) total += ((uint32_t *)((char *)&callers[index] + offset))[ticks];
    at_most[ticks] = total;
  }
  int ticks = 0;
  while (at_most[ticks] < fraction * total) ticks++;
  return ticks;
}

static double nanos(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int given, char **arguments) {
  REQUIRE(given == 5 && (threads = atoi(arguments[3])) > 0 && threads <= MAX_THREADS && (offers = atoi(arguments[4])) > 0);
  static int mask;
  for (int which = FLOOR; which <= PLUGIN; which++) {
    profilers[which] = find_profiler(open_library(arguments[1 + which]), 6);
    for (int index = 0; index < threads; index++)
      profilers[which]->init(&callers[index].contexts[which], index, &mask, NULL, 2, 2, 0, NULL);
  }
  REQUIRE(mask & PROXY_STEP);

  double began = nanos(), began_ticks = ticks();
  for (int index = 0; index < threads; index++) REQUIRE(!pthread_create(&callers[index].thread, NULL, call, &callers[index]));
  for (int index = 0; index < threads; index++) pthread_join(callers[index].thread, NULL);
  double tick = (nanos() - began) / (ticks() - began_ticks);

#define NANOS(histogram, fraction) (quantile(offsetof(Caller, histogram), fraction) * tick)
  double floor = NANOS(operations[FLOOR], 0.5), plugin = NANOS(operations[PLUGIN], 0.5);
  printf("| %d | %d | %.0f | %.0f | %.2f | %.0f | %.0f |\n", threads, offers, floor, plugin, plugin / floor,
         NANOS(callbacks[FLOOR], 0.999), NANOS(callbacks[PLUGIN], 0.999));
}
