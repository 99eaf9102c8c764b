// Stands in for NVIDIA's libnvidia-ml.so.1: two GPUs, of which the second tells no use, as under MIG.
#include <stdint.h>
#include <stdio.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3 };
struct utilization { unsigned gpu, memory; };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) { *device = index + 1; return SUCCESS; }
int nvmlDeviceGetUUID(uintptr_t device, char *text, unsigned room) { snprintf(text, room, "GPU-%d", (int)device); return SUCCESS; }
int nvmlDeviceGetName(uintptr_t device, char *text, unsigned room) { snprintf(text, room, "NVIDIA H200"); return SUCCESS; }

int nvmlDeviceGetUtilizationRates(uintptr_t device, struct utilization *use) {
  *use = (struct utilization){.gpu = 93, .memory = 11};
  return device == 1 ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo_v2(uintptr_t device, struct memory *memory) {
  *memory = (struct memory){.version = memory->version, .total = 8000, .free = 8000 - 1000 * device, .used = 1000 * device};
  return SUCCESS;
}
