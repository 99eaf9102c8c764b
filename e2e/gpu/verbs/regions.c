// Registered memory. A region's index in the fabric is both of its keys, and is never 0, which NCCL refuses.
#include <errno.h>
#include <stdlib.h>

#include "process.h"

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
  struct ibv_pd *domain = calloc(1, sizeof *domain);
  domain->context = context;
  return domain;
}

int ibv_dealloc_pd(struct ibv_pd *domain) {
  free(domain);
  return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t length, int access) {
  int key = self.fabric->region_count++;
  if (key >= MAX_REGIONS) return refuse(ENOMEM, "the fabric has had MAX_REGIONS regions"), NULL;
  Region *region = &self.fabric->regions[key];
  region->process = self.index, region->nic = nic_of(domain->context);
  region->address = (uintptr_t)address, region->length = length;
  region->is_remotely_writable = access & IBV_ACCESS_REMOTE_WRITE;
  region->is_valid = true;
  struct ibv_mr *handle = malloc(sizeof *handle);
  *handle = (struct ibv_mr){domain->context, domain, address, length, key, key, key};
  return handle;
}

// The lock waits for a copy in progress, so the caller may unmap the memory next.
int ibv_dereg_mr(struct ibv_mr *handle) {
  pthread_rwlock_wrlock(&self.objects_lock);
  self.fabric->regions[handle->lkey].is_valid = false;
  pthread_rwlock_unlock(&self.objects_lock);
  free(handle);
  return 0;
}

bool region_covers(uint32_t key, const Connection *owner, uint64_t address, uint32_t length, bool is_remote) {
  if (length == 0) return true;
  if (key >= MAX_REGIONS) return false;
  const Region *region = &self.fabric->regions[key];
  bool is_allowed = region->is_valid && region->process == owner->process && region->nic == owner->nic &&
                    (region->is_remotely_writable || !is_remote);
  return is_allowed && address >= region->address && address - region->address + length <= region->length;
}

bool region_was_removed(uint32_t key) {
  return key < MAX_REGIONS && self.fabric->regions[key].length > 0 && !self.fabric->regions[key].is_valid;
}
