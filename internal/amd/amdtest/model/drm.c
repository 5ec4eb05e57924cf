// The calls of libdrm with which ROCm opens a GPU's render node and asks what kind of GPU it is. A
// device's handle is a file descriptor.
#include "model.h"

#include <fcntl.h>
#include <unistd.h>

// This is libdrm's struct amdgpu_gpu_info, with only the fields that ROCm needs named.
struct gpu_info {
  uint32_t unused0[3], family, unused1[14], clock_khz, unused2[85];
};
_Static_assert(sizeof(struct gpu_info) == 416, "the size of amdgpu_gpu_info");

enum { FAMILY_GFX9 = 141 };

EXPORT int drmOpenRender(int minor) {
  (void)minor;
  return open("/dev/zero", O_RDWR | O_CLOEXEC);
}

EXPORT int drmClose(int descriptor) { return close(descriptor); }

EXPORT int amdgpu_device_initialize(int descriptor, uint32_t *major, uint32_t *minor,
                                    intptr_t *device) {
  *major = 3;
  *minor = 57;
  *device = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  return 0;
}

EXPORT int amdgpu_device_deinitialize(intptr_t device) { return close(device); }

EXPORT int amdgpu_device_get_fd(intptr_t device) { return device; }

EXPORT const char *amdgpu_get_marketing_name(intptr_t device) {
  (void)device;
  return "Model Instinct";
}

EXPORT int amdgpu_query_gpu_info(intptr_t device, struct gpu_info *info) {
  (void)device;
  *info = (struct gpu_info){.family = FAMILY_GFX9, .clock_khz = 1000000 / NS_PER_TICK};
  return 0;
}
