// A profiler's side of NVTX. It prints each range as the host prints a line of its log.
#include <stdint.h>
#include <stdio.h>

typedef void (*Function)(void);
typedef struct { size_t size; int (*table_of)(int module, Function ***table, unsigned *size); } Callbacks;
typedef struct { size_t size; uint32_t version, reserved; void (*set_version)(uint32_t); } VersionInfo;
typedef struct {
  uint16_t version, size;
  uint32_t category;
  int32_t colour_type;
  uint32_t colour;
  int32_t payload_type, reserved;
  uint64_t payload;
  int32_t message_type;
  const char *message;
} Attributes;

static const void *create_domain(const char *name) { return name; }

static uint64_t start(const char *domain, const Attributes *a) {
  static uint64_t ranges;
  if (a->size != sizeof *a || a->colour_type != 1 || a->payload_type != 1 || a->message_type != 1) return 0;
  printf("log nvtx start %lu in %s: %s, %lu bytes, %08x\n", ++ranges, domain, a->message, a->payload, a->colour);
  return ranges;
}

static void end(const char *domain, uint64_t range) { printf("log nvtx end %lu in %s\n", range, domain); }

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
  const Callbacks *callbacks = export_table(1);
  const VersionInfo *info = export_table(3);
  Function **table;
  unsigned size;
  if (export_table(2) || info->version != 3 || callbacks->table_of(0, &table, &size) || callbacks->table_of(7, &table, &size)) return 0;
  if (!callbacks->table_of(5, &table, &size) || size != 16 || table[0] || table[size]) return 0;
  info->set_version(3);
  *table[2] = (Function)start, *table[3] = (Function)end, *table[12] = (Function)create_domain;
  return 1;
}
