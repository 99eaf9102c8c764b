// The processor's cycle counter.
#pragma once
#include <stdint.h>

#ifdef __x86_64__
static inline uint64_t ticks(void) { return __builtin_ia32_rdtsc(); }
static inline void finish_instructions(void) { __builtin_ia32_lfence(); }
#else
static inline uint64_t ticks(void) {
  uint64_t count;
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
  return count;
}
static inline void finish_instructions(void) { __asm__ volatile("isb"); }
#endif

// For timing a stretch of code, none of which may run on the other side of the reading.
static inline uint64_t fenced_ticks(void) {
  finish_instructions();
  uint64_t count = ticks();
  finish_instructions();
  return count;
}
