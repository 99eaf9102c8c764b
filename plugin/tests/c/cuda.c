// The three calls of the CUDA driver that the plugin makes. CURRENT_GPU is the calling thread's device, if it has one.
#include <stdio.h>
#include <stdlib.h>

int cuCtxGetDevice(int *device) {
  const char *current = getenv("CURRENT_GPU");
  return current ? (*device = atoi(current), 0) : 201;
}

int cuDeviceGetPCIBusId(char *id, int length, int device) { return snprintf(id, length, "0000:%X:00.0", 0x3b + device), 0; }

int cuDeviceGetUuid(unsigned char *uuid, int device) {
  for (int index = 0; index < 16; index++) uuid[index] = device * 16 + index;
  return 0;
}
